// Hand-written CPU kernels, so that the runtime is tested without the code generator. Each task is one
// element. tests/runtime/sample_programs.cpp has the same kernels in PTX.
#include <algorithm>
#include <cstdint>

#include "runtime/program.h"

using cutline::Control;

// out = a * b
extern "C" void multiply(void* const* arguments, const int64_t*, Control*, int64_t begin, int64_t end) {
  const auto* a = static_cast<const float*>(arguments[0]);
  const auto* b = static_cast<const float*>(arguments[1]);
  for (int64_t i = begin; i < end; ++i) static_cast<float*>(arguments[2])[i] = a[i] * b[i];
}

// out = seed + scalar, and the Control's fault is the argument.
extern "C" void echo(void* const* arguments, const int64_t* scalars, Control* control, int64_t, int64_t) {
  *static_cast<uint64_t*>(arguments[1]) = control->seed + scalars[0] + SAMPLE_KERNELS_EXTRA;
  control->fault = std::max(control->fault, *static_cast<const uint64_t*>(arguments[0]));
}
