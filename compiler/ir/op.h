// The primitive ops. Every ATen op that Cutline knows is lowered to these, so a pass handles about twenty
// cases and not hundreds. They speak of logical elements only: layout is chosen later.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/scalar_fn.h"
#include "runtime/shape.h"

namespace cutline {

struct Graph;

using Scalar = std::variant<int64_t, double>;

enum class OpKind : uint8_t {
  Generator,
  View,
  // Any one element can be computed alone, so it can fuse into whatever reads it.
  Pointwise,
  // Needs a loop of its own in a generated kernel: reductions, scans and scatters.
  Looped,
  // Reads and writes whole tensors in memory: library calls, attention and loops.
  Call,
};

// Which of an operand's elements make one of the result's.
enum class Access : uint8_t {
  // The one at its own position, after broadcasting. For a reduction or a scan, each one in turn.
  Aligned,
  // Any one.
  Anywhere,
  // Any, and the node reads each element once whatever its result's size.
  Whole,
};

// What passes may rely on, as bits. An op that claims none is still handled rightly.
enum Trait : uint8_t {
  // A view whose elements have its operand's row-major positions.
  KeepsOrder = 1,
  // Each element of the result is one of an operand's, unchanged. Index operands give none.
  MovesElements = 2,
  // The result is the first operand with some elements changed, so it may be made in that one's memory.
  ChangesBase = 4,
  // Operands and result are alike but along the op's `dim`, so it may run on pieces cut along any other.
  ActsAlongDim = 8,
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  int traits = 0;
  Access first = Access::Aligned, rest = first;
};

// The rows of the table in library_calls.cpp.
enum class Routine : uint8_t { Matmul, External };

// Each op has a `kInfo`, and lists its attributes for printing, reading and hashing.
namespace op {

// Generators have no operands and no storage. Whoever reads one computes it.

// `value`, converted to the result's type, everywhere.
struct Splat {
  static constexpr OpInfo kInfo{"splat", OpKind::Generator};
  Scalar value;
  void attributes(auto&& each) { each("value", value); }
  // Bit for bit, so that 0 differs from -0 and NaN equals itself.
  bool operator==(const Splat& other) const;
};

// Each element's row-major position, as i64.
struct Iota {
  static constexpr OpInfo kInfo{"iota", OpKind::Generator};
  bool operator==(const Iota&) const = default;
};

// The elements' bytes, row-major.
struct Constant {
  static constexpr OpInfo kInfo{"constant", OpKind::Generator};
  std::string bytes;
  void attributes(auto&& each) { each("bytes", bytes); }
  bool operator==(const Constant&) const = default;
};

// Views have one operand, whose storage they share.

struct Alias {
  static constexpr OpInfo kInfo{"alias", OpKind::View, MovesElements | KeepsOrder};
  bool stops_gradient = false;
  void attributes(auto&& each) { each("stops_gradient", stops_gradient); }
  bool operator==(const Alias&) const = default;
};

struct Reshape {
  static constexpr OpInfo kInfo{"reshape", OpKind::View, MovesElements | KeepsOrder};
  bool operator==(const Reshape&) const = default;
};

// Result dimension d is operand dimension order[d].
struct Permute {
  static constexpr OpInfo kInfo{"permute", OpKind::View, MovesElements};
  std::vector<int> order;
  void attributes(auto&& each) { each("order", order); }
  bool operator==(const Permute&) const = default;
};

// NumPy's rule: dimensions align at the right, and those of size 1 repeat.
struct Broadcast {
  static constexpr OpInfo kInfo{"broadcast", OpKind::View, MovesElements};
  bool operator==(const Broadcast&) const = default;
};

// result[.., i, ..] = operand[.., start + i * step, ..] along `dim`. The step may be negative.
struct Slice {
  static constexpr OpInfo kInfo{"slice", OpKind::View, MovesElements | ActsAlongDim};
  int dim;
  int64_t start, step;
  void attributes(auto&& each) { each("dim", dim, "start", start, "step", step); }
  bool operator==(const Slice&) const = default;
};

// result[i] = the operand's element at row-major position offset + sum(i[d] * strides[d]).
struct Restride {
  static constexpr OpInfo kInfo{"restride", OpKind::View, MovesElements};
  int64_t offset;
  Strides strides;
  void attributes(auto&& each) { each("offset", offset, "strides", strides); }
  bool operator==(const Restride&) const = default;
};

// The rest do work.

// Operands broadcast to the result's shape and convert to `compute`, which is never a 16-bit float (Select's
// first operand stays bool). The function's value then converts to the result's type. So bf16 x 0.1 is one
// node with f32 arithmetic and one rounding. Conversions are those of Tensor::set_real and set_integer.
struct Elementwise {
  static constexpr OpInfo kInfo{"elementwise", OpKind::Pointwise};
  Fn fn;
  DType compute;
  void attributes(auto&& each) { each("fn", fn, "compute", compute); }
  bool operator==(const Elementwise&) const = default;
};

// A draw for each element of the i64 operand, its counter: 64 random bits as an i64, or an f32 in [0, 1).
// With mix() SplitMix64's finaliser and g = 0x9e3779b97f4a7c15, the bits are mix(start + step * (counter +
// 1)), where start = mix(seed) and step = mix(start + g * (stream + 1)) | 1. Each seed and stream has a step
// of its own, so no sequence is a shifted copy of another.
//
// Sixteen floats share the bits of counter >> 4. In 32 bits, each takes w = low + (counter & 15) * (high |
// 1), w = (w ^ w >> 16) * 0x7feb352d and w = (w ^ w >> 15) * 0x846ca68b, and is w's top 24 bits over 2^24.
constexpr int kSharedDrawBits = 4;
struct Random {
  static constexpr OpInfo kInfo{"random", OpKind::Pointwise};
  int64_t stream;
  void attributes(auto&& each) { each("stream", stream); }
  bool operator==(const Random&) const = default;
};

// The integer operand as an i64 in [0, size). If `wraps`, a negative one first has `size` added. Anything
// else fails the step with a message, and counts as 0 until then. With size 1 it checks that a flag is
// clear, which is how a lowering refuses a value that is no index.
struct CheckIndex {
  static constexpr OpInfo kInfo{"check_index", OpKind::Pointwise};
  int64_t size;
  bool wraps;
  // What the message says in place of the index and the size, if anything.
  std::string cause;
  // On a GPU the result is 0, and nothing fails.
  bool cpu_only = false;
  void attributes(auto&& each) { each("size", size, "wraps", wraps, "cause", cause, "cpu_only", cpu_only); }
  bool operator==(const CheckIndex&) const = default;
};

struct Concat {
  static constexpr OpInfo kInfo{"concat", OpKind::Pointwise, MovesElements | ActsAlongDim, Access::Whole};
  int dim;
  void attributes(auto&& each) { each("dim", dim); }
  bool operator==(const Concat&) const = default;
};

// (base, part): base, with part in the place of Slice{dim, start, step}. The step is positive.
struct Insert {
  static constexpr OpInfo kInfo{"insert", OpKind::Pointwise, MovesElements | ChangesBase | ActsAlongDim,
                                Access::Aligned, Access::Whole};
  int dim;
  int64_t start, step;
  void attributes(auto&& each) { each("dim", dim, "start", start, "step", step); }
  bool operator==(const Insert&) const = default;
};

// result[.., (i + shift) % size, ..] = operand[.., i, ..] along `dim`, with the shift in (0, size).
struct Rotate {
  static constexpr OpInfo kInfo{"rotate", OpKind::Pointwise, MovesElements | ActsAlongDim, Access::Whole};
  int dim;
  int64_t shift;
  void attributes(auto&& each) { each("dim", dim, "shift", shift); }
  bool operator==(const Rotate&) const = default;
};

constexpr int kIndexed = -1;

// (source, indices...): result[i] = source[j], where j[d] is i[from[d]], or, if from[d] is kIndexed, the next
// index operand at i. Indices are i64, in range, of the result's rank, and broadcast to its shape.
// An embedding of a [V, C] table by [N, 1] indices into [N, C] has from = {kIndexed, 1}.
struct Gather {
  static constexpr OpInfo kInfo{"gather", OpKind::Pointwise, MovesElements, Access::Anywhere,
                                Access::Aligned};
  std::vector<int> from;
  void attributes(auto&& each) { each("from", from); }
  bool operator==(const Gather&) const = default;
};

// (sorted [N, L], queries [N, Q]), all i64: how many elements of its row of `sorted` are less than each
// query. Made by legalisation only.
struct Search {
  static constexpr OpInfo kInfo{"search", OpKind::Pointwise, 0, Access::Anywhere, Access::Aligned};
  bool operator==(const Search&) const = default;
};

// (base, updates, indices...): base, with updates[i] combined into element j in row-major order of i, and j
// as for Gather. Each combination rounds to the base's type, so sum 16-bit floats in f32.
// Legalisation may add a last, bool operand. Only where it holds is an update made, and no two such updates
// meet, so all are made at once.
struct Scatter {
  static constexpr OpInfo kInfo{"scatter", OpKind::Looped, ChangesBase, Access::Whole};
  Combine combine;
  std::vector<int> from;
  bool is_masked(size_t operands) const {
    return std::cmp_greater(operands, 2 + std::ranges::count(from, kIndexed));
  }
  void attributes(auto&& each) { each("combine", combine, "from", from); }
  bool operator==(const Scatter&) const = default;
};

// `dims` ascend, and stay in the result with size 1. The operand converts to the arithmetic type of the
// result, in which the work is done; ArgMin and ArgMax take one dimension and compare the operand as it is.
// MaxSumExp takes and gives f32 or f64.
struct Reduce {
  static constexpr OpInfo kInfo{"reduce", OpKind::Looped};
  Combine combine;
  std::vector<int> dims;
  void attributes(auto&& each) { each("combine", combine, "dims", dims); }
  bool operator==(const Reduce&) const = default;
};

// [K, N] to [partials(K), N]: each partial result combines `block` rows that lie `stride` apart, and `stride`
// neighbouring results share a run of rows. Types are as for Reduce. Made by legalisation only.
struct ColumnReduce {
  static constexpr OpInfo kInfo{"column_reduce", OpKind::Looped};
  Combine combine;
  int64_t block;
  int64_t stride = 1;

  int64_t partials(int64_t rows) const {
    return rows / (block * stride) * stride + std::min(stride, rows % (block * stride));
  }
  void attributes(auto&& each) { each("combine", combine, "block", block, "stride", stride); }
  bool operator==(const ColumnReduce&) const = default;
};

// The inclusive running Sum, Product, Min or Max along `dim`. Types are as for Reduce. Legalisation may add
// a bool operand of the same shape: the scan starts afresh where that is true.
struct Scan {
  static constexpr OpInfo kInfo{"scan", OpKind::Looped, ActsAlongDim};
  Combine combine;
  int dim;
  void attributes(auto&& each) { each("combine", combine, "dim", dim); }
  bool operator==(const Scan&) const = default;
};

struct AttentionOptions {
  double scale = 1;
  // Query i sees keys 0 to i.
  bool causal = false;
  // A weight is kept, and divided by 1 - dropout, where Random{stream} of its row-major position in
  // [B, H, L, S] is at least `dropout`.
  double dropout = 0;
  int64_t stream = 0;
  void attributes(auto&& each) {
    each("scale", scale, "causal", causal, "dropout", dropout, "stream", stream);
  }
  bool operator==(const AttentionOptions&) const = default;
};

// (q [B, H, L, E], k [B, G, S, E], v [B, G, S, F], optional additive float mask [B, H, L, S]) to
// (output [B, H, L, F], log-sum-exp [B, H, L] in the arithmetic type). G divides H, and head h uses group
// h / (H / G). A fully masked row has output 0 and log-sum-exp 0.
struct Attention {
  static constexpr OpInfo kInfo{"attention", OpKind::Call};
  AttentionOptions options;
  void attributes(auto&& each) { options.attributes(each); }
  bool operator==(const Attention&) const = default;
};

// (output's gradient, q, k, v, output, log-sum-exp, optional mask) to the gradients of q, k and v, and, if
// the node has a fourth result, of the mask.
struct AttentionBackward {
  static constexpr OpInfo kInfo{"attention_backward", OpKind::Call};
  AttentionOptions options;
  void attributes(auto&& each) { options.attributes(each); }
  bool operator==(const AttentionBackward&) const = default;
};

constexpr int kWhole = -1;

// Runs `body` on each `chunk` of `extent`, and `tail` on what is left over, if anything is. The body's inputs
// are the node's operands, each cut along operand_dims[i] or passed kWhole. Its outputs are joined along
// result_dims[i], or, for kWhole, summed in order (these are f32 or f64). Loops may nest.
struct Loop {
  static constexpr OpInfo kInfo{"loop", OpKind::Call};
  std::shared_ptr<const Graph> body, tail;
  int64_t extent, chunk;
  std::vector<int> operand_dims, result_dims;
  void attributes(auto&& each) {
    each("extent", extent, "chunk", chunk, "operand_dims", operand_dims, "result_dims", result_dims, "body",
         body, "tail", tail);
  }
  bool operator==(const Loop&) const = default;
};

// Work that another library does. library_calls.h says what each routine takes.
struct LibraryCall {
  static constexpr OpInfo kInfo{"library_call", OpKind::Call};
  Routine routine;
  // The rest are for an external call: the framework's name for the op, and how it lays out each result.
  std::string name;
  std::vector<Strides> result_strides;
  // A collective or an effect: never dropped, merged, recomputed, reordered or moved to the other pass.
  bool pinned = false;
  // The framework runs it piece by piece, as attention by groups of heads, into results that the step
  // allocates. It is done with a piece of each operand before it writes that piece of a result of that type.
  bool in_pieces = false;
  void attributes(auto&& each) {
    each("routine", routine, "name", name, "result_strides", result_strides, "pinned", pinned, "in_pieces",
         in_pieces);
  }
  bool operator==(const LibraryCall&) const = default;
};

}  // namespace op

using Op =
    std::variant<op::Splat, op::Iota, op::Constant, op::Alias, op::Reshape, op::Permute, op::Broadcast,
                 op::Slice, op::Restride, op::Elementwise, op::Random, op::CheckIndex, op::Concat, op::Insert,
                 op::Rotate, op::Gather, op::Search, op::Scatter, op::Reduce, op::ColumnReduce, op::Scan,
                 op::Attention, op::AttentionBackward, op::Loop, op::LibraryCall>;

const OpInfo& info_of(const Op& op);

// "reshape"; for an elementwise op its function, and for a library call its routine or its own name.
std::string_view name_of(const Op& op);

// Calls `visit(name, attribute)` for each of the op's attributes. These are const if the op is.
template <typename AnyOp>
void for_each_attribute(AnyOp& any, auto&& visit) {
  const auto pairs = [&](auto& self, std::string_view name, auto& value, auto&&... rest) -> void {
    if constexpr (std::is_const_v<AnyOp>) {
      visit(name, std::as_const(value));
    } else {
      visit(name, value);
    }
    if constexpr (sizeof...(rest) > 0) self(self, rest...);
  };
  const auto each = [&](auto&&... all) { pairs(pairs, all...); };
  const auto of_op = [&](auto& op) {
    if constexpr (requires { op.attributes(each); }) op.attributes(each);
  };
  std::visit(of_op, const_cast<Op&>(any));
}

// Builds a visitor for std::visit from lambdas.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace cutline
