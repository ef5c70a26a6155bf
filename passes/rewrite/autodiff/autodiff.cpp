#include "passes/rewrite/autodiff/autodiff.h"

#include <algorithm>
#include <set>

#include "passes/rewrite/autodiff/rules.h"
#include "runtime/error.h"

namespace cutline {
namespace {

struct Seed {
  ValueId output, tangent;
};

class Differentiator {
 public:
  explicit Differentiator(const Graph& forward)
      : forward_(forward),
        joint_(forward),
        active_(forward.values.size()),
        awaited_(forward.values.size()),
        gradients_(forward.values.size(), kNone) {}

  Graph run() {
    mark_active_values();
    const std::vector<Seed> seeds = add_tangents();
    count_contributions(seeds);
    for (const Seed& seed : seeds) contribute(seed.output, seed.tangent);
    for (size_t id = forward_.nodes.size(); id-- > 0;) pull_back(forward_.nodes[id]);

    b_.set_origin(kNone);
    std::set<ValueId> done;
    for (const ValueId input : forward_.differentiate) {
      if (!done.insert(input).second) continue;
      const ValueId gradient =
          gradients_[input] != kNone ? gradients_[input] : b_.splat(0.0, forward_.type(input));
      joint_.gradients.push_back({forward_.values[input].name, gradient});
    }
    joint_.differentiate.clear();
    return std::move(joint_);
  }

 private:
  // Whether the node passes a gradient to an operand that has a use for it.
  bool is_wanted(const Node& node, size_t operand) const {
    return active_[node.operands[operand]] && autodiff::passes_gradient(forward_, node, operand);
  }

  void mark_active_values() {
    for (const ValueId input : forward_.differentiate) {
      const DType dtype = forward_.type(input).dtype;
      if (!is_float(dtype)) {
        throw UserError("input '{}' is {}, but only floating-point inputs can be differentiated",
                        forward_.label(input), name_of(dtype));
      }
      active_[input] = true;
    }
    for (const Node& node : forward_.nodes) {
      bool active = false;
      for (size_t i = 0; i < node.operands.size(); ++i) active |= is_wanted(node, i);
      for (size_t i = 0; i < node.results.size(); ++i)
        active_[node.results[i]] = active && autodiff::is_differentiable(forward_, node, i);
    }
  }

  // One for each float output, however often it is listed.
  std::vector<Seed> add_tangents() {
    std::set<std::string> inputs, outputs;
    for (const GraphInput& input : forward_.inputs) inputs.insert(forward_.values[input.value].name);
    std::vector<Seed> seeds;
    for (const NamedValue& named : forward_.outputs) {
      const std::string& output = named.name;
      const ValueId value = named.value;
      const TensorType& type = forward_.type(value);
      if (!is_float(type.dtype) || !outputs.insert(output).second) continue;
      const std::string name = "tangent." + output;
      if (inputs.contains(name))
        throw UserError("input '{}' has the name that the tangent of output '{}' needs", name, output);
      const ValueId tangent = b_.input(name, type, Role::Tangent);
      joint_.inputs.back().tangent_of = output;
      if (type.elements() == 1 || !active_[value]) joint_.inputs.back().default_value = 1;
      if (active_[value]) seeds.push_back({value, tangent});
    }
    return seeds;
  }

  void count_contributions(const std::vector<Seed>& seeds) {
    for (const Seed& seed : seeds) ++awaited_[seed.output];
    for (size_t id = forward_.nodes.size(); id-- > 0;) {
      const Node& node = forward_.nodes[id];
      if (std::ranges::none_of(node.results, [&](ValueId result) { return awaited_[result] > 0; })) continue;
      for (size_t i = 0; i < node.operands.size(); ++i) awaited_[node.operands[i]] += is_wanted(node, i);
    }
  }

  // Sums as parts arrive, so that they need not all be alive at once.
  // Only a sum that is still open is held wide.
  void contribute(ValueId value, ValueId part) {
    const DType dtype = forward_.type(value).dtype;
    const bool is_last = --awaited_[value] == 0;
    ValueId& sum = gradients_[value];
    sum = sum == kNone ? b_.convert(part, dtype)
                       : b_.map(Fn::Add, {sum, part}, is_last ? dtype : arithmetic_type(dtype));
  }

  void pull_back(const Node& node) {
    std::vector<ValueId> of_results;
    of_results.reserve(node.results.size());
    for (const ValueId result : node.results) of_results.push_back(gradients_[result]);
    if (std::ranges::count(of_results, kNone) == std::ssize(of_results)) return;
    std::vector<bool> wanted(node.operands.size());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = is_wanted(node, i);

    b_.set_origin(node.origin);
    const std::vector<ValueId> parts = autodiff::operand_gradients(b_, forward_, node, of_results, wanted);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (wanted[i]) contribute(node.operands[i], parts[i]);
    }
  }

  const Graph& forward_;
  Graph joint_;
  Builder b_{joint_};
  // For each forward value: whether it depends on a differentiated input, how many parts of its gradient are
  // still to come, and their sum so far.
  std::vector<bool> active_;
  std::vector<int> awaited_;
  std::vector<ValueId> gradients_;
};

}  // namespace

Graph differentiate(const Graph& graph) {
  return graph.differentiate.empty() ? graph : Differentiator(graph).run();
}

}  // namespace cutline
