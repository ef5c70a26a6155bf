// Inputs for trying a step out when there is no data at hand.
#pragma once

#include "runtime/program.h"
#include "runtime/tensor.h"

namespace cutline {

// One tensor for each input, the same on every machine for a given seed. Indices are in range, and floats are
// scaled as in a freshly initialised network, so that a deep one neither overflows nor dies out.
NamedTensors random_inputs(const Program& program, uint64_t seed);

}  // namespace cutline
