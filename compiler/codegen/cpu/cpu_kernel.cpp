#include "compiler/codegen/cpu/cpu_kernel.h"

#include <fmt/core.h>

#include "compiler/codegen/cpu/cpu_machine.h"
#include "compiler/codegen/cpu/turned_tiles.h"
#include "compiler/codegen/row_reductions.h"
#include "compiler/ir/kernel_limits.h"

namespace cutline::codegen {
namespace {

using kernel::Skeleton;
using kernel::Sweep;
using kernel::When;

// The processor follows this many rows through memory at once, so their sums can stay in registers. It is
// also the longest chain of f32 sums in eager's cascades.
constexpr int64_t kShortRun = 16;

// All that the code takes from sizes that vary. A task is one group's rows, for one block of vectors.
struct Tiling {
  explicit Tiling(const kernel::Geometry& geometry)
      : is_resident(geometry.skeleton == Skeleton::Rows &&
                    geometry.columns.value() <= longest_resident_row(Target::Cpu, geometry.lanes)),
        has_short_groups(geometry.skeleton != Skeleton::Scatter &&
                         geometry.rows_per_group.value() <= kShortRun) {
    const Size vectors = geometry.vectors();
    // Tiles and accumulators must stay in the first cache.
    const int64_t wanted = geometry.skeleton == Skeleton::Transpose ? 4
                           : geometry.skeleton == Skeleton::Columns ? 64
                           : geometry.skeleton == Skeleton::Rows
                               ? longest_resident_row(Target::Cpu, geometry.lanes) / kCpuLanes
                               : 256;
    is_one_block =
        geometry.skeleton == Skeleton::Rows || (!geometry.columns.varies() && vectors.fixed <= wanted);
    block_vectors = is_one_block && !geometry.columns.varies() ? vectors.fixed : wanted;
  }

  bool is_resident, has_short_groups, is_one_block;
  // The room in a task's arrays. A row that is not resident has none, and may be longer.
  int64_t block_vectors;
};

// The values that a later sweep needs again, and that cost more to compute than to keep on the stack. Each
// comes with the sweep that makes it.
std::map<InstrId, size_t> worth_keeping(const kernel::Kernel& kernel, const std::vector<Sweep>& sweeps) {
  constexpr int kLeastCost = 12;
  constexpr size_t kMostKept = 4;
  const auto per_row = [&](InstrId id) { return !(kernel.instrs[id].varies & kernel::kAlongRow); };
  std::map<InstrId, size_t> kept;
  if (!Tiling(kernel.geometry).is_resident) return kept;
  std::vector<size_t> first_sweep(kernel.instrs.size(), sweeps.size());
  std::vector<int> cost(kernel.instrs.size());
  for (size_t sweep = 0; sweep < sweeps.size(); ++sweep) {
    const auto is_old = [&](InstrId id) { return first_sweep[id] < sweep; };
    const std::vector<bool> needed = needed_for(kernel, sweeps[sweep].needs(kernel),
                                                [&](InstrId id) { return per_row(id) || is_old(id); });
    for (InstrId id = 0; id < std::ssize(needed); ++id) {
      const kernel::Instr& instr = kernel.instrs[id];
      if (!needed[id] || per_row(id)) continue;
      if (is_old(id)) {
        if (cost[id] >= kLeastCost && is_float(instr.type) && (instr.varies & kernel::Lane) &&
            kept.size() < kMostKept)
          kept[id] = first_sweep[id];
        continue;
      }
      first_sweep[id] = sweep;
      if (const auto* apply = instr.as<kernel::Apply>()) cost[id] = info_of(apply->fn).cost;
      if (instr.as<kernel::Random>()) cost[id] = kLeastCost;
      for (const InstrId operand : instr.operands) cost[id] = std::min(kLeastCost, cost[id] + cost[operand]);
    }
  }
  return kept;
}

class CpuLoops {
 public:
  CpuLoops(const Body& body, const Machine& machine)
      : body_(body),
        machine_(machine),
        code_(body.code()),
        kernel_(body.kernel()),
        geometry_(body.geometry()),
        sweeps_(sweeps_of(kernel_)),
        kept_(worth_keeping(kernel_, sweeps_)),
        tiling_(geometry_),
        block_vectors_(tiling_.block_vectors),
        tiles_(body, block_vectors_) {
    for (const auto& [id, sweep] : kept_) allocate(id);
    for (const InstrId id : accumulations()) {
      allocate(id);
      // A scan of floats runs in f64, so this is a column's total.
      const kernel::Instr& instr = kernel_.instrs[id];
      if (instr.type == DType::F32 && instr.as<kernel::Accumulate>()->combine == Combine::Sum &&
          !tiling_.has_short_groups)
        totals_[id] = code_.stack_array(body_.lanes_type(id), block_vectors_);
    }
  }

  void emit_task(Val task) {
    const Val blocks = tiling_.is_one_block ? body_.index(1) : pieces(body_.vectors(), block_vectors_);
    const Scope group = body_.scope(task / blocks);
    first_vector_ = task % blocks * block_vectors_;
    end_vector_ = tiling_.is_one_block ? body_.vectors() : first_vector_ + block_vectors_;
    if (has_short_columns()) return emit_short_columns(group);
    if (!accumulations().empty()) {
      each_in_block([&](Val vector) {
        for (const InstrId id : accumulations()) code_.store(place(id, vector), body_.first_accumulator(id));
        for (const auto& [id, array] : totals_)
          code_.store(place_in(array, id, vector), body_.first_accumulator(id));
      });
    }
    tiles_.fill(group, first_vector_);
    const Val first = body_.first_row(group.group), end = body_.end_row(first);
    if (totals_.empty()) {
      emit_rows(group, first, end);
    } else {
      emit_rows_in_runs(group, first, end);
    }
    emit_group_end(group);
  }

 private:
  const std::vector<InstrId>& accumulations() const { return sweeps_.back().accumulations; }

  void each_in_block(const std::function<void(Val)>& visit) { code_.loop(first_vector_, end_vector_, visit); }

  void emit_rows(const Scope& group, Val first, Val end) {
    for_each_row(group, first, end, {}, [&](Scope row, const Vals&) {
      emit_row(row);
      return Vals{};
    });
  }

  // Each run's sums start from zero, and are then added to the totals.
  void emit_rows_in_runs(const Scope& group, Val first, Val end) {
    const int64_t run = kShortRun * geometry_.row_stride;
    code_.loop(first, end, body_.index(run), {}, [&](Val start, const Vals&) {
      emit_rows(group, start, binary<mlir::arith::MinSIOp>(start + run, end));
      each_in_block([&](Val vector) {
        for (const auto& [id, array] : totals_) {
          const Val total = place_in(array, id, vector);
          code_.store(total, code_.load(total, body_.lanes_type(id)) + fetch(id, vector));
          code_.store(place(id, vector), body_.first_accumulator(id));
        }
      });
      return Vals{};
    });
  }

  bool has_short_columns() const {
    return geometry_.skeleton == Skeleton::Columns && tiling_.has_short_groups;
  }

  void emit_short_columns(const Scope& group) {
    const Sweep& sweep = sweeps_.back();
    for_each_vector(group, {}, [&](Scope columns, const Vals&) {
      Vals sums;
      for (const InstrId id : accumulations()) sums.push_back(body_.first_accumulator(id));
      const Val first = body_.first_row(group.group);
      sums = for_each_row(columns, first, body_.end_row(first), sums, [&](Scope scope, Vals carried) {
        for (size_t i = 0; i < carried.size(); ++i) scope.before[accumulations()[i]] = carried[i];
        body_.evaluate(scope, sweep.needs(kernel_));
        body_.store(scope, sweep.stores);
        for (size_t i = 0; i < carried.size(); ++i) carried[i] = scope.values[accumulations()[i]];
        return carried;
      });
      for (size_t i = 0; i < sums.size(); ++i) columns.values[accumulations()[i]] = sums[i];
      body_.store(columns, stores_at(kernel_, When::GroupEnd));
      return Vals{};
    });
  }

  Vals for_each_row(const Scope& group, Val first, Val end, const Vals& carried,
                    const std::function<Vals(Scope, Vals)>& visit) {
    return code_.loop(first, end, body_.index(geometry_.row_stride), carried, [&](Val row, Vals values) {
      Scope scope = group;
      scope.row = row;
      return visit(std::move(scope), std::move(values));
    });
  }

  void allocate(InstrId id) { stack_[id] = code_.stack_array(body_.lanes_type(id), block_vectors_); }
  Val place_in(Val array, InstrId id, Val vector) const {
    return code_.element_pointer(array, body_.lanes_type(id), vector - first_vector_);
  }
  Val place(InstrId id, Val vector) const { return place_in(stack_.at(id), id, vector); }
  Val fetch(InstrId id, Val vector) const { return code_.load(place(id, vector), body_.lanes_type(id)); }

  // Visits the block's whole vectors in a loop, and then a short one if the row ends in it.
  Vals for_each_vector(const Scope& row, const Vals& carried, const std::function<Vals(Scope, Vals)>& visit) {
    const Size columns = geometry_.columns;
    const Val whole = body_.columns() / geometry_.lanes;
    Vals results = carried;
    if (columns.varies() || columns.fixed >= geometry_.lanes) {
      const bool ends_with_block = divides(block_vectors_ * geometry_.lanes, columns);
      results = code_.loop(first_vector_,
                           ends_with_block ? end_vector_ : binary<mlir::arith::MinSIOp>(end_vector_, whole),
                           body_.index(1), carried, [&](Val vector, Vals values) {
                             return visit(body_.at_vector(row, vector, false), std::move(values));
                           });
    }
    if (divides(geometry_.lanes, columns)) return results;
    const auto visit_last = [&](Val, Vals values) {
      return visit(body_.at_vector(row, whole, true), std::move(values));
    };
    if (tiling_.is_one_block && !columns.varies()) return visit_last({}, results);
    const Val has_last = (end_vector_ > whole) & (whole < body_.vectors());
    return code_.loop(body_.index(0), resize(has_last, whole.type(), false), body_.index(1), results,
                      visit_last);
  }

  void emit_row(Scope& row) {
    if (kernel_.guard != kernel::kNoInstr) body_.evaluate(row, {kernel_.guard});
    code_.when(kernel_.guard != kernel::kNoInstr ? row.values[kernel_.guard] : Val{}, [&] {
      for (size_t sweep = 0; sweep < sweeps_.size(); ++sweep) emit_sweep(sweep, row);
      body_.store(row, stores_at(kernel_, When::EachRow));
    });
  }

  void emit_sweep(size_t number, Scope& row) {
    const Sweep& sweep = sweeps_[number];
    const std::vector<InstrId> needs = sweep.needs(kernel_);
    const RowReductions reductions(body_, machine_, sweep.reductions);
    body_.hoist(row, needs);
    const Vals partials = for_each_vector(row, reductions.start(), [&](Scope scope, Vals carried) {
      for (const auto& [id, made_in] : kept_) {
        if (made_in < number) scope.values[id] = fetch(id, scope.vector);
      }
      for (const InstrId id : sweep.accumulations) scope.before[id] = fetch(id, scope.vector);
      tiles_.fetch(scope);
      body_.evaluate(scope, needs);
      for (const auto& [id, made_in] : kept_) {
        if (made_in == number) code_.store(place(id, scope.vector), scope.values[id]);
      }
      for (const InstrId id : sweep.accumulations) code_.store(place(id, scope.vector), scope.values[id]);
      body_.store(scope, sweep.stores);
      return reductions.update(scope, std::move(carried));
    });
    reductions.finish(partials, {}, row);
  }

  void emit_group_end(const Scope& group) {
    const std::vector<kernel::Store> stores = stores_at(kernel_, When::GroupEnd);
    if (stores.empty()) return;
    for_each_vector(group, {}, [&](Scope scope, const Vals&) {
      for (const InstrId id : accumulations()) {
        const Val array = (totals_.contains(id) ? totals_ : stack_).at(id);
        scope.values[id] = code_.load(place_in(array, id, scope.vector), body_.lanes_type(id));
      }
      body_.store(scope, stores);
      return Vals{};
    });
  }

  const Body& body_;
  const Machine& machine_;
  Code& code_;
  const kernel::Kernel& kernel_;
  const kernel::Geometry& geometry_;
  std::vector<Sweep> sweeps_;
  std::map<InstrId, size_t> kept_;
  Tiling tiling_;
  int64_t block_vectors_;
  TurnedTiles tiles_;
  // One vector for each of the block's, for every accumulation and kept value.
  std::map<InstrId, Val> stack_;
  // The same for each sum that is made in runs.
  std::map<InstrId, Val> totals_;
  Val first_vector_, end_vector_;
};

// Takes the arguments one by one, since only a parameter can be declared not to alias.
mlir::LLVM::LLVMFuncOp emit_tasks(Code& code, const kernel::Kernel& kernel) {
  llvm::SmallVector<mlir::Type> types(kernel.arguments + 1, code.pointer_type());
  types.append(kernel.parameters + 2, code.getI64Type());
  Vals parameters;
  mlir::LLVM::LLVMFuncOp function = code.begin_function("tasks", types, parameters);
  function.setLinkage(mlir::LLVM::Linkage::Internal);
  describe_arguments(function, kernel);
  const auto control = parameters.begin() + kernel.arguments, range = parameters.end() - 2;

  const CpuMachine machine;
  const Body body(
      code, machine, kernel,
      {.arguments = {parameters.begin(), control}, .scalars = {control + 1, range}, .control = *control});
  CpuLoops loops(body, machine);
  code.loop(range[0], range[1], [&](Val task) { loops.emit_task(task); });
  code.end_function();
  return function;
}

}  // namespace

std::string tile_cpu_kernel(const kernel::Kernel& kernel, KernelCode& launch) {
  const kernel::Geometry& geometry = kernel.geometry;
  const Tiling tiling(geometry);
  const int64_t vectors = geometry.vectors().value(), groups = geometry.groups.value();
  const int64_t width = tiling.is_one_block ? vectors : std::min(vectors, tiling.block_vectors);
  const int64_t rows = geometry.skeleton == Skeleton::Scatter ? ceil_div(geometry.rows.value(), groups)
                                                              : geometry.rows_per_group.value();
  launch.tasks = groups * ceil_div(vectors, width);
  launch.task_elements = rows * width * geometry.lanes;
  return fmt::format("{} {} {} {}", tiling.is_resident, tiling.has_short_groups, tiling.is_one_block,
                     tiling.block_vectors);
}

void emit_cpu_kernel(Code& code, const kernel::Kernel& kernel, const std::string& name) {
  const mlir::LLVM::LLVMFuncOp tasks = emit_tasks(code, kernel);
  const mlir::Type pointer = code.pointer_type(), integer = code.getI64Type();
  Vals parameters;
  code.begin_function(name, {pointer, pointer, pointer, integer, integer}, parameters);
  llvm::SmallVector<mlir::Value> passed;
  const auto unpack = [&](Val array, mlir::Type type, int count) {
    for (int i = 0; i < count; ++i)
      passed.push_back(code.load(code.element_pointer(array, type, code.integer(integer, i)), type).value);
  };
  unpack(parameters[0], pointer, kernel.arguments);
  passed.push_back(parameters[2].value);
  unpack(parameters[1], integer, kernel.parameters);
  passed.append({parameters[3].value, parameters[4].value});
  mlir::LLVM::CallOp::create(code, tasks, passed);
  code.end_function();
}

}  // namespace cutline::codegen
