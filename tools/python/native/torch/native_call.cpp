#include "tools/python/native/torch/native_call.h"

#include <algorithm>

#include "runtime/error.h"
#include "tools/python/native/torch/attention.h"

namespace cutline::torch {
namespace {

// 2.11, whose way of writing words is the one that is used here.
constexpr uint64_t kAbiVersion = uint64_t{2} << 56 | uint64_t{11} << 48;

Tensor laid_out(Tensor tensor, const Strides& wanted, Device device) {
  const std::span shape = tensor.shape(), strides = tensor.strides();
  for (size_t dim = 0; dim < wanted.size(); ++dim) {
    if (shape[dim] <= 1 || wanted[dim] == 0 || wanted[dim] == strides[dim]) continue;
    const bool is_whole = std::ranges::count(wanted, 0) == 0;
    return usable_copy(tensor, is_whole ? wanted : row_major_strides({shape.begin(), shape.end()}), device);
  }
  return tensor;
}

uint64_t word_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

uint64_t plain_word(const NativeCall::Argument& argument, std::span<const Tensor> operands) {
  if (argument.kind == NativeCall::Argument::Word) return argument.words[0];
  if (argument.kind == NativeCall::Argument::Operand)
    return word_of(operands[argument.words[0]].share().release());
  if (argument.kind == NativeCall::Argument::UnsignedOperand)
    return word_of(operands[argument.words[0]].as_unsigned().release());
  if (argument.kind == NativeCall::Argument::UndefinedTensor) {
    Handle undefined = nullptr;
    check(abi().undefined_tensor(&undefined), "make a tensor");
    return word_of(undefined);
  }
  void* list = nullptr;
  check(abi().new_list(argument.words.size(), &list), "make a list");
  for (const uint64_t item : argument.words) check(abi().append(list, item), "fill a list");
  return word_of(list);
}

uint64_t word_of(const NativeCall::Argument& argument, std::span<const Tensor> operands) {
  if (argument.kind == NativeCall::Argument::None) return 0;
  const uint64_t word = plain_word(argument, operands);
  if (!argument.is_optional) return word;
  uint64_t* box = nullptr;
  if (abi().new_word) {
    check(abi().new_word(&box), "pass an argument");
  } else {
    box = new uint64_t;
  }
  *box = word;
  return word_of(box);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the dispatcher deletes it.
}

std::vector<Tensor> dispatched(const NativeCall& call, std::span<const Tensor> operands) {
  std::vector<uint64_t> stack(std::max(call.arguments.size(), call.returns_tensor.size()));
  for (size_t i = 0; i < call.arguments.size(); ++i) stack[i] = word_of(call.arguments[i], operands);
  check(abi().call_dispatcher(call.op.c_str(), call.overload.c_str(), stack.data(), kAbiVersion),
        ("run " + call.op).c_str());
  std::vector<Tensor> returned(call.returns_tensor.size()), results;
  for (size_t i = 0; i < returned.size(); ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the ABI passes a tensor as a word.
    if (call.returns_tensor[i]) returned[i] = Tensor(reinterpret_cast<Handle>(stack[i]));
  }
  results.reserve(call.results.size());
  for (const size_t place : call.results) results.push_back(std::move(returned[place]));
  return results;
}

}  // namespace

std::vector<Tensor> run_natively(const NativeCall& call, std::vector<Tensor> operands,
                                 std::span<const TensorRef> wanted, Device device) {
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = laid_out(std::move(operands[i]), call.operand_strides.at(i), device);
  if (std::optional<std::vector<Tensor>> own =
          call.attention ? own_attention(call, operands, wanted) : std::nullopt)
    return *std::move(own);
  std::vector<Tensor> results = dispatched(call, operands);
  // A kernel that draws nothing may still give a seed, on the CPU. Copying that would make the host wait.
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].device() != device) results[i] = Tensor::empty(wanted[i].type, wanted[i].strides, device);
  }
  return results;
}

}  // namespace cutline::torch
