// Places buffers with known lives in one block of memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cutline {

// A buffer that is alive from one moment to another, both included.
struct Tenant {
  int64_t bytes = 0, first = 0, last = 0;
};

struct Arena {
  // For each tenant. All are multiples of 256, as cuBLASLt wants of its workspace.
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// First fit, largest first. It can leave gaps, so an arena may be larger than what is alive at any moment.
Arena place_in_arena(std::span<const Tenant> tenants);

}  // namespace cutline
