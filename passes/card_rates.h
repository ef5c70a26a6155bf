// The rates that kernels reach on a card, estimated from its attributes. Nothing is timed, so that the same
// kind of card always gets the same plan.
#pragma once

#include "cutline/passes/device.h"
#include "cutline/runtime/cuda/card.h"

namespace cutline {

// With `tf32`, f32 matmuls run on the tensor cores.
Device device_of(const Card& card, const CardSpeed& speed, bool tf32);

}  // namespace cutline
