// Small programs written by hand, for either target.
#pragma once

#include "runtime/program.h"
#include "runtime/tensor.h"

namespace cutline::testing {

// Adds a buffer that just holds the tensor. By default row-major.
TensorRef add_tensor(Program& program, const TensorType& type, Strides strides = {}, int64_t offset = 0);
TensorRef add_input(Program& program, const std::string& name, const TensorType& type, Strides strides = {},
                    int64_t offset = 0);

// On f32[rows, columns], a row at a time in a loop: forward saves xx = x * x and gives y = xx * x; backward
// gives the "gradient" xx * dy. The tangent dy defaults to 1.
Program cube_program(Target target, int64_t rows, int64_t columns);

// Gives the seed plus 5 as "echo" in forward and plus 7 as the gradient of "fault" in backward, and reports
// its i64 input "fault" as a kernel would a bad index.
Program echo_program(Target target);

Tensor tensor_of(const TensorType& type, const std::vector<double>& values);
std::vector<double> values_of(const Tensor& tensor);

}  // namespace cutline::testing
