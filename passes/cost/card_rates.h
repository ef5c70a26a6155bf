// The rates that kernels reach on a card, estimated from its attributes. Nothing is timed, so that the same
// kind of card always gets the same plan.
#pragma once

#include "passes/cost/device.h"
#include "runtime/cuda/card.h"

namespace cutline {

// With `tf32`, f32 matmuls run on the tensor cores.
Device device_of(const Card& card, const CardSpeed& speed, bool tf32);

}  // namespace cutline
