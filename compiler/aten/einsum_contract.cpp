#include <algorithm>
#include <utility>

#include "compiler/aten/dims.h"
#include "compiler/aten/einsum.h"
#include "compiler/aten/promotion.h"
#include "runtime/error.h"

namespace cutline::aten {
namespace {

using Indices = std::vector<int>;

// A tensor with one dimension for each of `indices`, none of size 1.
struct Factor {
  ValueId value;
  Indices indices;
};

IndexSet set_of(const Indices& indices) {
  IndexSet set;
  for (const int index : indices) set.set(index);
  return set;
}

Indices among(Indices indices, const IndexSet& set) {
  std::erase_if(indices, [&](int index) { return !set[index]; });
  return indices;
}

Indices chained(std::initializer_list<Indices> parts) {
  Indices all;
  for (const Indices& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A library call pays off only if each matrix in the batch is worth a tile of its own. Up to 8 x 8 x 8
// multiply-adds, or with a side of 1, a fused loop that reads each operand once is quicker.
bool suits_matmul(int64_t rows, int64_t depth, int64_t columns) {
  constexpr double kMostTinyWork = 512;
  const double work = static_cast<double>(rows) * static_cast<double>(depth) * static_cast<double>(columns);
  return std::min({rows, depth, columns}) > 1 && work > kMostTinyWork;
}

class Contractor {
 public:
  Contractor(Builder& builder, const Contraction& contraction, DType dtype)
      : builder_(builder), contraction_(contraction), dtype_(dtype) {}

  ValueId run(std::span<const ValueId> operands) {
    if (std::ranges::count(contraction_.sizes, 0) > 0)
      return zeros(builder_, {dtype_, shape_of(contraction_.result)});
    std::vector<ValueId> compact(operands.begin(), operands.end());
    for (size_t i = 0; i < compact.size(); ++i) {
      compact[i] = unexpanded(compact, i);
      factors_.push_back(distinct(builder_.convert(compact[i], dtype_), contraction_.operands[i]));
    }
    std::vector<IndexSet> sets;
    for (size_t i = 0; i < factors_.size(); ++i) {
      const Factor alone = take(i);
      factors_[i] = summed(alone, still_needed());
      sets.push_back(set_of(factors_[i].indices));
    }
    for (const auto& [left, right] :
         order_contraction(sets, set_of(contraction_.result), contraction_.sizes)) {
      const Factor a = take(left), b = take(right);
      factors_.push_back(joined(a, b, still_needed()));
    }
    return arranged(factors_.back(), contraction_.result, shape_of(contraction_.result));
  }

 private:
  Shape shape_of(const Indices& indices) const {
    Shape shape;
    for (const int index : indices) shape.push_back(contraction_.sizes[index]);
    return shape;
  }

  int64_t count_of(const Indices& indices) const { return element_count(shape_of(indices)); }

  Factor take(size_t position) { return std::exchange(factors_[position], {kNone, {}}); }

  IndexSet still_needed() const {
    IndexSet needed = set_of(contraction_.result);
    for (const Factor& factor : factors_) needed |= set_of(factor.indices);
    return needed;
  }

  bool has_in_full(ValueId value, size_t operand, int index) const {
    const Indices& indices = contraction_.operands[operand];
    const auto found = std::ranges::find(indices, index);
    return found != indices.end() && builder_.shape(value)[found - indices.begin()] > 1;
  }

  // Undoes an expand along each index that another operand gives its length, so that the order is chosen by
  // the sizes that are really there.
  ValueId unexpanded(std::span<const ValueId> operands, size_t operand) {
    const Node* expand = builder_.graph().producer(operands[operand]);
    if (!expand || !expand->as<op::Broadcast>() || expand->recompute != Recompute::Free)
      return operands[operand];
    const ValueId source = expand->operands[0];
    const Indices& indices = contraction_.operands[operand];
    Shape shape = builder_.shape(operands[operand]), own = builder_.shape(source);
    own.insert(own.begin(), shape.size() - own.size(), 1);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (size_t other = 0; other < operands.size(); ++other) {
        if (other != operand && has_in_full(operands[other], other, indices[dim])) shape[dim] = own[dim];
      }
    }
    return builder_.broadcast(source, std::move(shape));
  }

  // Drops dimensions of size 1, so that a broadcast operand simply lacks the index, and takes diagonals.
  Factor distinct(ValueId value, const Indices& indices) {
    const Shape shape = builder_.shape(value);
    const Strides steps = row_major_strides(shape);
    Indices kept;
    Strides strides;
    bool repeats = false;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (shape[dim] == 1) continue;
      const auto earlier = std::ranges::find(kept, indices[dim]);
      if (earlier == kept.end()) {
        kept.push_back(indices[dim]);
        strides.push_back(steps[dim]);
      } else {
        strides[earlier - kept.begin()] += steps[dim];
        repeats = true;
      }
    }
    return {repeats ? builder_.restride(value, shape_of(kept), strides, 0)
                    : builder_.reshape(value, shape_of(kept)),
            kept};
  }

  // The factor's dimensions in the order of `order`, and then with `shape`.
  ValueId arranged(const Factor& factor, const Indices& order, Shape shape) {
    std::vector<int> dims;
    for (const int index : among(order, set_of(factor.indices)))
      dims.push_back(static_cast<int>(std::ranges::find(factor.indices, index) - factor.indices.begin()));
    return builder_.reshape(builder_.permute(factor.value, std::move(dims)), std::move(shape));
  }

  Factor summed(const Factor& factor, const IndexSet& needed) {
    std::vector<int> dims;
    for (int dim = 0; dim < factor.indices.size(); ++dim) {
      if (!needed[factor.indices[dim]]) dims.push_back(dim);
    }
    if (dims.empty()) return {builder_.convert(factor.value, dtype_), factor.indices};
    const Indices kept = among(factor.indices, needed);
    const ValueId total =
        builder_.reduce(dtype_ == DType::Bool ? Combine::Max : Combine::Sum, factor.value, dims, dtype_);
    return {builder_.reshape(total, shape_of(kept)), kept};
  }

  // One loop nest, in the larger operand's order, so that operand is read as it lies.
  Factor multiplied(const Factor& large, const Factor& small, const IndexSet& needed) {
    const Indices order = chained({among(small.indices, ~set_of(large.indices)), large.indices});
    const auto spread = [&](const Factor& factor) {
      const IndexSet own = set_of(factor.indices);
      Shape shape;
      for (const int index : order) shape.push_back(own[index] ? contraction_.sizes[index] : 1);
      return arranged(factor, order, std::move(shape));
    };
    const bool sums = (set_of(order) & ~needed).any();
    const ValueId products =
        builder_.map(dtype_ == DType::Bool ? Fn::And : Fn::Mul, {spread(large), spread(small)},
                     sums ? arithmetic_type(dtype_) : dtype_);
    return summed({products, order}, needed);
  }

  // Whether the result wants `first` before `second`.
  bool precedes(int first, int second) const {
    return std::ranges::find(contraction_.result, first) <= std::ranges::find(contraction_.result, second);
  }

  Factor joined(const Factor& a, const Factor& b, const IndexSet& needed) {
    const IndexSet shared = set_of(a.indices) & set_of(b.indices);
    const bool a_is_larger = count_of(a.indices) >= count_of(b.indices);
    const Factor &large = a_is_larger ? a : b, &small = a_is_larger ? b : a;
    const Indices batch = among(large.indices, shared & needed),
                  depth = among(large.indices, shared & ~needed);
    const Indices rows = among(a.indices, ~shared), columns = among(b.indices, ~shared);
    if (!is_float(dtype_) || !suits_matmul(count_of(rows), count_of(depth), count_of(columns)))
      return multiplied(large, small, needed);
    if (!precedes(rows.front(), columns.front())) return joined(b, a, needed);

    const auto matrices = [&](const Factor& factor, const Indices& down, const Indices& across) {
      Shape shape = shape_of(batch);
      shape.insert(shape.end(), {count_of(down), count_of(across)});
      return arranged(factor, chained({batch, down, across}), std::move(shape));
    };
    const ValueId left = matrices(a, rows, depth), right = matrices(b, depth, columns);
    const Indices indices = chained({batch, rows, columns});
    return {builder_.reshape(builder_.matmul(left, right), shape_of(indices)), indices};
  }

  Builder& builder_;
  const Contraction& contraction_;
  DType dtype_;
  // The operands and then each step's result. One that has been used has no indices.
  std::vector<Factor> factors_;
};

}  // namespace

ValueId contract(Builder& builder, const Contraction& contraction, std::span<const ValueId> operands) {
  DType dtype = builder.dtype(operands[0]);
  for (const ValueId operand : operands) dtype = promote(dtype, builder.dtype(operand));
  return Contractor(builder, contraction, dtype).run(operands);
}

}  // namespace cutline::aten
