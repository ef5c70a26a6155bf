#include "passes/rewrite/chunk/chunk.h"

#include <algorithm>

#include "passes/rewrite/chunk/gathers.h"
#include "passes/rewrite/chunk/variants.h"

namespace cutline {
namespace {

// What variants point into.
struct Source {
  std::shared_ptr<const Graph> graph;
  chunk::Regions regions;
  chunk::Sublayers sublayers;
};

std::shared_ptr<const Graph> shared(std::optional<Graph> graph) {
  return graph ? std::make_shared<const Graph>(*std::move(graph)) : nullptr;
}

// Whether the call can run in pieces, and takes enough memory for that to count.
bool gains_from_pieces(const Graph& graph, const Node& node, int64_t least_bytes) {
  if (!node.is_opaque() || node.origin == kNone || !graph.origins[node.origin].workspace_in_pieces)
    return false;
  return graph.origins[node.origin].workspace_bytes + graph.type(node.result()).bytes() >= least_bytes;
}

std::optional<Graph> with_calls_in_pieces(std::optional<Graph> graph, int64_t least_bytes) {
  if (!graph) return graph;
  for (Node& node : graph->nodes) {
    if (gains_from_pieces(*graph, node, least_bytes)) std::get<op::LibraryCall>(node.op).in_pieces = true;
  }
  return graph;
}

// Calls of `least_split` bytes or more run in pieces.
Form form_of(const std::shared_ptr<const Source>& source, const chunk::Variant& variant,
             int64_t least_split = INT64_MAX) {
  Form form{
      .write =
          [=] { return shared(with_calls_in_pieces(chunk_regions(*source->graph, variant), least_split)); },
      .least_peak = least_peak(*source->graph, variant)};
  for (const chunk::Chunking& each : variant) {
    form.chunked.push_back(describe(*source->graph, each));
    if (each.joint) continue;
    form.repeated_flops += each.region->repeated_flops;
    form.broken_marks += each.region->broken_marks;
  }
  return form;
}

}  // namespace

void propose_chunking(Proposal& proposal, ChunkGoal goal) {
  const int64_t least_bytes = chunk::least_chunked_bytes(*proposal.graph);
  const std::shared_ptr<const Graph> simplified =
      shared(chunk::simplify_gathers(*proposal.graph, least_bytes));
  const auto source = std::make_shared<Source>(Source{simplified ? simplified : proposal.graph});
  source->regions = chunk::find_regions(*source->graph, least_bytes);
  proposal.kept_whole = source->regions.kept;

  const auto variants_for = goal == ChunkGoal::Peak         ? chunk::variants_for_memory
                            : goal == ChunkGoal::SavedBytes ? chunk::variants_for_saving
                                                            : chunk::variants_for_speed;
  for (const chunk::Variants& variants : variants_for(*source->graph, source->regions.found)) {
    Family& family = proposal.families.emplace_back();
    for (const chunk::Variant& variant : variants) family.push_back(form_of(source, variant));
  }
  if (goal != ChunkGoal::Peak) return;

  const Graph& graph = *source->graph;
  source->sublayers = chunk::find_sublayers(graph, source->regions.found, least_bytes);
  if (source->sublayers.found.empty() && std::ranges::none_of(graph.nodes, [&](const Node& node) {
        return gains_from_pieces(graph, node, least_bytes);
      }))
    return;
  Family& family = proposal.families.emplace_back();
  for (const chunk::Variant& variant : variants_of_sublayers(graph, source->sublayers, source->regions.found))
    family.push_back(form_of(source, variant, least_bytes));
}

}  // namespace cutline
