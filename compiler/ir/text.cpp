#include "cutline/compiler/ir/text.h"

#include <map>

#include <fmt/core.h>

namespace cutline {
namespace {

std::string list(const std::vector<int>& dims) { return to_string(Shape(dims.begin(), dims.end())); }

std::string describe(const op::AttentionOptions& options) {
  std::string text = fmt::format(" scale={}{}", options.scale, options.causal ? " causal" : "");
  if (options.dropout > 0) text += fmt::format(" dropout={} stream={}", options.dropout, options.stream);
  return text;
}

std::string attributes(const Graph& graph, const Node& node) {
  using std::string;
  const auto cases = Overloaded{
      [](const op::Splat& op) { return std::visit([](auto x) { return fmt::format(" {}", x); }, op.value); },
      [](const op::Constant& op) { return fmt::format(" bytes={}", op.bytes.size()); },
      [](const op::Alias& op) { return string(op.stops_gradient ? " stops_gradient" : ""); },
      [](const op::Permute& op) { return " order=" + list(op.order); },
      [](const op::Slice& op) { return fmt::format(" dim={} start={} step={}", op.dim, op.start, op.step); },
      [](const op::Insert& op) { return fmt::format(" dim={} start={} step={}", op.dim, op.start, op.step); },
      [](const op::Restride& op) {
        return fmt::format(" offset={} strides={}", op.offset, to_string(op.strides));
      },
      [&](const op::Elementwise& op) {
        const bool usual =
            !node.results.empty() && op.compute == arithmetic_type(graph.type(node.result()).dtype);
        return usual ? string() : fmt::format(" compute={}", name_of(op.compute));
      },
      [](const op::Random& op) { return fmt::format(" stream={}", op.stream); },
      [](const op::CheckIndex& op) {
        return fmt::format(" size={}{}{}{}", op.size, op.wraps ? " wraps" : "",
                           op.cpu_only ? " cpu_only" : "",
                           op.cause.empty() ? "" : fmt::format(" cause=\"{}\"", op.cause));
      },
      [](const op::Concat& op) { return fmt::format(" dim={}", op.dim); },
      [](const op::Gather& op) { return " from=" + list(op.from); },
      [](const op::Scatter& op) { return fmt::format(" {} from={}", name_of(op.combine), list(op.from)); },
      [](const op::Reduce& op) { return fmt::format(" {} dims={}", name_of(op.combine), list(op.dims)); },
      [](const op::ColumnReduce& op) {
        return fmt::format(" {} block={} stride={}", name_of(op.combine), op.block, op.stride);
      },
      [](const op::Scan& op) { return fmt::format(" {} dim={}", name_of(op.combine), op.dim); },
      [](const op::Attention& op) { return describe(op.options); },
      [](const op::AttentionBackward& op) { return describe(op.options); },
      [](const op::Loop& op) {
        return fmt::format(" extent={} chunk={} operand_dims={} result_dims={}", op.extent, op.chunk,
                           list(op.operand_dims), list(op.result_dims));
      },
      [](const op::Opaque& op) { return string(op.pinned ? " opaque pinned" : " opaque"); },
      [](const auto&) { return string(); },
  };
  return std::visit(cases, node.op);
}

std::string declaration(const Graph& graph, ValueId value) {
  return fmt::format("%{}: {}", graph.label(value), to_string(graph.type(value)));
}

std::string input_line(const Graph& graph, const GraphInput& input) {
  constexpr std::string_view kRoles[] = {"input", "parameter", "tangent"};
  std::string text =
      fmt::format("{} {}", kRoles[static_cast<int>(input.role)], declaration(graph, input.value));
  if (!is_row_major(graph.type(input.value).shape, input.strides))
    text += " strides=" + to_string(input.strides);
  if (input.default_value) text += fmt::format(" default={}", *input.default_value);
  return text;
}

// Prints each loop body once, after the graph that first mentions it.
class Printer {
 public:
  std::string run(const Graph& graph) {
    print(graph, graph.name.empty() ? "graph" : "graph " + graph.name);
    for (size_t i = 0; i < bodies_.size(); ++i) print(*bodies_[i], fmt::format("body {}", i));
    return std::move(text_);
  }

 private:
  size_t number_of(const Graph& body) {
    const auto [entry, is_new] = numbers_.try_emplace(&body, bodies_.size());
    if (is_new) bodies_.push_back(&body);
    return entry->second;
  }

  void line(const std::string& text) { text_.append("  ").append(text).append("\n"); }

  void print(const Graph& graph, const std::string& title) {
    text_.append(title).append("\n");
    for (const GraphInput& input : graph.inputs) line(input_line(graph, input));
    for (const Node& node : graph.nodes) {
      std::string text = to_text(graph, node);
      if (const auto* loop = node.as<op::Loop>()) {
        if (loop->body) text += fmt::format(" body={}", number_of(*loop->body));
        if (loop->tail) text += fmt::format(" tail={}", number_of(*loop->tail));
      }
      line(text);
    }
    for (const NamedValue& result : graph.outputs)
      line(fmt::format("output {} = %{}", result.name, graph.label(result.value)));
    for (const NamedValue& result : graph.gradients)
      line(fmt::format("gradient {} = %{}", result.name, graph.label(result.value)));
    for (const auto& [input, value] : graph.updates)
      line(fmt::format("update %{} = %{}", graph.label(input), graph.label(value)));
    for (const ValueId input : graph.differentiate) line("differentiate %" + graph.label(input));
  }

  std::string text_;
  std::vector<const Graph*> bodies_;
  std::map<const Graph*, size_t> numbers_;
};

}  // namespace

std::string to_text(const Graph& graph) { return Printer().run(graph); }

std::string to_text(const Graph& graph, const Node& node) {
  constexpr std::string_view kMarks[] = {"", " recompute=never", " recompute=avoid", " recompute=prefer",
                                         " recompute=always"};
  std::string results, operands;
  for (const ValueId value : node.results)
    results += (results.empty() ? "" : ", ") + declaration(graph, value);
  for (const ValueId value : node.operands) operands += (operands.empty() ? "%" : ", %") + graph.label(value);
  return fmt::format("{}{}{}({}){}{}", results, results.empty() ? "" : " = ", name_of(node.op), operands,
                     attributes(graph, node), kMarks[static_cast<int>(node.recompute)]);
}

}  // namespace cutline
