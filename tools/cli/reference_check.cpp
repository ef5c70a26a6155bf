// Kernels round each value as the interpreter does, but they sum in another order, and their exp and log
// differ in the last bits. Two allowances cover that. One is a fixed share of the result's size. The other
// follows the graph's own sensitivity to rounding, which is measured by interpreting it a second time in
// float64: an error of three times the reference's own is accepted, so the two may lie four times that apart.
#include "tools/cli/reference_check.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "compiler/aten/lower.h"
#include "compiler/ir/interpreter.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "runtime/standalone/system_memory.h"

namespace cutline {
namespace {

constexpr double kSensitivityFactor = 4;
// Some gradients are zero but for rounding, such as a key's bias under softmax. Their size says nothing, so
// none is taken as smaller than this share of the largest.
constexpr double kGradientFloor = 1e-3;

// A few units in the last place for the 16-bit types; room for long sums in the wider ones.
double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::BF16:
      return 2e-2;
    case DType::F16:
      return 3e-3;
    case DType::F32:
      return 1e-4;
    default:
      return 1e-10;
  }
}

// The largest magnitude finds one wrong element; the root mean square finds many that are slightly wrong.
struct Norms {
  double largest = 0;
  long double squares = 0;
  int64_t count = 0;

  void add(double value) {
    if (!std::isfinite(value)) return;
    largest = std::max(largest, std::abs(value));
    squares += static_cast<long double>(value) * value;
    ++count;
  }
  double typical() const { return static_cast<double>(std::sqrt(squares / std::max<int64_t>(count, 1))); }
};

double badness(const Difference& difference) {
  return difference.error == 0 ? 0 : difference.error / difference.allowed;
}

struct Versions {
  const Tensor &got, &expected, &exact;
};

// Where a tie makes the two references disagree, either answer is right.
Difference compare_integers(const std::string& name, const Versions& tensor) {
  for (int64_t i = 0, count = tensor.got.type().elements(); i < count; ++i) {
    const int64_t got = tensor.got.integer(i);
    if (got != tensor.expected.integer(i) && got != tensor.exact.integer(i)) return {name, INFINITY, 0};
  }
  return {name, 0, 0};
}

Difference compare_floats(const std::string& name, const Versions& tensor, double tolerance, double floor) {
  Norms size;
  Norms error;
  Norms sensitivity;
  for (int64_t i = 0, count = tensor.got.type().elements(); i < count; ++i) {
    const double got = tensor.got.real(i);
    const double expected = tensor.expected.real(i);
    const bool same = got == expected || (std::isnan(got) && std::isnan(expected));
    if (!same && !std::isfinite(got - expected)) return {name, INFINITY, tolerance};
    size.add(expected);
    error.add(got - expected);
    sensitivity.add(tensor.exact.real(i) - expected);
  }
  const auto judge = [&](double of_error, double of_sensitivity, double of_size) {
    const double scale = std::max({of_size, floor, std::numeric_limits<double>::min()});
    return Difference{name, of_error / scale, tolerance + kSensitivityFactor * of_sensitivity / scale};
  };
  const Difference at_worst = judge(error.largest, sensitivity.largest, size.largest);
  const Difference overall = judge(error.typical(), sensitivity.typical(), size.typical());
  return badness(at_worst) > badness(overall) ? at_worst : overall;
}

// Each value's tolerance is that of the narrowest type that it was computed through.
std::map<std::string, double> tolerances_of_results(const Graph& graph) {
  std::vector<double> of_value;
  of_value.reserve(graph.values.size());
  for (const Value& value : graph.values)
    of_value.push_back(value.producer == kNone ? 0 : tolerance_of(value.type.dtype));
  for (const Node& node : graph.nodes) {
    for (const ValueId result : node.results) {
      for (const ValueId operand : node.operands)
        of_value[result] = std::max(of_value[result], of_value[operand]);
    }
  }
  std::map<std::string, double> by_name;
  for (const NamedValue& output : graph.outputs) by_name.emplace(output.name, of_value[output.value]);
  for (const NamedValue& gradient : graph.gradients)
    by_name.emplace("grad." + gradient.name, of_value[gradient.value]);
  for (const Update& update : graph.updates)
    by_name.emplace(graph.values[update.input].name, of_value[update.value]);
  return by_name;
}

double largest_gradient(const Graph& graph, const NamedTensors& results) {
  double largest = 0;
  for (const NamedValue& gradient : graph.gradients) {
    const Tensor& tensor = results.at("grad." + gradient.name);
    Norms norms;
    for (int64_t i = 0, count = tensor.type().elements(); i < count; ++i) norms.add(tensor.real(i));
    largest = std::max(largest, norms.typical());
  }
  return largest;
}

// The most that is alive at once if every value is whole and in float64, and dies at its last use.
int64_t interpreter_bytes(const Graph& graph) {
  std::vector<bool> live(graph.values.size());
  double bytes = 0;
  double peak = 0;
  const auto set_live = [&](ValueId value, bool now) {
    bytes += (now - live[value]) * 8.0 * static_cast<double>(graph.type(value).elements());
    live[value] = now;
    peak = std::max(peak, bytes);
  };
  for (const NamedValue& output : graph.outputs) set_live(output.value, true);
  for (const NamedValue& gradient : graph.gradients) set_live(gradient.value, true);
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    for (const ValueId operand : graph.nodes[i].operands) set_live(operand, true);
    for (const ValueId result : graph.nodes[i].results) set_live(result, false);
  }
  return static_cast<int64_t>(std::min(peak, 0x1p62));
}

}  // namespace

// The graph is taken before any simplification or rewrite, so that those are checked too.
ReferenceCheck::ReferenceCheck(const Trace& trace) : graph_(lower(trace)) {
  if (!graph_.differentiate.empty()) graph_ = differentiate(graph_);
  require_memory("the interpreter behind --check", "memory", interpreter_bytes(graph_),
                 available_memory_bytes());
}

std::vector<Difference> ReferenceCheck::compare(const NamedTensors& inputs, uint64_t seed,
                                                const NamedTensors& results) const {
  const NamedTensors expected = interpret(graph_, inputs, {.seed = seed});
  const NamedTensors exact = interpret(graph_, inputs, {.seed = seed, .float64 = true});
  const double gradient_floor = kGradientFloor * largest_gradient(graph_, expected);

  std::vector<Difference> differences;
  for (const auto& [name, tolerance] : tolerances_of_results(graph_)) {
    const TensorType& type = expected.at(name).type();
    if (!results.contains(name) || results.at(name).type() != type) {
      differences.push_back({name, INFINITY, 0});
      continue;
    }
    const Versions tensor{results.at(name), expected.at(name), exact.at(name)};
    differences.push_back(
        is_float(type.dtype)
            ? compare_floats(name, tensor, tolerance, name.starts_with("grad.") ? gradient_floor : 0)
            : compare_integers(name, tensor));
  }
  std::ranges::stable_sort(differences, std::greater(), badness);
  return differences;
}

}  // namespace cutline
