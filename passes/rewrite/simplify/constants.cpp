#include "passes/rewrite/simplify/constants.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compiler/ir/reference/ops.h"

namespace cutline {
namespace {

// Beyond this, a folded copy of a table costs more in the bundle than its arithmetic does in a kernel.
constexpr int64_t kMostFoldedElements = 1024;

// It relies on the order of the table in scalar_fn.h, where a new approximated function must join the run.
bool is_exactly_rounded(Fn fn) {
  const bool approximated = (fn >= Fn::Rsqrt && fn <= Fn::Sigmoid) || fn == Fn::Pow || fn == Fn::Atan2;
  return !approximated;
}

Tensor tensor_of(std::string_view bytes, const TensorType& type) {
  Tensor tensor(type);
  std::memcpy(tensor.data(), bytes.data(), type.bytes());
  return tensor;
}

op::Splat first_element(const Tensor& tensor) {
  return {is_float(tensor.type().dtype) ? Scalar(tensor.real(0)) : Scalar(tensor.integer(0))};
}

// The splat's value if it is -0, 0 or 1, which survive conversion to every type; otherwise NaN.
double small_value(const Graph& graph, ValueId value) {
  const auto* splat = graph.produced_by<op::Splat>(value);
  if (!splat) return NAN;
  const double number = std::visit([](auto x) { return static_cast<double>(x); }, splat->value);
  if (number != 0 && number != 1) return NAN;
  return is_float(graph.type(value).dtype) ? number : std::abs(number);
}

// Whether fn(x, number) is x for every x.
bool is_right_identity(const op::Elementwise& elementwise, double number) {
  const bool has_two_zeros = is_float(elementwise.compute);
  switch (elementwise.fn) {
    case Fn::Mul:
    case Fn::Div:
      return number == 1;
    case Fn::Add:
      return number == 0 && (!has_two_zeros || std::signbit(number));
    case Fn::Sub:
      return number == 0 && (!has_two_zeros || !std::signbit(number));
    case Fn::And:
      return number == 1 && elementwise.compute == DType::Bool;
    case Fn::Or:
    case Fn::Xor:
    case Fn::Shl:
    case Fn::Shr:
      return number == 0;
    default:
      return false;
  }
}

}  // namespace

std::optional<Op> folded(const Graph& graph, const op::Elementwise& elementwise,
                         std::span<const ValueId> operands, const TensorType& type) {
  bool uniform = true;
  for (const ValueId operand : operands) {
    const bool is_splat = graph.produced_by<op::Splat>(operand) != nullptr;
    if ((!is_splat && !graph.produced_by<op::Constant>(operand)) || is_float8(graph.type(operand).dtype))
      return {};
    uniform &= is_splat;
  }
  if (!is_exactly_rounded(elementwise.fn) || is_float8(elementwise.compute) || is_float8(type.dtype))
    return {};
  if (!uniform && type.elements() > kMostFoldedElements) return {};

  reference::Tensors tensors;
  for (const ValueId operand : operands) {
    const auto* splat = graph.produced_by<op::Splat>(operand);
    tensors.push_back(splat
                          ? reference::splat(splat->value, {graph.type(operand).dtype, {}})
                          : tensor_of(graph.produced_by<op::Constant>(operand)->bytes, graph.type(operand)));
  }
  const Tensor result =
      reference::elementwise(elementwise, tensors, uniform ? TensorType{type.dtype, {}} : type);
  if (uniform) return first_element(result);
  return op::Constant{std::string(reinterpret_cast<const char*>(result.data()), type.bytes())};
}

std::optional<op::Splat> as_splat(const op::Constant& constant, const TensorType& type) {
  const std::string& bytes = constant.bytes;
  if (bytes.empty() || is_float8(type.dtype)) return {};
  if (!std::equal(bytes.begin() + size_of(type.dtype), bytes.end(), bytes.begin())) return {};
  return first_element(tensor_of(bytes, {type.dtype, {}}));
}

ValueId passed_operand(const Graph& graph, const op::Elementwise& elementwise,
                       std::span<const ValueId> operands) {
  const Fn fn = elementwise.fn;
  if (fn == Fn::Select) {
    const double condition = small_value(graph, operands[0]);
    if (condition == 1 || operands[1] == operands[2]) return operands[1];
    return condition == 0 ? operands[2] : kNone;
  }
  if (operands.size() != 2) return kNone;
  if (is_right_identity(elementwise, small_value(graph, operands[1]))) return operands[0];
  const bool commutes = fn == Fn::Add || fn == Fn::Mul || fn == Fn::And || fn == Fn::Or || fn == Fn::Xor;
  return commutes && is_right_identity(elementwise, small_value(graph, operands[0])) ? operands[1] : kNone;
}

}  // namespace cutline
