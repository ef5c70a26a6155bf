// A few blocks of a launch, run with no memory behind its addresses, to see what a block does at any size.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

namespace gpusim {

struct Sample {
  // Stands for the bytes at a global address. An i64 reads as 0, which any index may be, and a float as
  // about 1.
  std::byte* visit(uint64_t address, bool is_i64, bool writes);

  uint64_t blocks = 0;
  // For each of the kernel's instructions, the warps that issued it.
  std::vector<uint64_t> issues;
  // Those that no earlier block had touched in the same way.
  uint64_t fresh_sectors = 0;

 private:
  std::unordered_set<uint64_t> seen_;
  alignas(16) std::array<uint16_t, 16> stand_in_{};
};

}  // namespace gpusim
