#include "runtime/arena.h"

#include <algorithm>
#include <numeric>

#include "runtime/shape.h"

namespace cutline {

Arena place_in_arena(std::span<const Tenant> tenants) {
  constexpr int64_t kAlignment = 256;
  std::vector<size_t> order(tenants.size()), placed;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return tenants[id].bytes; });

  Arena arena{std::vector<int64_t>(tenants.size())};
  for (const size_t id : order) {
    const Tenant& tenant = tenants[id];
    if (tenant.bytes == 0) break;
    int64_t& offset = arena.offsets[id];
    for (const size_t other : placed) {
      if (tenants[other].last < tenant.first || tenant.last < tenants[other].first) continue;
      if (offset + tenant.bytes <= arena.offsets[other]) break;
      offset = std::max(offset, round_up(arena.offsets[other] + tenants[other].bytes, kAlignment));
    }
    placed.insert(
        std::ranges::upper_bound(placed, offset, {}, [&](size_t other) { return arena.offsets[other]; }), id);
    arena.bytes = std::max(arena.bytes, offset + tenant.bytes);
  }
  return arena;
}

}  // namespace cutline
