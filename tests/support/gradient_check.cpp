#include "tests/support/gradient_check.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "compiler/ir/interpreter.h"
#include "compiler/ir/reference/ops.h"
#include "compiler/ir/verify.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "tests/support/dice.h"

namespace cutline::testing {
namespace {

// The step balances rounding against truncation, which leaves differences good to about 1e-9.
constexpr double kStep = 1e-6, kTolerance = 1e-6;
// Larger inputs are sampled.
constexpr int64_t kMostProbes = 48;

// The change in the sum of each output times its tangent. Elements that stay infinite or NaN add nothing.
double weighted_change(const NamedTensors& below, const NamedTensors& above, const NamedTensors& inputs) {
  double change = 0;
  for (const auto& [name, high] : above) {
    const auto tangent = inputs.find("tangent." + name);
    if (tangent == inputs.end()) continue;
    const Tensor& low = below.at(name);
    for (int64_t i = 0, count = high.type().elements(); i < count; ++i) {
      if (std::isfinite(high.real(i)) || std::isfinite(low.real(i)))
        change += (high.real(i) - low.real(i)) * tangent->second.real(i);
    }
  }
  return change;
}

}  // namespace

std::string gradient_error(const Graph& forward, NamedTensors inputs) {
  const Graph joint = differentiate(forward);
  verify(joint, "differentiate");
  Dice dice(7);
  for (const GraphInput& input : joint.inputs) {
    const Value& value = joint.values[input.value];
    if (input.role == Role::Tangent)
      inputs[value.name] = dice.tensor({DType::F64, value.type.shape}, 0.5, 1.5);
  }
  const NamedTensors gradients = interpret(joint, inputs, {.float64 = true});

  for (const ValueId input : forward.differentiate) {
    const std::string& name = forward.values[input].name;
    const Tensor centre = reference::converted(inputs.at(name), DType::F64);
    const auto moved = [&](int64_t index, double step) {
      NamedTensors nearby = inputs;
      nearby[name] = reference::elementwise({Fn::Convert, DType::F64}, {centre}, centre.type());
      nearby[name].set_real(index, centre.real(index) + step);
      return interpret(forward, nearby, {.float64 = true});
    };
    const int64_t count = centre.type().elements();
    for (int64_t probe = 0; probe < std::min(count, kMostProbes); ++probe) {
      const int64_t i = count <= kMostProbes ? probe : dice.below(count);
      const double step =
          kStep * (std::isfinite(centre.real(i)) ? std::max(1.0, std::abs(centre.real(i))) : 1);
      const double slope = weighted_change(moved(i, -step), moved(i, step), inputs) / (2 * step);
      const double built = gradients.at("grad." + name).real(i);
      if (std::abs(built - slope) <= kTolerance * (1 + std::abs(slope))) continue;
      return fmt::format("element {} of the gradient of '{}' is {}, but differences give {}", i, name, built,
                         slope);
    }
  }
  return {};
}

}  // namespace cutline::testing
