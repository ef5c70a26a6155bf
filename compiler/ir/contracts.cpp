#include "compiler/ir/contracts.h"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "compiler/ir/library_calls.h"

namespace cutline {
namespace {

using Rule = const char*;
constexpr Rule kHolds = nullptr;
constexpr Rule kCounts = "the number of operands or results is wrong";

bool has_dim(const TensorType& type, int dim) { return dim >= 0 && dim < type.rank(); }

bool has_shape(const TensorType& type, std::initializer_list<int64_t> sizes) {
  return std::ranges::equal(type.shape, sizes);
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

bool equal_but_for(const TensorType& a, const TensorType& b, int dim) {
  if (a.dtype != b.dtype || a.rank() != b.rank() || !has_dim(a, dim)) return false;
  for (int other = 0; other < a.rank(); ++other) {
    if (other != dim && a.shape[other] != b.shape[other]) return false;
  }
  return true;
}

bool lies_within(int64_t start, int64_t step, int64_t size, int64_t whole) {
  if (size == 0) return true;
  const double last = static_cast<double>(start) + static_cast<double>(size - 1) * static_cast<double>(step);
  return start >= 0 && start < whole && last >= 0 && last < static_cast<double>(whole);
}

bool is_defined_on(FnDomain domain, DType dtype) {
  switch (domain) {
    case FnDomain::Any:
      return true;
    case FnDomain::Number:
      return dtype != DType::Bool;
    case FnDomain::Float:
      return is_float(dtype);
    case FnDomain::Integer:
      return is_integer(dtype);
    case FnDomain::Bits:
      return !is_float(dtype);
  }
  return false;
}

bool is_wide_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }
bool is_arithmetic(Combine combine) { return combine <= Combine::Max; }

class Contracts {
 public:
  Contracts(const Graph& graph, const Node& node)
      : graph_(graph),
        node_(node),
        operands_(std::ssize(node.operands)),
        results_(std::ssize(node.results)) {}

  Rule operator()(const op::Splat&) const { return takes(0) ? kHolds : kCounts; }

  Rule operator()(const op::Iota&) const {
    if (!takes(0)) return kCounts;
    return out().dtype == DType::I64 ? kHolds : "an iota is i64";
  }

  Rule operator()(const op::Constant& constant) const {
    if (!takes(0)) return kCounts;
    return std::ssize(constant.bytes) == out().bytes() ? kHolds : "a constant's bytes must fill its type";
  }

  Rule operator()(const op::Alias&) const {
    return takes(1) && in(0) == out() ? kHolds : "an alias has its operand's type";
  }

  Rule operator()(const op::Reshape&) const {
    return is_view() && in(0).elements() == out().elements() ? kHolds : "a reshape keeps its elements";
  }

  Rule operator()(const op::Permute& permute) const {
    constexpr Rule kRule = "a permute reorders its operand's dimensions";
    const std::vector<int>& order = permute.order;
    if (!is_view() || in(0).rank() != out().rank() || std::ssize(order) != out().rank()) return kRule;
    for (int dim = 0; dim < out().rank(); ++dim) {
      if (!has_dim(in(0), order[dim]) || std::ranges::count(order, order[dim]) != 1 ||
          in(0).shape[order[dim]] != out().shape[dim]) {
        return kRule;
      }
    }
    return kHolds;
  }

  Rule operator()(const op::Broadcast&) const {
    return is_view() && broadcasts_to(in(0).shape, out().shape) ? kHolds : "the operand does not broadcast";
  }

  Rule operator()(const op::Slice& slice) const {
    const bool valid = takes(1) && equal_but_for(in(0), out(), slice.dim) &&
                       lies_within(slice.start, slice.step, out().shape[slice.dim], in(0).shape[slice.dim]);
    return valid ? kHolds : "a slice lies within its operand";
  }

  Rule operator()(const op::Restride& restride) const {
    constexpr Rule kRule = "a restride lies within its operand";
    if (!is_view() || std::ssize(restride.strides) != out().rank()) return kRule;
    if (out().elements() == 0) return kHolds;
    auto first = static_cast<double>(restride.offset), last = first;
    for (int dim = 0; dim < out().rank(); ++dim) {
      const double reach =
          static_cast<double>(out().shape[dim] - 1) * static_cast<double>(restride.strides[dim]);
      (reach < 0 ? first : last) += reach;
    }
    return first >= 0 && last < static_cast<double>(in(0).elements()) ? kHolds : kRule;
  }

  Rule operator()(const op::Elementwise& elementwise) const {
    const FnInfo& info = info_of(elementwise.fn);
    if (!takes(info.arity)) return kCounts;
    if (is_half(elementwise.compute)) return "nothing computes in a 16-bit float";
    if (!is_defined_on(info.domain, elementwise.compute))
      return "the function is not defined on its compute type";
    if (elementwise.fn == Fn::Select && in(0).dtype != DType::Bool) return "a select's condition is bool";
    for (int i = 0; i < operands_; ++i) {
      if (!broadcasts_to(in(i).shape, out().shape)) return "an operand does not broadcast to the result";
    }
    return kHolds;
  }

  Rule operator()(const op::Random&) const {
    const bool valid = takes(1) && in(0).dtype == DType::I64 && in(0).shape == out().shape &&
                       (out().dtype == DType::F32 || out().dtype == DType::I64);
    return valid ? kHolds : "a random draw gives an f32 or an i64 for each i64 counter";
  }

  Rule operator()(const op::CheckIndex& check) const {
    const bool valid = takes(1) && is_integer(in(0).dtype) && out().dtype == DType::I64 &&
                       in(0).shape == out().shape && (check.size > 0 || out().elements() == 0);
    return valid ? kHolds : "an index check turns integers into i64 below a positive size";
  }

  Rule operator()(const op::Concat& concat) const {
    if (operands_ == 0 || results_ != 1) return kCounts;
    int64_t total = 0;
    for (int i = 0; i < operands_; ++i) {
      if (!equal_but_for(in(i), out(), concat.dim)) return "the parts differ outside the joined dimension";
      total += in(i).shape[concat.dim];
    }
    return total == out().shape[concat.dim] ? kHolds : "the parts do not add up to the result";
  }

  Rule operator()(const op::Insert& insert) const {
    const bool valid =
        takes(2) && in(0) == out() && equal_but_for(in(1), out(), insert.dim) && insert.step > 0 &&
        lies_within(insert.start, insert.step, in(1).shape[insert.dim], out().shape[insert.dim]);
    return valid ? kHolds : "the part does not fit into the base";
  }

  Rule operator()(const op::Rotate& rotate) const {
    const bool valid = takes(1) && in(0) == out() && has_dim(out(), rotate.dim) && rotate.shift > 0 &&
                       rotate.shift < out().shape[rotate.dim];
    return valid ? kHolds : "a rotation keeps its type, and shifts by less than the dimension's size";
  }

  Rule operator()(const op::Gather& gather) const {
    if (operands_ < 1 || results_ != 1) return kCounts;
    return check_indexing(gather.from, in(0), out(), 1, operands_);
  }

  Rule operator()(const op::Search&) const {
    const bool valid = takes(2) && in(1) == out() && in(0).dtype == DType::I64 && out().dtype == DType::I64 &&
                       equal_but_for(in(0), out(), 1) && out().rank() == 2 && in(0).shape[1] > 0;
    return valid ? kHolds : "a search takes two matrices of i64 with as many rows";
  }

  Rule operator()(const op::Scatter& scatter) const {
    if (operands_ < 2 || results_ != 1) return kCounts;
    if (in(0) != out()) return "a scatter has its base's type";
    if (!is_arithmetic(scatter.combine) && scatter.combine != Combine::Replace)
      return "no scatter combines so";
    if (!scatter.is_masked(operands_)) return check_indexing(scatter.from, in(0), in(1), 2, operands_);
    const TensorType& mask = in(operands_ - 1);
    if (mask.dtype != DType::Bool || !broadcasts_to(mask.shape, in(1).shape))
      return "a scatter's mask is a bool that broadcasts";
    return check_indexing(scatter.from, in(0), in(1), 2, operands_ - 1);
  }

  Rule operator()(const op::Reduce& reduce) const {
    if (const Rule rule = check_combination(reduce.combine)) return rule;
    const bool position = reduce.combine == Combine::ArgMin || reduce.combine == Combine::ArgMax;
    if (position && (reduce.dims.size() != 1 || out().dtype != DType::I64))
      return "a position is an i64 along one dimension";
    if (in(0).rank() != out().rank()) return "a reduction keeps its rank";
    auto next = reduce.dims.begin();
    for (int dim = 0; dim < out().rank(); ++dim) {
      const bool reduced = next != reduce.dims.end() && *next == dim;
      if (out().shape[dim] != (reduced ? 1 : in(0).shape[dim])) return "the reduced shape is wrong";
      next += reduced;
    }
    return next == reduce.dims.end() ? kHolds : "the reduced dimensions must exist and ascend";
  }

  Rule operator()(const op::ColumnReduce& reduce) const {
    if (const Rule rule = check_combination(reduce.combine)) return rule;
    const bool valid = in(0).rank() == 2 && reduce.block > 0 && reduce.stride > 0 &&
                       has_shape(out(), {reduce.partials(in(0).shape[0]), in(0).shape[1]});
    return valid ? kHolds : "a column reduction gives one row for each block of a matrix";
  }

  Rule operator()(const op::Scan& scan) const {
    const bool has_operands = takes(1) || (takes(2) && in(1) == TensorType{DType::Bool, out().shape});
    const bool valid =
        has_operands && is_arithmetic(scan.combine) && has_dim(out(), scan.dim) && in(0).shape == out().shape;
    return valid ? kHolds : "a scan is a sum, product, min or max in its operand's shape";
  }

  Rule operator()(const op::Attention& attention) const {
    if (operands_ < 3 || operands_ > 4 || results_ != 2) return kCounts;
    return check_attention(attention.options, 0, out(0), out(1), operands_ == 4 ? &in(3) : nullptr);
  }

  Rule operator()(const op::AttentionBackward& backward) const {
    if (operands_ < 6 || operands_ > 7 || results_ < 3 || results_ > operands_ - 3) return kCounts;
    const bool alike = in(0) == in(4) && out(0) == in(1) && out(1) == in(2) && out(2) == in(3) &&
                       (results_ == 3 || (out(3).shape == in(6).shape && is_float(out(3).dtype)));
    if (!alike) return "each gradient has its value's type";
    return check_attention(backward.options, 1, in(4), in(5), operands_ == 7 ? &in(6) : nullptr);
  }

  Rule operator()(const op::Loop& loop) const {
    if (std::ssize(loop.operand_dims) != operands_ || std::ssize(loop.result_dims) != results_)
      return kCounts;
    if (!loop.body || loop.chunk <= 0 || loop.extent < 0) return "a loop needs a body and a positive chunk";
    const int64_t rest = loop.extent % loop.chunk;
    if ((rest != 0) != (loop.tail != nullptr))
      return "a loop has a tail only if, and whenever, work is left over";
    if (const Rule rule = check_body(loop, *loop.body, loop.chunk)) return rule;
    return loop.tail ? check_body(loop, *loop.tail, rest) : kHolds;
  }

  Rule operator()(const op::LibraryCall& call) const {
    return info_of(call.routine).broken_contract(graph_, node_);
  }

 private:
  const TensorType& in(int index) const { return graph_.type(node_.operands[index]); }
  const TensorType& out(int index = 0) const { return graph_.type(node_.results[index]); }
  bool takes(int operands) const { return operands_ == operands && results_ == 1; }
  bool is_view() const { return takes(1) && in(0).dtype == out().dtype; }

  // `walked` is the tensor whose every element names one of `table`.
  Rule check_indexing(const std::vector<int>& from, const TensorType& table, const TensorType& walked,
                      int first_index, int end) const {
    if (table.dtype != walked.dtype) return "indexing keeps the element type";
    if (std::ssize(from) != table.rank()) return "each dimension needs to say where its position comes from";
    if (std::ranges::count(from, op::kIndexed) != end - first_index) return kCounts;
    const bool empty = walked.elements() == 0;
    for (int dim = 0; dim < table.rank(); ++dim) {
      const bool indexed = from[dim] == op::kIndexed;
      if (!indexed && !has_dim(walked, from[dim])) return "a position comes from no dimension";
      if (!empty && table.shape[dim] < (indexed ? 1 : walked.shape[from[dim]]))
        return "a position is out of range";
    }
    for (int i = first_index; i < end; ++i) {
      if (in(i).dtype != DType::I64 || in(i).rank() != walked.rank() ||
          !broadcasts_to(in(i).shape, walked.shape))
        return "an index is an i64 of full rank that broadcasts";
    }
    return kHolds;
  }

  Rule check_combination(Combine combine) const {
    if (combine == Combine::Replace) return "no reduction replaces";
    if (combine != Combine::MaxSumExp) return takes(1) ? kHolds : kCounts;
    if (operands_ != 1 || results_ != 2) return kCounts;
    const bool valid = is_wide_float(in(0).dtype) && is_wide_float(out().dtype) && out(0) == out(1);
    return valid ? kHolds : "max_sum_exp takes and gives f32 or f64";
  }

  Rule check_attention(const op::AttentionOptions& options, int first, const TensorType& output,
                       const TensorType& log_sum_exp, const TensorType* mask) const {
    const TensorType &q = in(first), &k = in(first + 1), &v = in(first + 2);
    if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4) return "q, k and v have four dimensions";
    const int64_t batch = q.shape[0], heads = q.shape[1], rows = q.shape[2];
    const int64_t groups = k.shape[1], keys = k.shape[2];
    if (groups == 0 ? heads != 0 : heads % groups != 0) return "the groups must divide the heads";
    if (!has_shape(k, {batch, groups, keys, q.shape[3]}) ||
        !has_shape(v, {batch, groups, keys, v.shape[3]}) ||
        !has_shape(output, {batch, heads, rows, v.shape[3]}) ||
        !has_shape(log_sum_exp, {batch, heads, rows})) {
      return "attention's shapes do not fit";
    }
    if (!is_float(q.dtype) || k.dtype != q.dtype || v.dtype != q.dtype || output.dtype != q.dtype ||
        log_sum_exp.dtype != arithmetic_type(q.dtype)) {
      return "attention's types do not fit";
    }
    if (mask && (!is_float(mask->dtype) || !has_shape(*mask, {batch, heads, rows, keys})))
      return "a mask is a float for each score";
    return options.dropout >= 0 && options.dropout <= 1 ? kHolds : "dropout lies between 0 and 1";
  }

  Rule check_body(const op::Loop& loop, const Graph& body, int64_t chunk) const {
    if (std::ssize(body.inputs) != operands_ || std::ssize(body.outputs) != results_) return kCounts;
    if (!body.gradients.empty() || !body.updates.empty()) return "a body has inputs and outputs only";
    const auto is_piece = [&](ValueId piece, const TensorType& whole, int dim) {
      if (piece < 0 || piece >= std::ssize(body.values)) return false;
      const TensorType& type = body.type(piece);
      if (dim == op::kWhole) return type == whole;
      return equal_but_for(type, whole, dim) && type.shape[dim] == chunk && whole.shape[dim] == loop.extent;
    };
    for (int i = 0; i < operands_; ++i) {
      if (!is_piece(body.inputs[i].value, in(i), loop.operand_dims[i]))
        return "a body's input is no piece of its operand";
    }
    for (int i = 0; i < results_; ++i) {
      if (!is_piece(body.outputs[i].value, out(i), loop.result_dims[i]))
        return "a body's output is no piece of its result";
      if (loop.result_dims[i] == op::kWhole && !is_wide_float(out(i).dtype))
        return "a summed result is f32 or f64";
    }
    return kHolds;
  }

  const Graph& graph_;
  const Node& node_;
  int64_t operands_, results_;
};

}  // namespace

const char* broken_contract(const Graph& graph, const Node& node) {
  return std::visit(Contracts(graph, node), node.op);
}

}  // namespace cutline
