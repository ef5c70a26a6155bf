// Cutline's own attention kernel, on PyTorch's tensors and threads.
#pragma once

#include "tools/python/native/torch/native_call.h"

namespace cutline::torch {

// Nothing if the processor or the operands' layouts do not suit it.
std::optional<std::vector<Tensor>> own_attention(const NativeCall& native, std::span<const Tensor> operands,
                                                 std::span<const TensorRef> wanted);

}  // namespace cutline::torch
