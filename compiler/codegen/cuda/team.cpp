#include "compiler/codegen/cuda/team.h"

#include <bit>
#include <numeric>

#include "compiler/ir/kernel_limits.h"

namespace cutline::codegen {
namespace {

constexpr int kMostBlockThreads = 512;

int64_t power_of_two_above(int64_t value) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(value)); }

// With fewer than 32 elements for each thread, joining the threads takes more instructions than memory hides.
Team cluster_for(const kernel::Geometry& geometry) {
  const int64_t vectors = geometry.vectors().value();
  const int64_t wanted = power_of_two_above(ceil_div(geometry.columns.value(), 32 * kMostBlockThreads));
  const int64_t blocks = std::clamp<int64_t>(wanted, 2, kMostClusterBlocks);
  const int64_t held = ceil_div(vectors, blocks * kMostBlockThreads);
  const int64_t threads = round_up(ceil_div(vectors, blocks * held), kWarpSize);
  return {static_cast<int>(blocks * threads), static_cast<int>(held), static_cast<int>(blocks)};
}

// Few vectors for each thread leave registers for the column sums of a norm's backward.
Team block_team_for(int64_t vectors) {
  if (vectors <= kWarpSize) return {static_cast<int>(power_of_two_above(vectors)), 1};
  const int held = vectors <= 128 ? 1 : vectors <= 1024 ? 2 : 4;
  return {static_cast<int>(round_up(ceil_div(vectors, held), kWarpSize)), held};
}

// The most threads that a team has for rows of this length, with any lanes that a row reduction may get.
int widest_team(int64_t columns) {
  int widest = 1;
  for (const int64_t lanes : {4, 8}) {
    const int64_t vectors = columns < kShortestAlignedRow
                                ? columns / std::gcd(lanes, columns)
                                : ceil_div(columns + (columns % lanes ? lanes - 1 : 0), lanes);
    widest = std::max(widest, block_team_for(std::min<int64_t>(vectors, 2048)).threads);
  }
  return widest;
}

}  // namespace

Team team_for(const kernel::Kernel& kernel, bool has_clusters) {
  const kernel::Geometry& geometry = kernel.geometry;
  if (geometry.columns.value() > longest_resident_row(Target::Cuda, geometry.lanes)) {
    const bool reduces = geometry.skeleton == kernel::Skeleton::Rows;
    return reduces && has_clusters && geometry.columns.value() <= kLongestClusterRow
               ? cluster_for(geometry)
               : Team{kMostBlockThreads, 0};
  }
  // A lone row, such as a loss's, has threads to spare, and then one kernel serves many lengths.
  const int64_t vectors = geometry.vectors().value();
  Team team = block_team_for(geometry.rows == 1 && vectors <= 2048 ? power_of_two_above(vectors) : vectors);
  team.ways = ways_of(kernel);
  return team;
}

int ways_of(const kernel::Kernel& kernel) {
  constexpr int64_t kMostWays = 16, kFewestRowsEach = 4, kMostThreads = 256;
  // A scan has running sums too, but no result for the group.
  if (stores_at(kernel, kernel::When::GroupEnd).empty()) return 1;
  const int64_t room = std::min<int64_t>(kMostThreads / widest_team(kernel.geometry.columns.value()),
                                         kernel.geometry.rows_per_group.value() / kFewestRowsEach);
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(room, 1, kMostWays)));
}

}  // namespace cutline::codegen
