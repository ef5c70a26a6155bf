// The simulated card, as CUTLINE_GPUSIM_ARCH or DRY_CARD_SM, and DRY_CARD_MIB, choose it.
#pragma once

#include <array>
#include <cstdint>

namespace gpusim {

// The most that every GPU with clusters allows.
constexpr uint32_t kMaxClusterBlocks = 8;
constexpr int kWarpSize = 32;
constexpr uint32_t kMaxBlockThreads = 1024;
constexpr uint32_t kDefaultSharedLimit = 48 * 1024;

using Dim3 = std::array<uint32_t, 3>;
constexpr Dim3 kMaxBlock{1024, 1024, 64};
constexpr Dim3 kMaxGrid{0x7fffffff, 65535, 65535};

constexpr uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

struct Device {
  // 90 for sm_90.
  int arch;
  int multiprocessors;
  int threads_per_multiprocessor;
  // The most that one block can have, once its kernel has opted in.
  uint32_t shared_bytes;
  int l2_bytes;
  uint64_t memory_bytes;
  int clock_khz, memory_clock_khz, bus_bits;
};

// Whether the card only counts: no kernel runs, and reading its memory gives zeros.
bool is_dry();

// The most bytes of the host's memory that may be pinned at once.
uint64_t pinned_limit();

// Reads the environment each time, so that one test program can try several cards.
Device device();

}  // namespace gpusim
