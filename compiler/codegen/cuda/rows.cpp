#include <algorithm>
#include <bit>

#include "compiler/codegen/cuda/column_sums.h"
#include "compiler/codegen/cuda/skeletons.h"
#include "compiler/codegen/row_reductions.h"
#include "compiler/ir/identity.h"

namespace cutline::codegen {
namespace {

using kernel::Sweep;

// A row in registers is loaded once, so a value need not wait there for the last sweep. It is stored in the
// first that knows it and has loaded all that it overwrites. Column sums are not put off either.
std::vector<Sweep> with_early_stores(const kernel::Kernel& kernel, std::vector<Sweep> sweeps) {
  for (const InstrId sum : std::exchange(sweeps.back().accumulations, {}))
    sweeps[kernel.instrs[sum].sweep].accumulations.push_back(sum);
  std::vector<InstrId> targets;
  for (int number = 0; number + 1 < std::ssize(sweeps); ++number) {
    std::ranges::copy(sweeps[number].needs(kernel), std::back_inserter(targets));
    const std::vector<bool> computed = needed_for(kernel, targets, [](InstrId) { return false; });
    std::erase_if(sweeps.back().stores, [&](const kernel::Store& store) {
      bool ready = computed[store.value];
      for (InstrId id = 0; id < std::ssize(computed); ++id) {
        const auto* load = kernel.instrs[id].as<kernel::Load>();
        ready &= computed[id] || !load || load->from_table || load->access.source != store.access.source;
      }
      if (ready) sweeps[number].stores.push_back(store);
      return ready;
    });
  }
  return sweeps;
}

// Threads with nothing to do are masked, never skipped, since every thread must reach each shuffle and
// barrier.
class RowLoops {
 public:
  RowLoops(const Body& body, const Machine& machine, const ByRows& tiling)
      : body_(body),
        machine_(machine),
        code_(body.code()),
        kernel_(body.kernel()),
        geometry_(body.geometry()),
        sweeps_(sweeps_of(kernel_)),
        tiling_(tiling),
        team_(tiling.team),
        thread_(thread_in_block(code_, body.index(0).type())),
        sums_(body, team_.held, team_.ways, team_.block_threads(), thread_) {}

  BlockNeeds emit() {
    const Val block = block_in_grid(code_, thread_.type());
    const int groups_per_block = tiling_.groups_per_block();
    team_in_block_ = team_.per_block() > 1 ? thread_ / team_.threads : body_.index(0);
    member_ = team_.per_block() > 1 ? thread_ % team_.threads
                                    : block % team_.blocks * team_.block_threads() + thread_;
    const Val way = team_in_block_ % team_.ways;
    Scope group = body_.scope(block / team_.blocks * groups_per_block + team_in_block_ / team_.ways);
    group.row = body_.first_row(group.group);
    const bool spare_teams = !divides(groups_per_block, geometry_.groups);
    const Val length = body_.rows_per_group();

    const Vals sums = code_.loop(body_.index(0), length, body_.index(team_.ways), sums_.start(),
                                 [&](Val start, Vals carried) {
                                   Scope row = group;
                                   row.row = group.row + (start + way) * geometry_.row_stride;
                                   if (spare_teams || !geometry_.has_whole_groups())
                                     row.active = row.row < body_.rows();
                                   if (!divides(team_.ways, geometry_.rows_per_group))
                                     row.active = both(row.active, start + way < length);
                                   if (tiling_.loops) prefetch_next(row, start + way + team_.ways < length);
                                   emit_row(row, carried);
                                   return carried;
                                 });
    // No block may end while another can still read its parts.
    if (team_.blocks > 1 && !waits_after_each_row()) cluster_barrier(code_);

    if (spare_teams) group.active = group.group < body_.groups();
    for (int turn = 0; turn < team_.held; ++turn)
      sums_.finish(at_turn(group, turn), turn, sums, {way, team_.ways, team_.threads});
    return {team_.blocks, sums_.shared_bytes(), resident_blocks()};
  }

 private:
  // The next row must not overwrite the threads' parts before all have read them. With two joins in a row,
  // the barrier of each sees to that for the other.
  bool waits_after_each_row() const { return joins_ == 1 && tiling_.loops; }

  // The scope of the vector that this thread takes on the given turn.
  Scope at_turn(const Scope& row, int64_t turn) const { return at_turn(row, turn, member_); }

  Scope at_turn(const Scope& row, int64_t turn, Val member) const {
    const int64_t end = (turn + 1) * team_.threads;
    const Size columns = geometry_.columns;
    // A row that no team holds is many turns long.
    const bool may_pass = columns.varies() ? team_.held > 0 : end > columns.fixed / geometry_.lanes;
    Scope scope =
        body_.at_vector(row, member + turn * team_.threads, may_pass || (turn == 0 && geometry_.skewed));
    if (columns.varies() ? may_pass : end > geometry_.vectors().fixed)
      scope.active = both(scope.active, scope.vector < body_.vectors());
    return scope;
  }

  // Few blocks fit on a multiprocessor where they keep column sums, so memory would be idle while they
  // compute.
  void prefetch_next(Scope row, Val is_in_group) const {
    row.row = row.row + team_.ways * geometry_.row_stride;
    row.active = is_in_group & (row.row < body_.rows());
    const Val member = anew_for(member_, row.row);
    for (int turn = 0; turn < team_.held; ++turn) {
      Scope scope = at_turn(row, turn, member);
      code_.when(both(scope.active, scope.lanes ? scope.lanes.lane(0) : Val{}), [&] {
        for (InstrId id = 0; id < std::ssize(kernel_.instrs); ++id) {
          if (!is_streamed(id)) continue;
          const kernel::Instr& load = kernel_.instrs[id];
          body_.evaluate(scope, load.operands);
          prefetch(code_.element_pointer(body_.base_of(id), body_.scalars().memory_type(load.type),
                                         scope.values[load.operands[0]]));
        }
      });
    }
  }

  // Whether it is a load of whole, aligned vectors of each row, at an index that needs no data.
  bool is_streamed(InstrId id) const {
    const kernel::Instr& instr = kernel_.instrs[id];
    const auto* load = instr.as<kernel::Load>();
    if (!load || !load->access.contiguous || load->access.alignment == size_of(instr.type) ||
        !(instr.varies & kernel::Row) || instr.operands.size() > 1)
      return false;
    const std::vector<bool> needed = needed_for(kernel_, instr.operands, [](InstrId) { return false; });
    for (InstrId other = 0; other < id; ++other) {
      const kernel::Instr& part = kernel_.instrs[other];
      if (needed[other] && (part.as<kernel::Load>() || part.as<kernel::CheckIndex>() || part.sweep > 0))
        return false;
    }
    return true;
  }

  // A block that is alone on its multiprocessor leaves memory idle while it computes. A short kernel that
  // holds one tensor's row needs no more than the 64 registers that leave room for a second.
  int resident_blocks() const {
    constexpr size_t kMostInstrs = 96;
    const auto loads_row = [](const kernel::Instr& instr) {
      return instr.as<kernel::Load>() && (instr.varies & kernel::kAlongRow);
    };
    const bool is_light = std::ranges::count_if(kernel_.instrs, loads_row) == 1 && sweeps_.size() <= 2 &&
                          sweeps_.back().accumulations.empty() && kernel_.instrs.size() <= kMostInstrs &&
                          std::ranges::none_of(kernel_.instrs, [](const kernel::Instr& instr) {
                            return instr.type == DType::F64 && (instr.varies & kernel::kAlongRow);
                          });
    return team_.blocks > 1 && is_light ? 2 : 1;
  }

  void emit_row(Scope& row, Vals& sums) {
    std::vector<Scope> held;
    held.reserve(team_.held);
    // Weights come from the cache for each row. Kept from row to row, they would take a third of the
    // registers.
    const Val member = geometry_.rows_per_group != 1 ? anew_for(member_, row.row) : member_;
    for (int turn = 0; turn < team_.held; ++turn) held.push_back(at_turn(row, turn, member));
    const std::vector<kernel::Store> row_stores = stores_at(kernel_, kernel::When::EachRow);
    body_.hoist(row, first_loads(row_stores));
    for (const Sweep& sweep : team_.held > 0 ? with_early_stores(kernel_, sweeps_) : sweeps_) {
      const RowReductions reductions(body_, machine_, sweep.reductions);
      body_.hoist(row, sweep.needs(kernel_));
      const Vals partials = team_.held > 0 ? sweep_registers(sweep, reductions, row, held, sums)
                                           : sweep_memory(sweep, reductions, row);
      if (!sweep.reductions.empty())
        reductions.finish(partials, [&](auto& parts) { join_threads(parts); }, row);
    }
    code_.when(member_ == 0, [&] { body_.store(row, row_stores); });
    if (waits_after_each_row()) (team_.blocks > 1 ? cluster_barrier : barrier)(code_);
  }

  // The loads behind `stores` that wait for no reduction. Made first, they travel together with the row's
  // own.
  std::vector<InstrId> first_loads(const std::vector<kernel::Store>& stores) const {
    const std::vector<bool> needed = needed_for(
        kernel_, operands_of(stores), [&](InstrId id) { return kernel_.instrs[id].as<kernel::RowReduce>(); });
    std::vector<InstrId> loads;
    for (InstrId id = 0; id < std::ssize(needed); ++id) {
      const kernel::Instr& instr = kernel_.instrs[id];
      if (needed[id] && instr.as<kernel::Load>() && instr.sweep == 0) loads.push_back(id);
    }
    return loads;
  }

  // What earlier sweeps computed is still in each scope, so nothing is loaded twice.
  Vals sweep_registers(const Sweep& sweep, const RowReductions& reductions, const Scope& row,
                       std::vector<Scope>& held, Vals& sums) const {
    Vals partials = reductions.start();
    for (int turn = 0; turn < team_.held; ++turn) {
      Scope& scope = held[turn];
      for (size_t id = 0; id < row.values.size(); ++id) {
        if (row.values[id]) scope.values[id] = row.values[id];
      }
      sums_.add(scope, turn, sweep.accumulations, sums);
      body_.evaluate(scope, sweep.needs(kernel_));
      partials = reductions.update(scope, std::move(partials));
    }
    for (Scope& scope : held) body_.store(scope, sweep.stores);
    return partials;
  }

  Vals sweep_memory(const Sweep& sweep, const RowReductions& reductions, const Scope& row) const {
    const auto visit = [&](Scope scope, Vals partials) {
      body_.evaluate(scope, sweep.needs(kernel_));
      body_.store(scope, sweep.stores);
      return reductions.update(scope, std::move(partials));
    };
    const Val whole_turns = body_.columns() / (geometry_.lanes * team_.threads);
    Vals partials = geometry_.skewed ? visit(at_turn(row, 0), reductions.start()) : reductions.start();
    partials = code_.loop(
        body_.index(geometry_.skewed), whole_turns, body_.index(1), partials, [&](Val turn, Vals carried) {
          return visit(body_.at_vector(row, member_ + turn * team_.threads, false), std::move(carried));
        });
    if (geometry_.columns.varies()) {
      return code_.loop(whole_turns, pieces(body_.vectors(), team_.threads), body_.index(1), partials,
                        [&](Val turn, Vals carried) {
                          Scope scope = body_.at_vector(row, member_ + turn * team_.threads, true);
                          scope.active = both(scope.active, scope.vector < body_.vectors());
                          return visit(std::move(scope), std::move(carried));
                        });
    }
    for (int64_t turn = geometry_.columns.fixed / geometry_.lanes / team_.threads;
         turn * team_.threads < geometry_.vectors().fixed; ++turn)
      partials = visit(at_turn(row, turn), std::move(partials));
    return partials;
  }

  // A butterfly leaves the result in every one of `threads` neighbours.
  void join_within_warp(RowReductions::Part& part, int threads) const {
    for (int distance = threads / 2; distance > 0; distance /= 2) {
      part.value =
          body_.scalars().combine(part.combine, part.type, part.value, exchange(part.value, distance));
    }
  }

  void join_threads(std::vector<RowReductions::Part>& parts) {
    for (RowReductions::Part& part : parts) join_within_warp(part, std::min(team_.threads, kWarpSize));
    if (team_.threads <= kWarpSize) return;

    ++joins_;
    const int block_warps = team_.block_threads() / kWarpSize, warps = block_warps / team_.per_block();
    const Vals of_warps = publish(parts, block_warps, thread_ % kWarpSize == 0, thread_ / kWarpSize);
    barrier(code_);
    gather(parts, warps, [&](size_t i, mlir::Type element, Val warp) {
      return code_.element_pointer(of_warps[i], element, team_in_block_ * warps + warp);
    });
    if (team_.blocks == 1) return;

    const Vals of_block = publish(parts, 1, thread_ == 0, body_.index(0));
    cluster_barrier(code_);
    gather(parts, team_.blocks,
           [&](size_t i, mlir::Type, Val block) { return in_cluster_block(of_block[i], block); });
  }

  // Gives each part a new shared array of `length`, in which the `writers` put it at `place`.
  Vals publish(const std::vector<RowReductions::Part>& parts, int length, Val writers, Val place) {
    Vals arrays;
    for (const RowReductions::Part& part : parts)
      arrays.push_back(
          code_.global("parts_" + std::to_string(arrays_++), length * size_of(part.type), kSharedMemory));
    code_.when(writers, [&] {
      for (size_t i = 0; i < parts.size(); ++i) {
        const Val stored = body_.scalars().to_memory(parts[i].value, parts[i].type);
        code_.store(code_.element_pointer(arrays[i], stored.type(), place), stored);
      }
    });
    return arrays;
  }

  // Each warp joins `count` published values of each part for itself, one to a thread.
  void gather(std::vector<RowReductions::Part>& parts, int count,
              const std::function<Val(size_t part, mlir::Type element, Val number)>& address_of) const {
    const ScalarCode& scalars = body_.scalars();
    const auto readers = static_cast<int>(std::bit_ceil<unsigned>(count));
    const Val number = thread_ % readers, exists = number < count;
    for (size_t i = 0; i < parts.size(); ++i) {
      RowReductions::Part& part = parts[i];
      const mlir::Type element = scalars.memory_type(part.type);
      const Val stored = code_.load(address_of(i, element, select(exists, number, body_.index(0))), element);
      part.value = select(exists, scalars.from_memory(stored, part.type),
                          scalars.constant(identity_of(part.combine, part.type), part.type));
      join_within_warp(part, readers);
    }
  }

  const Body& body_;
  const Machine& machine_;
  Code& code_;
  const kernel::Kernel& kernel_;
  const kernel::Geometry& geometry_;
  std::vector<Sweep> sweeps_;
  ByRows tiling_;
  Team team_;
  // This thread's number in its block and in its team, and the team's number in the block.
  Val thread_, member_, team_in_block_;
  ColumnSums sums_;
  int arrays_ = 0, joins_ = 0;
};

}  // namespace

BlockNeeds emit_skeleton(const Body& body, const Machine& machine, const ByRows& tiling) {
  return RowLoops(body, machine, tiling).emit();
}

}  // namespace cutline::codegen
