#include "compiler/codegen/cuda/column_sums.h"
#include "compiler/codegen/cuda/skeletons.h"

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

}  // namespace

BlockNeeds emit_skeleton(const Body& body, const Machine& /*machine*/, const ByColumns& tiling) {
  const kernel::Geometry& geometry = body.geometry();
  const auto [width, ways, turns] = tiling;
  const Val vectors = body.vectors();
  const bool fills_blocks = divides(int64_t{width} * turns, geometry.groups * geometry.vectors());
  const mlir::Type type = body.scalars().register_type(geometry.index_type);
  const Val thread = thread_in_block(body.code(), type), way = ways > 1 ? thread / width : body.index(0);
  const Val start = block_in_grid(body.code(), type) * (width * turns) + (ways > 1 ? thread % width : thread);

  // Each turn lies inside the one before, and so has what that computed.
  const std::function<void(int)> emit_turn = [&](int turn) {
    const Val place = start + turn * width;
    const Val exists = fills_blocks ? Val{} : place < body.groups() * vectors;
    // Idle threads may leave only if they are not needed at a barrier.
    body.code().when(ways == 1 ? exists : Val{}, [&] {
      const Val active = ways == 1 ? Val{} : exists;
      const bool is_flat = geometry.groups == 1;
      Scope group = body.scope(is_flat ? body.index(0) : place / vectors);
      const Val first = body.first_row(group.group), end = body.end_row(first);
      group.row = first + way * geometry.row_stride;
      Scope columns = body.at_vector(group, is_flat ? place : place % vectors, true);
      ColumnSums sums(body, 1, ways, width * ways, thread);
      const Vals carried = visit_rows(body, sums, columns, active ? select(active, end, first) : end,
                                      ways * geometry.row_stride);
      columns.active = active;
      sums.finish(columns, 0, carried, {way, ways, width});
      if (turn + 1 < turns) emit_turn(turn + 1);
    });
  };
  emit_turn(0);
  return {};
}

}  // namespace cutline::codegen
