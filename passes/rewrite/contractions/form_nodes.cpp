#include <algorithm>
#include <functional>

#include "passes/rewrite/contractions/forms.h"

namespace cutline::contractions {
namespace {

Shape sizes_of(const Indices& indices) {
  Shape sizes;
  for (const Index& index : indices) sizes.push_back(index.size());
  return sizes;
}

ValueId operand_view(Builder& builder, const Contraction& contraction, int side, Runs runs, Shape shape) {
  return build_view(builder, {contraction.bases[side], contraction.offsets[side], std::move(runs)},
                    std::move(shape));
}

// `value` holds one element for each position of `made`. Sums it over the summed indices among those.
ValueId summed(Builder& builder, ValueId value, const Indices& made, DType dtype) {
  std::vector<int> dims;
  for (int dim = 0; dim < std::ssize(made); ++dim) {
    if (made[dim].is_summed()) dims.push_back(dim);
  }
  return dims.empty() ? value
                      : builder.reduce(Combine::Sum, builder.reshape(value, sizes_of(made)), dims, dtype);
}

// Puts the kept indices of `made` in their places, and repeats the value along those that no operand has.
ValueId arranged(Builder& builder, const Contraction& contraction, ValueId value, const Indices& made) {
  const Indices kept = those(made, std::not_fn(&Index::is_summed));
  const Strides strides = row_major_strides(sizes_of(kept));
  Runs runs;
  for (int64_t place = 1; place < contraction.result.elements(); place *= runs.front().size) {
    const auto own = std::ranges::find(kept, place, &Index::place);
    const int64_t stride = own == kept.end() ? 0 : strides[own - kept.begin()];
    const Index& index =
        own == kept.end() ? *std::ranges::find(contraction.indices, place, &Index::place) : *own;
    runs.insert(runs.begin(), {index.size(), stride, stride});
  }
  return build_view(builder, {value, 0, std::move(runs)}, contraction.result.shape);
}

// The type in which the sum is handed on: unrounded, if a bias is still to be added.
DType total_type(const Contraction& contraction, ValueId bias) {
  return bias == kNone ? contraction.result.dtype : arithmetic_type(contraction.result.dtype);
}

ValueId finished(Builder& builder, const Contraction& contraction, ValueId value, const Indices& made,
                 ValueId bias) {
  const ValueId total = summed(builder, value, made, total_type(contraction, bias));
  const ValueId result = arranged(builder, contraction, total, made);
  return bias == kNone ? result : builder.map(Fn::Add, {result, bias}, contraction.result.dtype);
}

}  // namespace

ValueId build(Builder& builder, const Contraction& contraction, const LibraryForm& form, ValueId bias) {
  const auto matrices = [&](int side, const Indices& down, const Indices& across) {
    Shape shape{element_count(sizes_of(down)), element_count(sizes_of(across))};
    if (!form.batch.empty()) shape.insert(shape.begin(), element_count(sizes_of(form.batch)));
    return operand_view(builder, contraction, side, runs_of(joined({form.batch, down, across}), side), shape);
  };
  const ValueId lhs = matrices(form.left, form.rows, form.depth);
  const ValueId rhs = matrices(1 - form.left, form.depth, form.columns);
  const ValueId product = builder.matmul(lhs, rhs, kNone, total_type(contraction, bias));
  const ValueId result =
      finished(builder, contraction, product, joined({form.batch, form.rows, form.columns}), bias);
  return form.copied ? builder.copy(result) : result;
}

ValueId build(Builder& builder, const Contraction& contraction, const FusedForm& form, ValueId bias) {
  const Indices all = form.along_depth ? joined({form.kept, form.summed}) : joined({form.summed, form.kept});
  std::vector<ValueId> factors;
  for (const int side : {0, 1}) {
    Runs runs = runs_of(all, side);
    Shape shape;
    for (size_t dim = 0; dim < runs.size(); ++dim) {
      const bool spelled_out = form.repacked[side] && dim + form.tile >= runs.size();
      // One operand must give the product its length along an index that neither moves with.
      const bool in_neither = side == 0 && !all[dim].is_in(1);
      if (runs[dim].stride == 0 && !spelled_out && !in_neither) runs[dim].size = 1;
      shape.push_back(runs[dim].size);
    }
    const ValueId view = operand_view(builder, contraction, side, std::move(runs), std::move(shape));
    factors.push_back(form.repacked[side] ? builder.copy(view) : view);
  }
  const DType dtype =
      form.summed.empty() ? total_type(contraction, bias) : arithmetic_type(contraction.operand_type);
  return finished(builder, contraction, builder.map(Fn::Mul, std::move(factors), dtype), all, bias);
}

}  // namespace cutline::contractions
