#include "compiler/codegen/cuda/tiling.h"

#include <fmt/core.h>

#include "compiler/ir/kernel_limits.h"

namespace cutline::codegen {
namespace {

using kernel::Skeleton;

// Each thread of a map that draws numbers takes several vectors, since it first has to mix the seed.
int turns_of(const kernel::Kernel& kernel, int64_t vectors) {
  constexpr int64_t kFewestVectors = 1 << 20;
  const bool draws = std::ranges::any_of(
      kernel.instrs, [](const kernel::Instr& instr) { return instr.as<kernel::Random>(); });
  return kernel.geometry.skeleton == Skeleton::Map && draws && vectors >= kFewestVectors ? 4 : 1;
}

Tiling by_columns(const kernel::Kernel& kernel) {
  const kernel::Geometry& geometry = kernel.geometry;
  const Size total = geometry.groups * geometry.vectors();
  const int ways = ways_of(kernel), turns = turns_of(kernel, total.typical());
  // Threads that loop are few, and smaller blocks spread them over more multiprocessors.
  const bool loops = geometry.skeleton != Skeleton::Map;
  const int wanted = loops ? std::max(kWarpSize, 128 / ways) : 256;
  constexpr int64_t kFewestBlocks = 256;
  const int64_t spread = total.fixed / kFewestBlocks / kWarpSize * kWarpSize;
  const int width = !geometry.has_varying_vectors()
                        ? static_cast<int>(std::clamp<int64_t>(spread, kWarpSize, wanted))
                    : loops ? std::max(kWarpSize, geometry.narrowest_block() / ways)
                            : wanted;
  return {ByColumns{width, ways, turns}, ceil_div(total.value(), int64_t{width} * turns), width * ways};
}

// Each thread has all its loads under way at once, so a larger tile hides more of their latency.
Tiling by_tiles(const kernel::Kernel& kernel) {
  constexpr ByTiles kLarge{2 * kWarpSize};
  constexpr int64_t kMostBytes = 20 << 10, kMostInstrs = 64;
  const int64_t rows = kernel.geometry.rows.value(), columns = kernel.geometry.columns.value();
  int64_t bytes = 0;
  for (const kernel::InstrId id : transposed_loads(kernel))
    bytes += kLarge.side * kLarge.pitch(kernel.instrs[id].type) * size_of(kernel.instrs[id].type);
  const bool fits = bytes <= kMostBytes && std::ssize(kernel.instrs) <= kMostInstrs;
  const int side = fits && std::min(rows, columns) >= kLarge.side ? kLarge.side : kWarpSize;
  return {ByTiles{side}, ceil_div(rows, side) * ceil_div(columns, side), kWarpSize * ByTiles::kWarps};
}

Tiling by_rows(const kernel::Kernel& kernel, bool has_clusters) {
  const Team team = team_for(kernel, has_clusters);
  const Size length = kernel.geometry.rows_per_group;
  const ByRows rows{team, length.varies() || length.fixed > team.ways};
  return {rows, ceil_div(kernel.geometry.groups.value(), rows.groups_per_block()) * team.blocks,
          team.block_threads()};
}

}  // namespace

Tiling tiling_of(const kernel::Kernel& kernel, bool has_clusters) {
  const kernel::Geometry& geometry = kernel.geometry;
  if (geometry.skeleton == Skeleton::Transpose) return by_tiles(kernel);
  // Where long rows are enough to fill the device, a team that loops along one does the row's own work once,
  // and not again for each vector.
  const bool long_rows = geometry.rows.value() >= 256 &&
                         geometry.columns.value() > longest_resident_row(Target::Cuda, geometry.lanes);
  return geometry.skeleton == Skeleton::Rows || (geometry.skeleton == Skeleton::Map && long_rows)
             ? by_rows(kernel, has_clusters)
             : by_columns(kernel);
}

std::string to_text(const Tiling& tiling) {
  return std::visit(Overloaded{[](const ByColumns& it) {
                                 return fmt::format("columns {} {} {}", it.width, it.ways, it.turns);
                               },
                               [](const ByTiles& it) { return fmt::format("tiles {}", it.side); },
                               [](const ByRows& it) {
                                 return fmt::format("rows {} {} {} {} {}", it.team.threads, it.team.held,
                                                    it.team.blocks, it.team.ways, it.loops);
                               }},
                    tiling.kind);
}

}  // namespace cutline::codegen
