#include "tests/support/balls.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/ir/builder.h"
#include "compiler/ir/interpreter.h"
#include "compiler/ir/reference/ops.h"
#include "passes/rewrite/attention/attention.h"
#include "runtime/error.h"

namespace cutline::testing {
namespace {

using reference::Tensors;
using Balls = std::vector<Ball>;

constexpr double kAnything = std::numeric_limits<double>::infinity();
// The radius of a zero whose sign is in doubt.
constexpr double kEitherZero = std::numeric_limits<double>::denorm_min();
// How far a kernel's exp, sin and the like may be off, in units of roundoff. Good ones are within 4.
constexpr double kFunctionError = 32;

double roundoff(DType dtype) {
  return dtype == DType::F64   ? 0x1p-53
         : dtype == DType::F32 ? 0x1p-24
         : dtype == DType::F16 ? 0x1p-11
                               : 0x1p-8;
}
double smallest_normal(DType dtype) { return dtype == DType::F64 ? 0x1p-1022 : 0x1p-126; }
double near_overflow(DType dtype) { return dtype == DType::F64 ? 0x1p1020 : 0x1p124; }

template <typename Element>
Tensor tabulate(const Shape& shape, Element element) {
  Tensor result({DType::F64, shape});
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) result.set_real(i, element(i));
  return result;
}

const Shape& shape_of(const Ball& ball) { return ball.centre.type().shape; }

bool is_exact(const Ball& ball) {
  for (int64_t i = 0, count = ball.radius.type().elements(); i < count; ++i) {
    if (ball.radius.real(i) != 0) return false;
  }
  return true;
}

Ball unknown(const Tensor& centre) {
  return {centre, reference::splat(kAnything, {DType::F64, centre.type().shape})};
}

// Unknown wherever `doubt` is not zero.
Ball exact_unless(const Tensor& centre, const Tensor& doubt) {
  return {centre,
          tabulate(centre.type().shape, [&](int64_t i) { return doubt.real(i) != 0 ? kAnything : 0; })};
}

// Widens the ball's element to hold `candidate` as the ball's type rounds it.
void include(Ball& ball, int64_t index, double candidate, Tensor& scratch) {
  scratch.set_real(0, candidate);
  const double centre = ball.centre.real(index), rounded = scratch.real(0);
  double radius = centre == 0 && is_float(scratch.type().dtype) ? kEitherZero : 0;
  if (rounded != centre && !(std::isnan(rounded) && std::isnan(centre))) {
    const bool measurable = std::isfinite(rounded - centre) && is_float(scratch.type().dtype);
    radius = measurable ? std::abs(rounded - centre) * (1 + 0x1p-40) : kAnything;
  }
  ball.radius.set_real(index, std::max(radius, ball.radius.real(index)));
}

// The ball around `centre` that holds all within error(i) of `unrounded`, once rounded.
template <typename Error>
Ball around(const Tensor& centre, const Tensor& unrounded, Error error) {
  Ball ball = exact(centre);
  Tensor scratch({centre.type().dtype, {}});
  for (int64_t i = 0, count = centre.type().elements(); i < count; ++i) {
    const double most = error(i);
    if (!std::isfinite(most)) {
      ball.radius.set_real(i, kAnything);
      continue;
    }
    for (const double side : {-1, 1}) include(ball, i, unrounded.real(i) + side * most, scratch);
  }
  return ball;
}

bool is_approximated(Fn fn) {
  return (fn >= Fn::Rsqrt && fn <= Fn::Sigmoid) || fn == Fn::Pow || fn == Fn::Atan2;
}

// Whether the function strays furthest from the centre of a box at one of its corners. Div does if the
// divisor keeps its sign; Sin and Cos have a bounded slope instead.
bool is_bounded_by_corners(Fn fn) {
  return fn != Fn::Tan && fn != Fn::Rem && fn != Fn::Pow && fn != Fn::Atan2 && fn != Fn::Eq && fn != Fn::Ne &&
         fn != Fn::CopySign;
}

// The result in the compute type, with operand k at the upper end of its ball if bit k of `corner` is set.
Tensor at_corner(const op::Elementwise& op, const Balls& in, int corner) {
  Tensors operands;
  for (size_t k = 0; k < in.size(); ++k) {
    const Ball& ball = in[k];
    const double side = corner >> k & 1 ? 1 : -1;
    const auto moved = [&](int64_t i) {
      return ball.radius.real(i) == 0 ? ball.centre.real(i)
                                      : ball.centre.real(i) + side * ball.radius.real(i);
    };
    operands.push_back(is_float(ball.centre.type().dtype) ? tabulate(shape_of(ball), moved) : ball.centre);
  }
  return reference::elementwise(op, operands, {op.compute, shape_of(in[0])});
}

// Whether a function that jumps does so only far from element i's balls, or so that their corners show it.
bool is_clear_of_jumps(const op::Elementwise& op, const Balls& in, double doubt, int64_t i) {
  const auto differs_from = [&](double other) {
    const double x = in[0].centre.real(i), gap = std::abs(x - other);
    return !std::isfinite(gap) || gap > 4 * doubt + 0x1p-20 * std::abs(x) + 0x1p-100;
  };
  if (op.fn == Fn::Eq || op.fn == Fn::Ne) return is_float(op.compute) && differs_from(in[1].centre.real(i));
  if (op.fn != Fn::Convert || is_float(op.compute)) return false;
  return op.compute == DType::Bool ? differs_from(0) : doubt < 0.5;
}

// The largest radius among the operands that matter to element i; infinite if corners do not bound it.
double operand_doubt(const op::Elementwise& op, const Balls& in, DType result, int64_t i) {
  double doubt = 0;
  for (size_t k = 0; k < in.size(); ++k) {
    const bool unchosen = op.fn == Fn::Select && k == (in[0].centre.integer(i) != 0 ? 2 : 1);
    if (!unchosen) doubt = std::max(doubt, in[k].radius.real(i));
  }
  if (op.fn == Fn::CopySign && std::isnan(in[1].centre.real(i))) return kAnything;
  if (op.fn == Fn::Div && in[1].radius.real(i) > 0 && in[1].radius.real(i) >= std::abs(in[1].centre.real(i)))
    return kAnything;
  if (is_clear_of_jumps(op, in, doubt, i)) return doubt;
  // Conversion to an integer wraps, and conversion to bool is a test for equality.
  const bool truncates = !is_float(op.compute) || (!is_float(result) && !is_comparison(op.fn));
  if (truncates && is_approximated(op.fn)) return kAnything;
  return doubt > 0 && (truncates || !is_bounded_by_corners(op.fn)) ? kAnything : doubt;
}

Ball bound_elementwise(const op::Elementwise& op, Balls in, const TensorType& type) {
  Tensors centres;
  for (Ball& ball : in) {
    ball = {reference::broadcast(ball.centre, type.shape), reference::broadcast(ball.radius, type.shape)};
    centres.push_back(ball.centre);
  }
  Ball ball = exact(reference::elementwise(op, centres, type));
  Tensors corners;
  const int count = std::ranges::all_of(in, is_exact) ? 1 : 1 << in.size();
  corners.reserve(count);
  for (int corner = 0; corner < count; ++corner) corners.push_back(at_corner(op, in, corner));

  const bool approximated = is_approximated(op.fn), waves = op.fn == Fn::Sin || op.fn == Fn::Cos;
  const bool picks_a_zero = (op.fn == Fn::Min || op.fn == Fn::Max) && is_float(op.compute);
  const double error = approximated ? kFunctionError * roundoff(op.compute) : 0;
  Tensor scratch({type.dtype, {}});
  for (int64_t i = 0, elements = type.elements(); i < elements; ++i) {
    const double doubt = operand_doubt(op, in, type.dtype, i);
    if (std::isinf(doubt)) ball.radius.set_real(i, kAnything);
    if (std::isinf(doubt) || (doubt == 0 && !approximated && !picks_a_zero)) continue;
    for (const Tensor& corner : corners) {
      const double value = corner.real(i);
      double slack =
          approximated && std::isfinite(value) ? error * std::abs(value) + smallest_normal(op.compute) : 0;
      if (waves) slack += error + 2 * doubt;
      if (op.fn == Fn::NormalCdf && op.compute == DType::F32) slack += 0x1p-20;
      for (const double side : {-1, 1}) include(ball, i, value + side * slack, scratch);
    }
  }
  return ball;
}

Ball converted(const Ball& ball, DType dtype) {
  if (ball.centre.type().dtype == dtype) return ball;
  return bound_elementwise({Fn::Convert, arithmetic_type(dtype)}, {ball}, {dtype, shape_of(ball)});
}

// |x| and |x| + radius. Infinities and NaNs count as 0: they give the same result in any order.
Tensor magnitude(const Ball& ball) {
  return tabulate(shape_of(ball), [&](int64_t i) {
    return std::isfinite(ball.centre.real(i)) ? std::abs(ball.centre.real(i)) : 0;
  });
}
Tensor reach(const Ball& ball) {
  return reference::elementwise({Fn::Add, DType::F64}, {magnitude(ball), ball.radius}, ball.radius.type());
}

// The worst error of `terms` roundings in any order, given the sum of the terms' magnitudes.
double summing_error(double magnitudes, int64_t terms, DType dtype) {
  if (magnitudes >= near_overflow(dtype)) return kAnything;
  return static_cast<double>(2 * terms + 2) * (roundoff(dtype) * magnitudes + smallest_normal(dtype));
}

// A reduction or a scan of up to `terms` elements. fold(combine, tensor) applies it in f64.
template <typename Fold>
Ball bound_fold(Combine combine, const Ball& operand, const Tensor& centre, int64_t terms, Fold fold) {
  const DType dtype = arithmetic_type(centre.type().dtype);
  const bool position = combine == Combine::ArgMin || combine == Combine::ArgMax;
  const Ball in = position ? operand : converted(operand, dtype);
  const Tensor radii = fold(Combine::Sum, in.radius);
  if (!is_float(dtype)) return exact_unless(centre, radii);

  const Tensor unrounded = fold(combine, in.centre);
  if (combine == Combine::Sum) {
    const Tensor total = fold(Combine::Sum, reach(in));
    return around(centre, unrounded,
                  [&](int64_t i) { return radii.real(i) + summing_error(total.real(i), terms, dtype); });
  }
  if (combine == Combine::Product) {
    const Tensor far = reach(in), most = fold(combine, far), least = fold(combine, magnitude(in));
    const Tensor growth =
        fold(combine, tabulate(shape_of(in), [&](int64_t i) { return std::max(far.real(i), 1.0); }));
    return around(centre, unrounded, [&](int64_t i) {
      if (!std::isfinite(unrounded.real(i)) || growth.real(i) >= near_overflow(dtype)) return kAnything;
      const double underflow = static_cast<double>(terms) * smallest_normal(dtype) * growth.real(i);
      return most.real(i) - least.real(i) + summing_error(most.real(i), terms, dtype) + underflow;
    });
  }
  const Tensor widest = fold(Combine::Max, in.radius);
  return around(centre, unrounded, [&](int64_t i) { return std::max(widest.real(i), 0.0); });
}

Balls bound_reduce(const op::Reduce& op, const Ball& in, const Tensors& centres) {
  const TensorType wide{DType::F64, centres[0].type().shape};
  const int64_t terms = in.centre.type().elements() / std::max<int64_t>(wide.elements(), 1);
  const auto fold = [&](Combine combine, const Tensor& tensor) {
    return reference::reduce({combine, op.dims}, tensor, wide)[0];
  };
  if (op.combine != Combine::MaxSumExp) return {bound_fold(op.combine, in, centres[0], terms, fold)};

  // Each rescaling of a running sum costs an exp; a long row needs few.
  const Tensor widest = fold(Combine::Max, in.radius);
  const double error =
      roundoff(centres[1].type().dtype) * (4 * static_cast<double>(terms) + 8 * kFunctionError);
  return {bound_fold(Combine::Max, in, centres[0], terms, fold),
          around(centres[1], centres[1], [&](int64_t i) {
            const double sum = std::isnan(centres[1].real(i)) ? 1 : centres[1].real(i);
            return sum * (std::expm1(2 * std::max(widest.real(i), 0.0)) + error);
          })};
}

Ball bound_matmul(const Balls& in, const Tensor& centre) {
  const DType dtype = centre.type().dtype;
  const bool all_exact = std::ranges::all_of(in, is_exact);
  if (!is_float(dtype)) return all_exact ? exact(centre) : unknown(centre);
  const auto product_of = [&](auto part) {
    Tensors operands;
    for (const Ball& ball : in) operands.push_back(part(ball));
    return reference::matmul(operands, {DType::F64, centre.type().shape});
  };
  const Tensor unrounded = product_of([](const Ball& ball) { return ball.centre; });
  const Tensor most = product_of(reach), least = product_of(magnitude);
  // A library may round the product before it adds the bias.
  const double before_bias = in.size() == 3 ? 2 * roundoff(dtype) : 0;
  return around(centre, unrounded, [&](int64_t i) {
    if (!all_exact && !std::isfinite(unrounded.real(i))) return kAnything;
    return most.real(i) * (1 + before_bias) - least.real(i) +
           summing_error(most.real(i), shape_of(in[0]).back(), arithmetic_type(dtype));
  });
}

Graph graph_of_one(const Op& op, const Tensors& operands, const std::vector<TensorType>& types) {
  Graph graph;
  Builder b(graph);
  std::vector<ValueId> inputs;
  for (const Tensor& operand : operands)
    inputs.push_back(b.input(std::to_string(inputs.size()), operand.type()));
  for (const ValueId result : b.add(op, inputs, types))
    graph.outputs.push_back({std::to_string(graph.outputs.size()), result});
  return graph;
}

Tensors evaluate(const Op& op, const Tensors& operands, const std::vector<TensorType>& types, uint64_t seed) {
  NamedTensors inputs;
  for (size_t i = 0; i < operands.size(); ++i) inputs[std::to_string(i)] = operands[i];
  const NamedTensors named = interpret(graph_of_one(op, operands, types), inputs, {.seed = seed});
  Tensors results;
  for (size_t i = 0; i < types.size(); ++i) results.push_back(named.at(std::to_string(i)));
  return results;
}

// The first `moved` operands give their radii to the result as they give their elements.
// The rest are indices.
Ball bound_movement(const Op& op, const Balls& in, size_t moved, const Tensor& centre) {
  Tensors operands;
  for (size_t i = 0; i < in.size(); ++i) {
    if (i >= moved && !is_exact(in[i])) return unknown(centre);
    operands.push_back(i < moved ? in[i].radius : in[i].centre);
  }
  return {centre, evaluate(op, operands, {{DType::F64, centre.type().shape}}, 0)[0]};
}

Ball bound_scatter(const op::Scatter& op, const Balls& in, const Tensor& centre) {
  if (op.combine == Combine::Replace) return bound_movement(op, in, 2, centre);
  const Tensor doubt = bound_movement(op::Scatter{Combine::Sum, op.from}, in, 2, centre).radius;
  if (!is_float(centre.type().dtype) || op.combine < Combine::Min) return exact_unless(centre, doubt);
  return around(centre, centre, [&](int64_t i) { return doubt.real(i); });
}

Balls bound_loop(const op::Loop& loop, const Balls& in, const std::vector<TensorType>& types, uint64_t seed) {
  Balls results;
  for (const TensorType& type : types) results.push_back(exact(Tensor(type)));
  for (int64_t start = 0; start < loop.extent; start += loop.chunk) {
    const int64_t size = std::min(loop.chunk, loop.extent - start);
    const Graph& body = size == loop.chunk ? *loop.body : *loop.tail;
    Balls pieces = in;
    for (size_t i = 0; i < in.size(); ++i) {
      const op::Slice slice{loop.operand_dims[i], start, 1};
      if (slice.dim != op::kWhole)
        pieces[i] = {reference::sliced(in[i].centre, slice, size),
                     reference::sliced(in[i].radius, slice, size)};
    }
    const Balls values = bound_values(body, pieces, seed);
    for (size_t i = 0; i < results.size(); ++i) {
      const Ball& piece = values[body.outputs[i].value];
      if (const int dim = loop.result_dims[i]; dim != op::kWhole) {
        reference::write_part(results[i].centre, piece.centre, {dim, start, 1});
        reference::write_part(results[i].radius, piece.radius, {dim, start, 1});
      } else {
        results[i] = bound_elementwise({Fn::Add, types[i].dtype}, {results[i], piece}, types[i]);
      }
    }
  }
  return results;
}

// Holds both the direct result and whatever the expansion may give.
Balls bound_attention(const Graph& attention, const Balls& in, const Tensors& centres, uint64_t seed) {
  const Graph expanded = expand_attention(attention, Target::Cuda);
  const Balls values = bound_values(expanded, in, seed);
  Balls results;
  for (size_t i = 0; i < centres.size(); ++i) {
    const Ball& tiled = values[expanded.outputs[i].value];
    results.push_back(around(centres[i], tiled.centre, [&](int64_t at) { return tiled.radius.real(at); }));
  }
  return results;
}

Balls bound_node(const Graph& graph, const Node& node, const Balls& in, uint64_t seed) {
  std::vector<TensorType> types;
  types.reserve(node.results.size());
  for (const ValueId result : node.results) types.push_back(graph.type(result));
  if (const auto* elementwise = node.as<op::Elementwise>())
    return {bound_elementwise(*elementwise, in, types[0])};
  if (const auto* loop = node.as<op::Loop>()) return bound_loop(*loop, in, types, seed);

  Tensors operands;
  for (const Ball& ball : in) operands.push_back(ball.centre);
  const Tensors centres = evaluate(node.op, operands, types, seed);
  const Tensor& centre = centres[0];
  if (node.kind() == OpKind::Generator) return {exact(centre)};
  if (node.as<op::Random>() || node.as<op::CheckIndex>()) return {exact_unless(centre, in[0].radius)};
  if (node.as<op::Gather>()) return {bound_movement(node.op, in, 1, centre)};
  if (node.kind() <= OpKind::Pointwise) return {bound_movement(node.op, in, in.size(), centre)};
  if (const auto* scatter = node.as<op::Scatter>()) return {bound_scatter(*scatter, in, centre)};
  if (const auto* reduce = node.as<op::Reduce>()) return bound_reduce(*reduce, in[0], centres);
  if (const auto* scan = node.as<op::Scan>()) {
    const auto fold = [&](Combine combine, const Tensor& tensor) {
      return reference::scan({combine, scan->dim}, {tensor}, DType::F64);
    };
    return {bound_fold(scan->combine, in[0], centre, types[0].shape[scan->dim], fold)};
  }
  if (node.is_matmul()) return {bound_matmul(in, centre)};
  ensure(node.as<op::Attention>() || node.as<op::AttentionBackward>(),
         "a graph is bounded before it is legalised");
  return bound_attention(graph_of_one(node.op, operands, types), in, centres, seed);
}

}  // namespace

Ball exact(const Tensor& tensor) { return {tensor, Tensor({DType::F64, tensor.type().shape})}; }

std::vector<Ball> bound_values(const Graph& graph, const std::vector<Ball>& inputs, uint64_t seed) {
  Balls balls(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) balls[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    Balls operands;
    for (const ValueId operand : node.operands) operands.push_back(balls[operand]);
    const Balls results = bound_node(graph, node, operands, seed);
    for (size_t i = 0; i < results.size(); ++i) balls[node.results[i]] = results[i];
  }
  return balls;
}

}  // namespace cutline::testing
