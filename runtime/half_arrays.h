// Converts whole arrays between f32 and a 16-bit float type, with vector instructions. The results are those
// of the functions in dtype.h, beside which these are defined so that they can be inlined.
#pragma once

#include "runtime/dtype.h"

namespace cutline {

void widen(DType half, const uint16_t* from, float* to, int64_t count);
void narrow(DType half, const float* from, uint16_t* to, int64_t count);

}  // namespace cutline
