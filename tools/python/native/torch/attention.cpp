#include "tools/python/native/torch/attention.h"

#include <algorithm>

#include "runtime/cpu/vector_attention.h"
#include "runtime/shares.h"
#include "tools/python/native/torch/matmul.h"

namespace cutline::torch {
namespace {

using tiles::AttentionCall;
using tiles::Heads;

// On Intel's processors PyTorch's BLAS is about as fast as these blocks, so only skipping masked work gains.
tiles::VectorAttention kernel_for([[maybe_unused]] const AttentionCall& call) {
#ifdef __x86_64__
  const bool is_amd = __builtin_cpu_is("amd");
  const tiles::VectorAttention widest = is_amd ? tiles::avx512_attention() : tiles::wide_avx512_attention();
  // A mask that differs from row to row is nearly always causal, or a window.
  if (is_amd || call.is_causal || call.mask.strides[2] != 0) return widest ? widest : tiles::avx2_attention();
#endif
  return nullptr;
}

// A mask may lack leading dimensions, or have one entry for all along any of them.
std::optional<Heads> heads_of(const Tensor& tensor, size_t columns_at = 3) {
  const std::span shape = tensor.shape(), strides = tensor.strides();
  if (columns_at < shape.size() && shape.back() > 1 && strides.back() != 1) return std::nullopt;
  Heads heads{reinterpret_cast<float*>(tensor.data())};
  for (size_t dim = 0; dim < columns_at; ++dim)
    heads.strides[dim + 3 - columns_at] = shape[dim] == 1 ? 0 : strides[dim];
  return heads;
}

// Tracing accepts other shapes, which PyTorch's kernel then refuses.
bool is_mask_for(const AttentionCall& call, std::span<const int64_t> shape) {
  const std::array whole{call.batch, call.heads, call.queries, call.keys};
  return (shape.size() == 2 || shape.size() == 4) && shape.back() == call.keys &&
         std::ranges::equal(shape, std::span(whole).last(shape.size()),
                            [](int64_t size, int64_t all) { return size == 1 || size == all; });
}

bool take_operands(const NativeCall::Attention& attention, std::span<const Tensor> operands,
                   AttentionCall& call) {
  const std::array all{&call.output_gradient, &call.query,       &call.key, &call.value,
                       &call.output,          &call.log_sum_exp, &call.mask};
  for (size_t i = 0; i < all.size(); ++i) {
    if (attention.places[i] < 0) continue;
    const Tensor& operand = operands[attention.places[i]];
    const bool is_mask = all[i] == &call.mask;
    if (is_mask && !is_mask_for(call, operand.shape())) return false;
    const std::optional<Heads> heads = heads_of(operand, is_mask ? operand.shape().size() - 1 : 3);
    if (!heads) return false;
    *all[i] = *heads;
  }
  return true;
}

}  // namespace

std::optional<std::vector<Tensor>> own_attention(const NativeCall& native, std::span<const Tensor> operands,
                                                 std::span<const TensorRef> wanted) {
  const NativeCall::Attention& attention = native.attention.value();
  const std::span query = operands[attention.places[1]].shape(), key = operands[attention.places[2]].shape();
  AttentionCall call{.batch = query[0],
                     .heads = query[1],
                     .key_heads = key[1],
                     .queries = query[2],
                     .keys = key[2],
                     .width = query[3],
                     .scale = static_cast<float>(attention.scale),
                     .is_causal = attention.is_causal};
  if (!take_operands(attention, operands, call)) return std::nullopt;
  const tiles::VectorAttention kernel = kernel_for(call);
  if (!kernel) return std::nullopt;

  // The kernel makes every result, wanted or not.
  const Device device = operands[0].device();
  const auto places = call.is_backward()
                          ? std::vector{&call.query_gradient, &call.key_gradient, &call.value_gradient}
                          : std::vector{&call.output, &call.log_sum_exp};
  std::vector<Tensor> made, results;
  for (size_t place = 0; place < places.size(); ++place) {
    const std::span like = place == 0 || !call.is_backward() ? query : key;
    const TensorType type{DType::F32, {like.begin(), like.end() - (places[place] == &call.log_sum_exp)}};
    const size_t index = std::ranges::find(native.results, place) - native.results.begin();
    const bool takes_strides = index < wanted.size() && (type.rank() == 3 || wanted[index].strides[3] == 1);
    made.push_back(
        Tensor::empty(type, takes_strides ? wanted[index].strides : row_major_strides(type.shape), device));
    *places[place] = heads_of(made.back()).value();
  }
  Shares shares(call.tasks(), 1, thread_count());
  on_threads(shares.workers(), [&](int64_t worker) {
    shares.work(worker, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) kernel(call, task);
    });
  });
  results.reserve(native.results.size());
  for (const size_t place : native.results) results.push_back(std::move(made[place]));
  return results;
}

}  // namespace cutline::torch
