#include "compiler/aten/einsum.h"
#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

void require_ranks(const Site& site, ValueId a, int rank_a, ValueId b, int rank_b) {
  if (site.rank(a) == rank_a && site.rank(b) == rank_b) return;
  throw UserError("it needs tensors of rank {} and {}, not {} and {}", rank_a, rank_b,
                  to_string(site.type(a)), to_string(site.type(b)));
}

[[noreturn]] void refuse(const TensorType& a, const TensorType& b) {
  throw UserError("{} and {} cannot be multiplied as matrices", to_string(a), to_string(b));
}

// Of ranks 2 or more. The libraries have no integer matmul, so that is a product and a sum.
ValueId matrix_product(Site& site, ValueId a, ValueId b, ValueId bias, DType dtype) {
  if (is_float(site.dtype(a))) return site.matmul(a, b, bias, dtype);
  if (dtype == DType::Bool) throw UserError("the op is not defined on bool tensors");
  const ValueId left = unsqueeze(site, a, site.rank(a)), right = unsqueeze(site, b, site.rank(b) - 2);
  const ValueId products = site.map(Fn::Mul, {left, right}, dtype);
  const int depth = site.rank(products) - 2;
  const ValueId sums = site.reduce(Combine::Sum, products, {depth});
  const ValueId result = site.reshape(sums, without_dims(site.shape(sums), std::span(&depth, 1)));
  return bias == kNone ? result : site.map(Fn::Add, {result, bias}, dtype);
}

// torch.matmul, plus a bias with one element for each column.
ValueId product(Site& site, ValueId a, ValueId b, ValueId bias, DType dtype) {
  const TensorType left = site.type(a), right = site.type(b);
  require_same_dtype(left, right);
  if (left.rank() == 0 || right.rank() == 0 ||
      left.shape.back() != right.shape[std::max(right.rank() - 2, 0)])
    refuse(left, right);
  if (left.rank() == 1 && right.rank() == 1 && bias == kNone) {
    const ValueId products = site.map(Fn::Mul, {a, b}, arithmetic_type(dtype));
    return site.reshape(site.reduce(Combine::Sum, products, {0}, dtype), {});
  }
  if (right.rank() <= 2) {
    // A batch against one matrix is one tall matmul.
    Shape shape(left.shape.begin(), left.shape.end() - 1);
    const ValueId rows = site.reshape(a, {element_count(shape), left.shape.back()});
    if (right.rank() == 2) shape.push_back(right.shape[1]);
    const ValueId columns = right.rank() == 2 ? b : unsqueeze(site, b, 1);
    return site.reshape(matrix_product(site, rows, columns, bias, dtype), shape);
  }
  const ValueId result = matrix_product(site, with_rank(site, a, 2), b, bias, dtype);
  const int row_dim = site.rank(result) - 2;
  return left.rank() > 1 ? result
                         : site.reshape(result, without_dims(site.shape(result), std::span(&row_dim, 1)));
}

// beta * addend + alpha * (a @ b), rounded once. A beta of 0 hides even a NaN in the addend.
ValueId product_plus(Site& site, ValueId a, ValueId b, ValueId addend, double beta, double alpha) {
  const DType dtype = site.dtype_or(site.dtype(a), "out_dtype");
  if (beta == 0) addend = kNone;
  if (alpha == 1 && addend == kNone) return product(site, a, b, kNone, dtype);
  if (addend != kNone && site.dtype(addend) != dtype) require_same_dtype(site.type(addend), site.type(a));
  if (alpha == 1 && beta == 1 && site.rank(b) >= 2) {
    const TensorType type = site.type(addend);
    const int64_t columns = site.shape(b).back();
    if (type.rank() > 0 && type.rank() <= site.rank(a) && type.shape.back() == columns &&
        type.elements() == columns)
      return product(site, a, b, site.reshape(addend, {columns}), dtype);
  }
  Term result = scaled(site.term(product(site, a, b, kNone, arithmetic_type(dtype))), alpha);
  if (addend == kNone) return result.finish(dtype);
  const Term part = result.with(site.broadcast(addend, site.shape(result.value())));
  return (result + scaled(part, beta)).finish(dtype);
}

void require_same_batch(const Site& site, ValueId a, ValueId b) {
  if (site.rank(a) == 3 && site.shape(a)[0] != site.shape(b)[0]) refuse(site.type(a), site.type(b));
}

// The last two tensors of the call.
std::pair<ValueId, ValueId> factors_of(const Site& site, int rank_a, int rank_b) {
  const int first = site.has("beta") ? 1 : 0;
  const ValueId a = site.tensor_at(first), b = site.tensor_at(first + 1);
  require_ranks(site, a, rank_a, b, rank_b);
  require_same_batch(site, a, b);
  return {a, b};
}

ValueId scaled_product(Site& site, ValueId a, ValueId b) {
  if (!site.has("beta")) return product_plus(site, a, b, kNone, 0, 1);
  return product_plus(site, a, b, site.self(), site.number("beta"), site.number("alpha"));
}

template <int RankA, int RankB>
Results of_ranks(Site& site) {
  const auto [a, b] = factors_of(site, RankA, RankB);
  return {scaled_product(site, a, b)};
}

Results integer_mm(Site& site) {
  const auto [a, b] = factors_of(site, 2, 2);
  return {product(site, a, b, kNone, DType::I32)};
}

// The sum over the batch is part of one deep matmul.
Results addbmm(Site& site) {
  const auto [a, b] = factors_of(site, 3, 3);
  const Shape left = site.shape(a), right = site.shape(b);
  if (left[2] != right[1]) refuse(site.type(a), site.type(b));
  const ValueId wide = site.reshape(site.permute(a, {1, 0, 2}), {left[1], left[0] * left[2]});
  return {scaled_product(site, wide, site.reshape(b, {right[0] * right[1], right[2]}))};
}

Results matmul(Site& site) { return {scaled_product(site, site.self(), site.tensor("other"))}; }

Results linear(Site& site) {
  const ValueId weight = site.tensor("weight");
  const TensorType x = site.type(site.self()), w = site.type(weight);
  if (x.rank() == 0 || w.rank() == 0 || w.rank() > 2 || x.shape.back() != w.shape.back())
    throw UserError("the input {} does not fit the weight {}, which is [out, in]", to_string(x),
                    to_string(w));
  const ValueId columns = w.rank() == 2 ? site.transpose(weight) : weight;
  return {product_plus(site, site.self(), columns, site.tensor("bias"), 1, 1)};
}

Results outer(Site& site) {
  const auto [a, b] = factors_of(site, 1, 1);
  const DType dtype = promote(site.dtype(a), site.dtype(b));
  return {site.map(dtype == DType::Bool ? Fn::And : Fn::Mul, {unsqueeze(site, a, 1), b}, dtype)};
}

Results einsum(Site& site) {
  std::vector<ValueId> operands = site.tensors("tensors");
  if (operands.empty() || std::ranges::count(operands, kNone) > 0)
    throw UserError("'tensors' must hold one tensor or more, and no null");
  std::vector<Shape> shapes;
  shapes.reserve(operands.size());
  for (const ValueId operand : operands) shapes.push_back(site.shape(operand));
  // Whether ATen widens integers depends on the steps that it happens to take, so the file decides.
  if (site.declared(0).dtype == DType::I64 && !is_float(site.dtype(operands[0])))
    operands[0] = site.convert(operands[0], DType::I64);
  return {contract(site, parse_einsum(site.text("equation"), shapes), operands)};
}

Results bilinear(Site& site) {
  const std::vector<ValueId> operands{site.self(), site.tensor("weight"), site.tensor("input2")};
  const std::vector<Shape> shapes{site.shape(operands[0]), site.shape(operands[1]), site.shape(operands[2])};
  const ValueId result = contract(site, parse_einsum("...i,oij,...j->...o", shapes), operands);
  if (!site.has("bias")) return {result};
  require_shape(site, site.tensor("bias"), {shapes[1][0]}, "bias");
  return {site.map(Fn::Add, {result, site.tensor("bias")}, site.dtype(result))};
}

Results tensordot(Site& site) {
  const std::vector<ValueId> operands{site.self(), site.tensor("other")};
  const Shape left = site.shape(operands[0]), right = site.shape(operands[1]);
  const std::vector<int> left_dims = wrap_dims(site.wholes("dims_self"), site.rank(operands[0]));
  const std::vector<int> right_dims = wrap_dims(site.wholes("dims_other"), site.rank(operands[1]));
  if (left_dims.size() != right_dims.size()) throw UserError("the two lists of dimensions differ in length");
  Contraction contraction{.operands = {dim_range(0, site.rank(operands[0])), {}}, .sizes = left};
  for (int dim = 0; dim < left.size(); ++dim) {
    if (std::ranges::count(left_dims, dim) == 0) contraction.result.push_back(dim);
  }
  for (int dim = 0; dim < right.size(); ++dim) {
    const auto paired = std::ranges::find(right_dims, dim);
    const int index = paired == right_dims.end() ? static_cast<int>(contraction.sizes.size())
                                                 : left_dims[paired - right_dims.begin()];
    contraction.operands[1].push_back(index);
    if (paired == right_dims.end()) {
      contraction.sizes.push_back(right[dim]);
      contraction.result.push_back(index);
    }
    contraction.sizes[index] = broadcast_shapes({contraction.sizes[index]}, {right[dim]})[0];
  }
  return {contract(site, contraction, operands)};
}

constexpr OpRow kRows[] = {
    {"mm mm.dtype", "tensor self, tensor mat2, dtype? out_dtype", of_ranks<2, 2>},
    {"bmm bmm.dtype", "tensor self, tensor mat2, dtype? out_dtype", of_ranks<3, 3>},
    {"mv", "tensor self, tensor vec", of_ranks<2, 1>},
    {"dot", "tensor self, tensor tensor", of_ranks<1, 1>},
    {"vdot", "tensor self, tensor other", of_ranks<1, 1>},
    {"addmm addmm.dtype",
     "tensor self, tensor mat1, tensor mat2, dtype? out_dtype, *, number beta=1, number alpha=1",
     of_ranks<2, 2>},
    {"baddbmm baddbmm.dtype",
     "tensor self, tensor batch1, tensor batch2, dtype? out_dtype, *, number beta=1, number alpha=1",
     of_ranks<3, 3>},
    {"addbmm", "tensor self, tensor batch1, tensor batch2, *, number beta=1, number alpha=1", addbmm},
    {"addmv", "tensor self, tensor mat, tensor vec, *, number beta=1, number alpha=1", of_ranks<2, 1>},
    {"_int_mm", "tensor self, tensor mat2", integer_mm},
    {"matmul", "tensor self, tensor other", matmul},
    {"linear", "tensor input, tensor weight, tensor? bias", linear},
    {"bilinear", "tensor input1, tensor input2, tensor weight, tensor? bias", bilinear},
    {"outer ger", "tensor self, tensor vec2", outer},
    {"tensordot", "tensor self, tensor other, ints dims_self, ints dims_other", tensordot},
    {"einsum", "str equation, tensors tensors, *, ints? path", einsum},
};

}  // namespace

Family matmul_ops() { return {"Matrix products", kRows}; }

}  // namespace cutline::aten
