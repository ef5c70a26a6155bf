#include "compiler/ir/verify.h"

#include <algorithm>

#include "compiler/ir/contracts.h"
#include "compiler/ir/text.h"
#include "runtime/error.h"

namespace cutline {
namespace {

struct BrokenRule {
  std::string text;
};

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph) {}

  void run() const {
    check_inputs();
    check_wiring();
    check_results();
    if (!graph_.updates.empty()) check_updates();
    for (const Node& node : graph_.nodes) {
      if (const char* rule = broken_contract(graph_, node)) fail(node, rule);
      if (const auto* loop = node.as<op::Loop>()) {
        Verifier(*loop->body).run();
        if (loop->tail) Verifier(*loop->tail).run();
      }
    }
  }

 private:
  bool exists(ValueId value) const { return value >= 0 && value < std::ssize(graph_.values); }
  bool is_input(ValueId value) const { return exists(value) && graph_.values[value].producer == kNone; }

  void require(bool holds, std::string_view rule) const {
    if (!holds) throw BrokenRule{std::string(rule)};
  }

  void fail(const Node& node, std::string_view rule) const {
    require(false,
            fmt::format("{}, in node '{}': {}", rule, graph_.origin_name(node), to_text(graph_, node)));
  }

  void check_inputs() const {
    for (const GraphInput& input : graph_.inputs) {
      require(is_input(input.value), "an input has a producer or does not exist");
      require(input.strides.size() == graph_.type(input.value).shape.size(),
              "an input needs one stride for each dimension");
    }
  }

  // Comes before any check that prints a node, since printing follows these ids.
  void check_wiring() const {
    size_t defined = graph_.inputs.size();
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      require(node.origin >= kNone && node.origin < std::ssize(graph_.origins), "an origin does not exist");
      for (const ValueId result : node.results) {
        require(exists(result) && graph_.values[result].producer == id,
                "a result does not name its node as its producer");
      }
      defined += node.results.size();
    }
    require(defined == graph_.values.size(), "a value is neither an input nor a result");
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      for (const ValueId operand : node.operands) require(exists(operand), "an operand does not exist");
      for (const ValueId operand : node.operands) {
        if (graph_.values[operand].producer >= id) fail(node, "an operand is read before it is computed");
      }
    }
  }

  void check_results() const {
    for (const NamedValue& output : graph_.outputs) require(exists(output.value), "an output does not exist");
    for (const NamedValue& gradient : graph_.gradients)
      require(exists(gradient.value), "a gradient does not exist");
    for (const ValueId input : graph_.differentiate)
      require(is_input(input), "only inputs can be differentiated");
  }

  void check_updates() const {
    enum class State : uint8_t { Constant, Unread, Copied };
    std::vector<State> states(graph_.values.size(), State::Constant);
    for (const Update& update : graph_.updates) {
      require(is_input(update.input) && exists(update.value) &&
                  graph_.type(update.input) == graph_.type(update.value),
              "an update needs an input and a value of the same type");
      states[update.input] = State::Unread;
    }
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.operands) {
        if (states[operand] == State::Constant) continue;
        if (states[operand] == State::Copied || node.results.size() != 1 || !is_copy(graph_, node) ||
            node.recompute != Recompute::Never) {
          fail(node, "only one copy, marked never, may read an updated input");
        }
        states[operand] = State::Copied;
      }
    }
  }

  const Graph& graph_;
};

}  // namespace

std::optional<std::string> broken_rule(const Graph& graph) {
  try {
    Verifier(graph).run();
    return std::nullopt;
  } catch (const BrokenRule& rule) {
    return rule.text;
  }
}

void verify(const Graph& graph, std::string_view after_pass) {
  if (const std::optional<std::string> rule = broken_rule(graph))
    throw InternalError("internal error: after the pass '{}', {}", after_pass, *rule);
}

}  // namespace cutline
