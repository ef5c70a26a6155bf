// An external call that runs with no Python: through PyTorch's dispatcher, or in Cutline's own kernel.
#pragma once

#include <optional>
#include <string>

#include "tools/python/native/torch/tensor.h"

namespace cutline::torch {

struct NativeCall {
  // As the op's schema has them, in order.
  struct Argument {
    enum Kind : uint8_t { None, UndefinedTensor, Operand, UnsignedOperand, Word, List };
    Kind kind = None;
    bool is_optional = false;
    // An operand's place, or the bits of a number or of a list's items.
    std::vector<uint64_t> words;
  };

  // f32 attention on the CPU.
  struct Attention {
    // Places among the operands: of the output's gradient, the query, key and value, the output and the
    // log-sum-exp, and the mask. -1 for those that the call lacks.
    std::array<int, 7> places{};
    bool is_causal = false;
    double scale = 1;
  };

  std::string op, overload;
  std::vector<Argument> arguments;
  // How many results the op has.
  size_t returns = 0;
  // For each of the step's results, its place among those.
  std::vector<size_t> results;
  // For each operand, the strides that the kernel needs, in which 0 stands for any. Empty if any will do.
  std::vector<Strides> operand_strides;
  // What it allocates, its workspace included.
  int64_t bytes = 0;
  std::optional<Attention> attention;
};

// The results may have other strides than are wanted.
std::vector<Tensor> run_natively(const NativeCall& call, std::vector<Tensor> operands,
                                 std::span<const TensorRef> wanted, Device device);

}  // namespace cutline::torch
