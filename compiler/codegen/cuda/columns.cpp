#include "compiler/codegen/cuda/column_sums.h"
#include "compiler/codegen/cuda/skeletons.h"
#include "compiler/codegen/cuda/team.h"

namespace cutline::codegen {
namespace {

// `columns` is the scope of this thread's vector, in the first row that it visits.
Vals visit_rows(const Body& body, const ColumnSums& sums, const Scope& columns, Val end, int64_t step) {
  const kernel::Kernel& kernel = body.kernel();
  const kernel::Sweep sweep = sweeps_of(kernel).back();
  return body.code().loop(columns.row, end, body.index(step), sums.start(), [&](Val row, Vals carried) {
    Scope scope = columns;
    scope.row = row;
    sums.add(scope, 0, sweep.accumulations, carried);
    // Only a scatter has a guard, and it accumulates nothing.
    if (kernel.guard != kernel::kNoInstr) body.evaluate(scope, {kernel.guard});
    body.code().when(kernel.guard != kernel::kNoInstr ? scope.values[kernel.guard] : Val{}, [&] {
      body.evaluate(scope, sweep.needs(kernel));
      body.store(scope, sweep.stores);
    });
    return carried;
  });
}

// Each thread of a map that draws numbers takes several vectors, since it first has to mix the seed.
int turns_of(const kernel::Kernel& kernel, int64_t vectors) {
  constexpr int64_t kFewestVectors = 1 << 20;
  const bool draws = std::ranges::any_of(
      kernel.instrs, [](const kernel::Instr& instr) { return instr.as<kernel::Random>(); });
  return kernel.geometry.skeleton == kernel::Skeleton::Map && draws && vectors >= kFewestVectors ? 4 : 1;
}

}  // namespace

Grid emit_columns(const Body& body) {
  const kernel::Geometry& geometry = body.geometry();
  const int64_t total = geometry.groups * geometry.vectors();
  const int ways = ways_of(body.kernel());
  // Threads that loop are few, and smaller blocks spread them over more multiprocessors.
  const int wanted = geometry.skeleton == kernel::Skeleton::Map ? 256 : std::max(kWarpSize, 128 / ways);
  constexpr int64_t kFewestBlocks = 256;
  const int width =
      static_cast<int>(std::clamp<int64_t>(total / kFewestBlocks / kWarpSize * kWarpSize, kWarpSize, wanted));
  const mlir::Type type = body.scalars().register_type(geometry.index_type);
  const Val thread = thread_in_block(body.code(), type), way = ways > 1 ? thread / width : body.index(0);
  const int turns = turns_of(body.kernel(), total);
  const Val start = block_in_grid(body.code(), type) * (width * turns) + (ways > 1 ? thread % width : thread);

  // Each turn lies inside the one before, and so has what that computed.
  const std::function<void(int)> emit_turn = [&](int turn) {
    const Val place = start + turn * width;
    const Val exists = total % (int64_t{width} * turns) == 0 ? Val{} : place < total;
    // Idle threads may leave only if they are not needed at a barrier.
    body.code().when(ways == 1 ? exists : Val{}, [&] {
      const Val active = ways == 1 ? Val{} : exists;
      Scope group = body.scope(place / geometry.vectors());
      const Val first = body.first_row(group.group), end = body.end_row(first);
      group.row = first + way * geometry.row_stride;
      Scope columns = body.at_vector(group, place % geometry.vectors(), true);
      ColumnSums sums(body, 1, ways, width * ways, thread);
      const Vals carried = visit_rows(body, sums, columns, active ? select(active, end, first) : end,
                                      ways * geometry.row_stride);
      columns.active = active;
      sums.finish(columns, 0, carried, {way, ways, width});
      if (turn + 1 < turns) emit_turn(turn + 1);
    });
  };
  emit_turn(0);
  return {ceil_div(total, int64_t{width} * turns), width * ways};
}

}  // namespace cutline::codegen
