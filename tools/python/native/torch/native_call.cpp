#include "tools/python/native/torch/native_call.h"

#include <algorithm>
#include <bit>

#include "runtime/error.h"
#include "tools/python/native/torch/attention.h"

namespace cutline::torch {
namespace {

// 2.11, whose way of writing words is the one that is used here.
constexpr uint64_t kAbiVersion = uint64_t{2} << 56 | uint64_t{11} << 48;
constexpr std::string_view kFlashAttention = "aten::_scaled_dot_product_flash_attention",
                           kCudnnAttention = "aten::_scaled_dot_product_cudnn_attention";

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
  std::vector<uint64_t> stack(std::max(call.arguments.size(), call.returns));
  for (size_t i = 0; i < call.arguments.size(); ++i) stack[i] = word_of(call.arguments[i], operands);
  check(abi().call_dispatcher(call.op.c_str(), call.overload.c_str(), stack.data(), kAbiVersion),
        ("run " + call.op).c_str());
  std::vector<Tensor> returned(call.returns);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the ABI passes a tensor as a word.
  for (size_t i = 0; i < returned.size(); ++i) returned[i] = Tensor(reinterpret_cast<Handle>(stack[i]));
  return returned;
}

// The ABI's dispatcher pairs results with their types in reverse, so it fails on these two, which give
// integers among their tensors.
std::vector<Tensor> gpu_attention(const NativeCall& call, std::span<const Tensor> operands) {
  const auto word = [&](size_t place) { return call.arguments.at(place).words.at(0); };
  const auto is_given = [&](size_t place) {
    return call.arguments.at(place).kind != NativeCall::Argument::None;
  };
  const auto tensor = [&](size_t place) { return operands[word(place)].get(); };
  const auto flag = [&](size_t place) { return static_cast<int32_t>(word(place)); };
  std::array<Handle, 9> handles{};
  const auto run = [&](auto* function, auto... options) {
    const size_t next = 3 + sizeof...(options);
    double scale = is_given(next + 3) ? std::bit_cast<double>(word(next + 3)) : 0;
    int64_t queries = 0, keys = 0;
    Handle* const out = handles.data();
    check(function(tensor(0), tensor(1), tensor(2), options..., std::bit_cast<double>(word(next)),
                   flag(next + 1), flag(next + 2), is_given(next + 3) ? &scale : nullptr, out, out + 1,
                   out + 2, out + 3, &queries, &keys, out + 6, out + 7, out + 8),
          ("run " + call.op).c_str());
  };
  if (call.op == kFlashAttention) {
    run(gpu_attention_functions().flash);
  } else {
    Handle bias = is_given(3) ? tensor(3) : nullptr;
    run(gpu_attention_functions().cudnn, bias ? &bias : nullptr, flag(4));
  }
  std::vector<Tensor> returned(handles.size());
  for (size_t i = 0; i < handles.size(); ++i) returned[i] = Tensor(handles[i]);
  return returned;
}

}  // namespace

std::vector<Tensor> run_natively(const NativeCall& call, std::vector<Tensor> operands,
                                 std::span<const TensorRef> wanted, Device device) {
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = laid_out(std::move(operands[i]), call.operand_strides.at(i), device);
  if (std::optional<std::vector<Tensor>> own =
          call.attention ? own_attention(call, operands, wanted) : std::nullopt)
    return *std::move(own);
  const bool is_direct = call.op == kFlashAttention || call.op == kCudnnAttention;
  std::vector<Tensor> returned = is_direct ? gpu_attention(call, operands) : dispatched(call, operands),
                      results;
  results.reserve(call.results.size());
  for (const size_t place : call.results) results.push_back(std::move(returned[place]));
  // A kernel that draws nothing may still give a seed, on the CPU. Copying that would make the host wait.
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].device() != device) results[i] = Tensor::empty(wanted[i].type, wanted[i].strides, device);
  }
  return results;
}

}  // namespace cutline::torch
