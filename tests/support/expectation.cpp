#include "tests/support/expectation.h"

#include <cmath>

#include <fmt/core.h>

#include "compiler/ir/reference/ops.h"
#include "tests/support/balls.h"

namespace cutline::testing {
namespace {

bool admits(const Ball& ball, const Tensor& result, int64_t index) {
  const double radius = ball.radius.real(index), want = ball.centre.real(index), got = result.real(index);
  if (std::isinf(radius)) return true;
  if (!is_float(result.type().dtype)) return ball.centre.integer(index) == result.integer(index);
  if (std::isnan(want)) return std::isnan(got);
  if (radius == 0) return want == got && std::signbit(want) == std::signbit(got);
  return std::abs(got - want) <= radius;
}

std::string element_text(const Tensor& tensor, int64_t index) {
  return is_float(tensor.type().dtype) ? fmt::format("{}", tensor.real(index))
                                       : fmt::format("{}", tensor.integer(index));
}

std::string first_mismatch(const std::map<std::string, Ball>& expected, const NamedTensors& results) {
  for (const auto& [name, ball] : expected) {
    const auto found = results.find(name);
    if (found == results.end()) return fmt::format("'{}' is missing", name);
    const Tensor& result = found->second;
    const TensorType& type = ball.centre.type();
    if (result.type() != type)
      return fmt::format("'{}' is {}, not {}", name, to_string(result.type()), to_string(type));
    for (int64_t i = 0, count = type.elements(); i < count; ++i) {
      if (admits(ball, result, i)) continue;
      return fmt::format("element {} of '{}' ({}) is {}, not within {} of {}", i, name, to_string(type),
                         element_text(result, i), ball.radius.real(i), element_text(ball.centre, i));
    }
  }
  return {};
}

}  // namespace

Expectation::Expectation(const Graph& graph, const NamedTensors& inputs, uint64_t seed) {
  std::vector<Ball> bound;
  for (const GraphInput& input : graph.inputs) {
    const Value& value = graph.values[input.value];
    const bool defaults = input.default_value && !inputs.contains(value.name);
    bound.push_back(
        exact(defaults ? reference::splat(*input.default_value, value.type) : inputs.at(value.name)));
  }
  const std::vector<Ball> balls = bound_values(graph, bound, seed);
  for (const Update& update : graph.updates) results_[graph.values[update.input].name] = balls[update.value];
  for (const NamedValue& output : graph.outputs) results_[output.name] = balls[output.value];
  for (const NamedValue& gradient : graph.gradients)
    results_["grad." + gradient.name] = balls[gradient.value];
}

std::string Expectation::mismatch(const NamedTensors& results) const {
  return first_mismatch(results_, results);
}

double Expectation::checked_share() const {
  double checked = 0, total = 0;
  for (const auto& [name, ball] : results_) {
    for (int64_t i = 0, count = ball.radius.type().elements(); i < count; ++i) {
      checked += std::isfinite(ball.radius.real(i));
      ++total;
    }
  }
  return total == 0 ? 1 : checked / total;
}

std::string difference(const NamedTensors& expected, const NamedTensors& results) {
  std::map<std::string, Ball> balls;
  for (const auto& [name, tensor] : expected) balls[name] = exact(tensor);
  return first_mismatch(balls, results);
}

}  // namespace cutline::testing
