// The state that instructions act on.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "engine/counters.h"
#include "engine/kernel.h"
#include "engine/launch.h"
#include "memory/global_memory.h"
#include "memory/races.h"

namespace gpusim {

// What the warps of a launch share.
struct Machine {
  const Kernel& kernel;
  GlobalMemory& global;
  Scratch& scratch;
  std::vector<std::byte> parameters;
  // Sectors and bank conflicts take time to count, so they are counted on request.
  bool counts_traffic = false;

  // For each block of the cluster, in the order of Kernel::shared.
  std::vector<std::vector<std::unique_ptr<Region>>> shared;
  // Of the block that is running.
  uint32_t rank = 0;
  // The latest access to another block's shared memory since the cluster's last barrier.
  const Instruction* remote_access = nullptr;
  BarrierClock clock;
  RaceDetector global_races{clock, scratch.global_cells}, shared_races{clock, scratch.shared_cells};
  Counters counters;
  // Set if global memory is only addresses.
  Sample* sample = nullptr;
};

// Lanes that are at the same instruction.
struct Path {
  uint32_t pc;
  LaneMask lanes;
  // For other lanes to join it at a shuffle or barrier.
  bool waiting = false;
};

struct Warp {
  Machine& machine;
  // Within the block.
  uint32_t index;
  // The last warp of a block may be short.
  LaneMask present;
  uint64_t* registers;
  std::vector<std::byte> local;
  // Empty once every lane has exited.
  std::vector<Path> paths;

  // Where a fault is reported.
  const Instruction* instruction = nullptr;
  int lane = 0;

  uint64_t* operator[](Slot slot) const { return registers + size_t{slot} * kWarpSize; }
  uint32_t thread() const { return index * kWarpSize + lane; }
};

// Runs until all lanes have exited, or stand behind a block-wide barrier, which it then returns.
const Instruction* run_to_barrier(Warp& warp);

template <typename Action>
[[gnu::always_inline]] inline void for_each_lane(LaneMask lanes, Action action) {
  for (; lanes; lanes &= lanes - 1) action(std::countr_zero(lanes));
}

// Sets the first operand to `value(lane)`, in a loop that the compiler can vectorise for a full warp.
template <typename Value>
[[gnu::always_inline]] inline void set_result(Warp& warp, const Instruction& instruction, LaneMask active,
                                              Value value) {
  uint64_t* result = warp[instruction.operands[0]];
  if (active != kAllLanes) return for_each_lane(active, [&](int lane) { result[lane] = value(lane); });
  std::array<uint64_t, kWarpSize> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = value(lane);
  std::ranges::copy(values, result);
}

}  // namespace gpusim
