#include "passes/legalize/spread_loops.h"

#include <algorithm>

#include "passes/legalize/segments.h"
#include "passes/legalize/sorted_scatter.h"

namespace cutline {
namespace {

// A step waits for memory, and a few hundred of them outlast the launches that would replace them.
bool is_too_serial(int64_t steps, int64_t chains, const Hardware& hardware) {
  constexpr int64_t kMostSteps = 256, kMostElements = 1 << 19;
  return hardware.target == Target::Cuda && steps > kChainSteps && chains > 0 &&
         chains < hardware.resident_threads / 4 && (steps > kMostSteps || steps * chains > kMostElements);
}

bool is_long_scan(const Graph& graph, const Node& node, const Hardware& hardware) {
  const auto* scan = node.as<op::Scan>();
  if (!scan || node.operands.size() > 1) return false;
  const TensorType& type = graph.type(node.result());
  const int64_t steps = type.shape[scan->dim];
  return is_too_serial(steps, type.elements() / std::max<int64_t>(1, steps), hardware);
}

// Such as an embedding's gradient, which is then cast or added to a tied weight's. Sorted, it fuses into that
// reader, and the table of sums is never stored.
bool fills_a_large_temporary(const Graph& graph, const Node& node, const ScatterForm& form) {
  constexpr int64_t kLeastBytes = 4 << 20;
  const auto reads_it = [&](const Node& other) {
    return other.as<op::Elementwise>() && std::ranges::count(other.operands, node.result()) > 0;
  };
  return graph.type(node.result()).bytes() >= kLeastBytes && form.places >= 2 * form.rows &&
         form.columns >= kChainSteps && graph.produced_by<op::Splat>(node.operands[0]) &&
         std::ranges::any_of(graph.nodes, reads_it);
}

std::optional<ScatterForm> long_scatter(const Graph& graph, const Node& node, const Hardware& hardware) {
  std::optional<ScatterForm> form = node.as<op::Scatter>() ? form_of_scatter(graph, node) : std::nullopt;
  if (!form || fills_a_large_temporary(graph, node, *form)) return form;
  return is_too_serial(form->rows, form->batches * form->columns, hardware) ? form : std::nullopt;
}

}  // namespace

std::optional<Graph> spread_loops(const Graph& graph, const Hardware& hardware) {
  const auto is_long = [&](const Node& node) {
    return is_long_scan(graph, node, hardware) || long_scatter(graph, node, hardware);
  };
  if (std::ranges::none_of(graph.nodes, is_long)) return std::nullopt;
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes) {
    if (const std::optional<ScatterForm> form = long_scatter(graph, node, hardware)) {
      rewriter.replace(node.result(), sorted_scatter(graph, rewriter, node, *form));
    } else if (is_long_scan(graph, node, hardware)) {
      rewriter.replace(node.result(),
                       scanned_in_chains(rewriter.at(node), *node.as<op::Scan>(), rewriter[node.operands[0]],
                                         graph.type(node.result()).dtype));
    } else {
      rewriter.keep(node);
    }
  }
  return rewriter.finish();
}

}  // namespace cutline
