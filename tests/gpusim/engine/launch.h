// Runs a kernel's grid to its end, one cluster of blocks after another.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/counters.h"
#include "engine/kernel.h"
#include "engine/sample.h"
#include "memory/global_memory.h"
#include "memory/races.h"

namespace gpusim {

struct Launch {
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

// Kept between launches, because mapping fresh pages costs more than most kernels do.
struct Scratch {
  std::vector<uint64_t> registers;
  std::vector<RaceDetector::Cell> global_cells, shared_cells;
};

// Fails if the device or the kernel's own directives do not allow the launch's shape.
void check_limits(const Kernel& kernel, const Launch& launch);

Counters run(const Kernel& kernel, const Launch& launch, GlobalMemory& memory, Scratch& scratch,
             bool counts_traffic);

// Blocks from the middle of the grid, after others have brought in what all of them read.
Sample run_sample(const Kernel& kernel, const Launch& launch, GlobalMemory& memory, Scratch& scratch);

}  // namespace gpusim
