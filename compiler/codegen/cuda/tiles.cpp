#include "compiler/codegen/cuda/cuda_machine.h"
#include "compiler/codegen/cuda/skeletons.h"

namespace cutline::codegen {
namespace {

constexpr int kWarps = 8;

// A spare word in each row puts each element of a column in a bank of its own.
int64_t tile_pitch(int side, DType type) { return side + ceil_div(4, size_of(type)); }

// Each thread has all its loads under way at once, so a larger tile hides more of their latency.
int tile_side(const kernel::Kernel& kernel, const std::vector<InstrId>& loads) {
  constexpr int kLarge = 2 * kWarpSize;
  constexpr int64_t kMostBytes = 20 << 10, kMostInstrs = 64;
  int64_t bytes = 0;
  for (const InstrId id : loads)
    bytes += kLarge * tile_pitch(kLarge, kernel.instrs[id].type) * size_of(kernel.instrs[id].type);
  const bool fits = bytes <= kMostBytes && std::ssize(kernel.instrs) <= kMostInstrs;
  return fits && std::min(kernel.geometry.rows, kernel.geometry.columns) >= kLarge ? kLarge : kWarpSize;
}

}  // namespace

Grid emit_tiles(const Body& body) {
  Code& code = body.code();
  const kernel::Kernel& kernel = body.kernel();
  const kernel::Geometry& geometry = body.geometry();
  const std::vector<InstrId> loads = transposed_loads(kernel);
  const int side = tile_side(kernel, loads);
  const mlir::Type type = body.scalars().register_type(geometry.index_type);
  const int64_t tiles_across = ceil_div(geometry.columns, side);
  const Val block = block_in_grid(code, type), thread = thread_in_block(code, type);
  const Val top = block / tiles_across * side, left = block % tiles_across * side, lane = thread % kWarpSize,
            warp = thread / kWarpSize;

  const auto type_of = [&](InstrId id) { return kernel.instrs[id].type; };
  std::map<InstrId, Val> tiles;
  for (const InstrId id : loads) {
    tiles[id] = code.global("tile_" + std::to_string(id),
                            side * tile_pitch(side, type_of(id)) * size_of(type_of(id)), kSharedMemory);
  }
  const auto element = [&](InstrId id) { return body.scalars().memory_type(type_of(id)); };
  const auto place = [&](InstrId id, const Scope& scope) {
    return code.element_pointer(tiles.at(id), element(id),
                                (scope.row - top) * tile_pitch(side, type_of(id)) + (scope.vector - left));
  };
  // This thread's places in the tile. A warp runs down a column or along a row.
  const auto places = [&](bool downwards) {
    std::vector<Scope> scopes;
    for (int line = 0; line < side; line += kWarps) {
      for (int start = 0; start < side; start += kWarpSize) {
        Scope& scope = scopes.emplace_back(body.scope(top / geometry.rows_per_group));
        scope.row = top + (downwards ? lane + start : warp + line);
        scope.vector = left + (downwards ? warp + line : lane + start);
        if (geometry.rows % side != 0) scope.active = scope.row < geometry.rows;
        if (geometry.columns % side != 0) scope.active = both(scope.active, scope.vector < geometry.columns);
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
  return {ceil_div(geometry.rows, side) * tiles_across, kWarpSize * kWarps};
}

}  // namespace cutline::codegen
