#include "passes/rewrite/contractions/contractions.h"

#include "passes/rewrite/contractions/batch.h"
#include "passes/rewrite/contractions/choose.h"
#include "passes/rewrite/contractions/join_slices.h"

namespace cutline {

Graph choose_contraction_forms(Graph graph, const Device& device, ContractionNotes& notes) {
  return contractions::choose_forms(std::move(graph), device, notes);
}

std::optional<Graph> batch_contractions(const Graph& graph, const Device& device, ContractionNotes& notes) {
  using namespace contractions;
  const std::vector<Pack> packs = find_packs(graph, device);
  if (packs.empty()) return std::nullopt;
  // A batch is a new contraction, which may share a matrix or suit a fused loop.
  const auto first_batch = static_cast<OriginId>(graph.origins.size());
  return choose_forms(join_slices(batch_packs(graph, packs, notes)), device, notes, first_batch);
}

}  // namespace cutline
