// f32 attention on the CPU. PyTorch's kernel multiplies the masked half of a causal block too, and packs its
// operands again for each block.
#pragma once

#include <array>
#include <cstdint>

namespace cutline::tiles {

// [batch, head, row, column], in which the columns are contiguous.
struct Heads {
  float* data = nullptr;
  std::array<int64_t, 3> strides{};

  float* row(int64_t batch, int64_t head, int64_t at) const {
    return data + batch * strides[0] + head * strides[1] + at * strides[2];
  }
};

struct AttentionCall {
  int64_t batch = 0, heads = 0, key_heads = 0, queries = 0, keys = 0, width = 0;
  float scale = 1;
  // Query i sees keys 0 to i.
  bool is_causal = false;
  // The mask is added to the scores, and has no data if there is none. The log-sum-exp has one column. It and
  // the output are 0 for a row that sees nothing.
  Heads query, key, value, mask, output, log_sum_exp;
  // The first has no data in forward.
  Heads output_gradient, query_gradient, key_gradient, value_gradient;

  bool is_backward() const { return output_gradient.data != nullptr; }
  // They are independent, and follow from the sizes alone, so no bit depends on the number of threads.
  int64_t tasks() const { return is_backward() ? batch * key_heads : batch * heads * spans(); }
  // Of each head's queries, in forward.
  int64_t spans() const { return (queries + kSpan - 1) / kSpan; }

  static constexpr int64_t kSpan = 512;
};

// Does one task on the calling thread.
using VectorAttention = void (*)(const AttentionCall& call, int64_t task);

// Null where the processor lacks the instructions.
VectorAttention avx2_attention();
VectorAttention avx512_attention();
VectorAttention wide_avx512_attention();

}  // namespace cutline::tiles
