// Moves tensors between row-major form and the layouts that a program asks for.
#pragma once

#include "runtime/tensor.h"

namespace cutline {

// `memory` is where the first element lies.
Tensor read_strided(const TensorType& type, const Strides& strides, const std::byte* memory);

// Where the strides make elements share a place, the last of them stays.
void write_strided(const Tensor& tensor, const Strides& strides, std::byte* memory);

// False if every element surely has a place of its own.
bool may_overlap(const Shape& shape, const Strides& strides);

}  // namespace cutline
