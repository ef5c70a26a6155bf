#include "compiler/aten/streams.h"

#include <algorithm>
#include <map>

namespace cutline::aten {
namespace {

// Null if the node draws nothing.
int64_t* stream_of(Node& node) {
  const auto of_options = [](op::AttentionOptions& options) {
    return options.dropout > 0 ? &options.stream : nullptr;
  };
  if (auto* random = std::get_if<op::Random>(&node.op)) return &random->stream;
  if (auto* forward = std::get_if<op::Attention>(&node.op)) return of_options(forward->options);
  if (auto* backward = std::get_if<op::AttentionBackward>(&node.op)) return of_options(backward->options);
  return nullptr;
}

std::vector<bool> needed_by_forward(const Graph& graph) {
  std::vector<bool> values(graph.values.size()), nodes(graph.nodes.size());
  for (const NamedValue& output : graph.outputs) values[output.value] = true;
  for (const Update& update : graph.updates) values[update.value] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    nodes[id] = std::ranges::any_of(node.results, [&](ValueId result) { return values[result]; });
    if (!nodes[id]) continue;
    for (const ValueId operand : node.operands) values[operand] = true;
  }
  return nodes;
}

}  // namespace

void number_streams(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, stream_of)) return;
  const std::vector<bool> needed = needed_by_forward(graph);
  std::map<int64_t, int64_t> numbers;
  for (const bool early : {true, false}) {
    for (size_t id = 0; id < graph.nodes.size(); ++id) {
      int64_t* stream = stream_of(graph.nodes[id]);
      if (stream && needed[id] == early)
        *stream = numbers.try_emplace(*stream, std::ssize(numbers)).first->second;
    }
  }
}

}  // namespace cutline::aten
