#include "passes/rewrite/chunk/chunk.h"

#include "passes/rewrite/chunk/gathers.h"
#include "passes/rewrite/chunk/variants.h"

namespace cutline {
namespace {

// What variants point into.
struct Source {
  std::shared_ptr<const Graph> graph;
  chunk::Regions regions;
};

std::shared_ptr<const Graph> shared(std::optional<Graph> graph) {
  return graph ? std::make_shared<const Graph>(*std::move(graph)) : nullptr;
}

Form form_of(const std::shared_ptr<const Source>& source, const chunk::Variant& variant) {
  Form form{.write = [source, variant] { return shared(chunk_regions(*source->graph, variant)); },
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
}

}  // namespace cutline
