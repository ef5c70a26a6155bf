#include "compiler/codegen/cuda/cuda_machine.h"
#include "compiler/codegen/cuda/skeletons.h"

namespace cutline::codegen {

BlockNeeds emit_skeleton(const Body& body, const Machine& /*machine*/, const ByTiles& tiling) {
  Code& code = body.code();
  const kernel::Kernel& kernel = body.kernel();
  const kernel::Geometry& geometry = body.geometry();
  const std::vector<InstrId> loads = transposed_loads(kernel);
  const int side = tiling.side;
  const mlir::Type type = body.scalars().register_type(geometry.index_type);
  const Val tiles_across = pieces(body.columns(), side);
  const Val block = block_in_grid(code, type), thread = thread_in_block(code, type);
  const Val top = block / tiles_across * side, left = block % tiles_across * side, lane = thread % kWarpSize,
            warp = thread / kWarpSize;

  const auto type_of = [&](InstrId id) { return kernel.instrs[id].type; };
  std::map<InstrId, Val> tiles;
  for (const InstrId id : loads) {
    tiles[id] = code.global("tile_" + std::to_string(id),
                            side * tiling.pitch(type_of(id)) * size_of(type_of(id)), kSharedMemory);
  }
  const auto element = [&](InstrId id) { return body.scalars().memory_type(type_of(id)); };
  const auto place = [&](InstrId id, const Scope& scope) {
    return code.element_pointer(tiles.at(id), element(id),
                                (scope.row - top) * tiling.pitch(type_of(id)) + (scope.vector - left));
  };
  // This thread's places in the tile. A warp runs down a column or along a row.
  const auto places = [&](bool downwards) {
    std::vector<Scope> scopes;
    for (int line = 0; line < side; line += ByTiles::kWarps) {
      for (int start = 0; start < side; start += kWarpSize) {
        Scope& scope = scopes.emplace_back(body.scope(top / body.rows_per_group()));
        scope.row = top + (downwards ? lane + start : warp + line);
        scope.vector = left + (downwards ? warp + line : lane + start);
        if (!divides(side, geometry.rows)) scope.active = scope.row < body.rows();
        if (!divides(side, geometry.columns))
          scope.active = both(scope.active, scope.vector < body.columns());
      }
    }
    return scopes;
  };

  std::vector<std::pair<Val, Val>> loaded;
  for (Scope& scope : places(/*downwards=*/true)) {
    for (const InstrId id : loads) {
      body.evaluate(scope, kernel.instrs[id].operands);
      loaded.emplace_back(place(id, scope), body.load_unconverted(scope, id));
    }
  }
  for (const auto& [address, value] : loaded) code.store(address, value);
  barrier(code);
  for (Scope& scope : places(/*downwards=*/false)) {
    code.when(std::exchange(scope.active, {}), [&] {
      for (const InstrId id : loads)
        scope.values[id] = body.scalars().from_memory(code.load(place(id, scope), element(id)), type_of(id));
      body.store(scope, kernel.stores);
    });
  }
  return {};
}

}  // namespace cutline::codegen
