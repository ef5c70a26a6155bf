// cuBLAS keeps its fastest kernels for sizes that are multiples of 16 bytes, which a vocabulary of 50,257 is
// not.
#pragma once

#include "runtime/host.h"

namespace cutline {

// Calls that together do the work of `call`, in order: one of aligned sizes, and thin ones for what is left.
// Unlike padding, that needs no copy of a weight.
std::vector<MatmulCall> aligned_parts(const MatmulCall& call);

}  // namespace cutline
