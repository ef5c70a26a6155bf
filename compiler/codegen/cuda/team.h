// How many of a GPU's threads share a row, and how many teams share a group's rows. Both decide the order of
// sums, so neither may depend on what else is fused into the kernel.
#pragma once

#include <algorithm>

#include "compiler/codegen/cuda/cuda_machine.h"

namespace cutline::codegen {

// The threads that share a row. Thread t takes vectors t, t + threads, and so on.
struct Team {
  int threads;
  // How many vectors each thread holds in registers; 0 for a row that is too long, and is read in a loop.
  int held;
  // More than one for a team that is a cluster.
  int blocks = 1;
  // See ways_of().
  int ways = 1;

  // Groups of several rows may be only twice as many as the multiprocessors, so their blocks are smaller.
  int per_block() const {
    return threads <= kWarpSize ? std::max(ways, (ways > 1 ? 64 : 128) / threads) : ways;
  }
  int block_threads() const { return threads * per_block() / blocks; }
};

Team team_for(const kernel::Kernel& kernel, bool has_clusters);

// The running sums that a column reduction keeps for each group. Sum w takes the group's rows w, w + ways,
// and so on, and they are then joined in order. That fills the device without writing more partial results.
int ways_of(const kernel::Kernel& kernel);

}  // namespace cutline::codegen
