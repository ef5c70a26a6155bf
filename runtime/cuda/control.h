// A Control in a GPU's memory. The GPU's context must be current.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/host.h"

namespace cutline {

// Both are queued, and wait for nothing.
void set_seed(const Memory& control, uint64_t seed, CUstream stream);
void clear_fault(const Memory& control, CUstream stream);

// Waits for the stream.
uint64_t read_fault(const Memory& control, CUstream stream);

}  // namespace cutline
