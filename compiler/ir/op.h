// The primitive ops. Every ATen op that Cutline knows is lowered to these, so a pass handles about twenty
// cases and not hundreds. They speak of logical elements only: layout is chosen later.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cutline/compiler/ir/scalar_fn.h"
#include "cutline/runtime/shape.h"

namespace cutline {

struct Graph;

using Scalar = std::variant<int64_t, double>;

namespace op {

// Generators have no operands and no storage. Whoever reads one computes it.

// `value`, converted to the result's type, everywhere.
struct Splat {
  Scalar value;
  // Bit for bit, so that 0 differs from -0 and NaN equals itself.
  bool operator==(const Splat& other) const;
};

// Each element's row-major position, as i64.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// The elements' bytes, row-major.
struct Constant {
  std::string bytes;
  bool operator==(const Constant&) const = default;
};

// Views have one operand, whose storage they share.

struct Alias {
  bool stops_gradient = false;
  bool operator==(const Alias&) const = default;
};

struct Reshape {
  bool operator==(const Reshape&) const = default;
};

// Result dimension d is operand dimension order[d].
struct Permute {
  std::vector<int> order;
  bool operator==(const Permute&) const = default;
};

// NumPy's rule: dimensions align at the right, and those of size 1 repeat.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

// result[.., i, ..] = operand[.., start + i * step, ..] along `dim`. The step may be negative.
struct Slice {
  int dim;
  int64_t start, step;
  bool operator==(const Slice&) const = default;
};

// result[i] = the operand's element at row-major position offset + sum(i[d] * strides[d]).
struct Restride {
  int64_t offset;
  Strides strides;
  bool operator==(const Restride&) const = default;
};

// The rest do work.

// Operands broadcast to the result's shape and convert to `compute`, which is never a 16-bit float (Select's
// first operand stays bool). The function's value then converts to the result's type. So bf16 x 0.1 is one
// node with f32 arithmetic and one rounding. Conversions are those of Tensor::set_real and set_integer.
struct Elementwise {
  Fn fn;
  DType compute;
  bool operator==(const Elementwise&) const = default;
};

// A draw for each element of the i64 operand, its counter: 64 random bits as an i64, or their top 24 over
// 2^24, as an f32 in [0, 1). With mix() SplitMix64's finaliser and g = 0x9e3779b97f4a7c15, the bits are
// mix(start + step * (counter + 1)), where start = mix(seed) and step = mix(start + g * (stream + 1)) | 1.
// Each seed and stream has a step of its own, so no sequence is a shifted copy of another.
struct Random {
  int64_t stream;
  bool operator==(const Random&) const = default;
};

// The integer operand as an i64 in [0, size). If `wraps`, a negative one first has `size` added. Anything
// else fails the step with a message, and counts as 0 until then. With size 1 it checks that a flag is
// clear, which is how a lowering refuses a value that is no index.
struct CheckIndex {
  int64_t size;
  bool wraps;
  // What the message says in place of the index and the size, if anything.
  std::string cause;
  // On a GPU the result is 0, and nothing fails.
  bool cpu_only = false;
  bool operator==(const CheckIndex&) const = default;
};

struct Concat {
  int dim;
  bool operator==(const Concat&) const = default;
};

// (base, part): base, with part in the place of Slice{dim, start, step}. The step is positive.
struct Insert {
  int dim;
  int64_t start, step;
  bool operator==(const Insert&) const = default;
};

constexpr int kIndexed = -1;

// (source, indices...): result[i] = source[j], where j[d] is i[from[d]], or, if from[d] is kIndexed, the next
// index operand at i. Indices are i64, in range, of the result's rank, and broadcast to its shape.
// An embedding of a [V, C] table by [N, 1] indices into [N, C] has from = {kIndexed, 1}.
struct Gather {
  std::vector<int> from;
  bool operator==(const Gather&) const = default;
};

// (base, updates, indices...): base, with updates[i] combined into element j in row-major order of i, and j
// as for Gather. Each combination rounds to the base's type, so sum 16-bit floats in f32.
struct Scatter {
  Combine combine;
  std::vector<int> from;
  bool operator==(const Scatter&) const = default;
};

// `dims` ascend, and stay in the result with size 1. The operand converts to the arithmetic type of the
// result, in which the work is done; ArgMin and ArgMax take one dimension and compare the operand as it is.
// MaxSumExp takes and gives f32 or f64.
struct Reduce {
  Combine combine;
  std::vector<int> dims;
  bool operator==(const Reduce&) const = default;
};

// [K, N] to [partials(K), N]: each partial result combines `block` rows that lie `stride` apart, and `stride`
// neighbouring results share a run of rows. Types are as for Reduce. Made by legalisation only.
struct ColumnReduce {
  Combine combine;
  int64_t block;
  int64_t stride = 1;

  int64_t partials(int64_t rows) const {
    return rows / (block * stride) * stride + std::min(stride, rows % (block * stride));
  }
  bool operator==(const ColumnReduce&) const = default;
};

// The inclusive running Sum, Product, Min or Max along `dim`. Types are as for Reduce.
struct Scan {
  Combine combine;
  int dim;
  bool operator==(const Scan&) const = default;
};

// ([batch..., M, K], [batch..., K, N], optional bias [N]) to [batch..., M, N]. The operands have one type
// and the same batch shape. The result and the bias have that type, or f32 for 16-bit operands.
struct Matmul {
  bool operator==(const Matmul&) const = default;
};

struct AttentionOptions {
  double scale = 1;
  // Query i sees keys 0 to i.
  bool causal = false;
  // A weight is kept, and divided by 1 - dropout, where Random{stream} of its row-major position in
  // [B, H, L, S] is at least `dropout`.
  double dropout = 0;
  int64_t stream = 0;
  bool operator==(const AttentionOptions&) const = default;
};

// (q [B, H, L, E], k [B, G, S, E], v [B, G, S, F], optional additive float mask [B, H, L, S]) to
// (output [B, H, L, F], log-sum-exp [B, H, L] in the arithmetic type). G divides H, and head h uses group
// h / (H / G). A fully masked row has output 0 and log-sum-exp 0.
struct Attention {
  AttentionOptions options;
  bool operator==(const Attention&) const = default;
};

// (output's gradient, q, k, v, output, log-sum-exp, optional mask) to the gradients of q, k and v, and, if
// the node has a fourth result, of the mask.
struct AttentionBackward {
  AttentionOptions options;
  bool operator==(const AttentionBackward&) const = default;
};

constexpr int kWhole = -1;

// Runs `body` on each `chunk` of `extent`, and `tail` on what is left over, if anything is. The body's inputs
// are the node's operands, each cut along operand_dims[i] or passed kWhole. Its outputs are joined along
// result_dims[i], or, for kWhole, summed in order (these are f32 or f64). Loops may nest.
struct Loop {
  std::shared_ptr<const Graph> body, tail;
  int64_t extent, chunk;
  std::vector<int> operand_dims, result_dims;
  bool operator==(const Loop&) const = default;
};

// An op that we can plan around but not compile. Its operands are the call's tensors, in order of mention.
struct Opaque {
  std::string name;
  // A collective or an effect: never dropped, merged, recomputed, reordered or moved to the other pass.
  bool pinned = false;
  // How the framework lays out each result.
  std::vector<Strides> result_strides;
  bool operator==(const Opaque&) const = default;
};

}  // namespace op

using Op = std::variant<op::Splat, op::Iota, op::Constant, op::Alias, op::Reshape, op::Permute, op::Broadcast,
                        op::Slice, op::Restride, op::Elementwise, op::Random, op::CheckIndex, op::Concat,
                        op::Insert, op::Gather, op::Scatter, op::Reduce, op::ColumnReduce, op::Scan,
                        op::Matmul, op::Attention, op::AttentionBackward, op::Loop, op::Opaque>;

enum class OpKind : uint8_t {
  Generator,
  View,
  // Any one element can be computed alone, so it can fuse into whatever reads it.
  Pointwise,
  // Needs a loop of its own in a generated kernel: reductions, scans and scatters.
  Looped,
  // Reads and writes whole tensors in memory: matmul, attention, loops and opaque ops.
  Call,
};

OpKind kind_of(const Op& op);

// "reshape"; for an elementwise op its function, and for an opaque one its name.
std::string_view name_of(const Op& op);

// Builds a visitor for std::visit from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace cutline
