// The result of planning a step: what compilation, the reports and the frameworks all start from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/cost/device.h"
#include "passes/cut/choice.h"
#include "passes/options.h"
#include "passes/rewrite/chunk/notes.h"
#include "passes/rewrite/contractions/notes.h"

namespace cutline {

struct Plan : Choice {
  // Legalised for `target`.
  Graph graph;
  Target target = Target::Cpu;
  Device device;
  // Those that the plan was made with, less the dump callback.
  CutOptions options;
  // For comparison: the same graph with nothing recomputed.
  Totals saving_everything;
  // And, if the options ask for another, the cut of the same graph under the default ones.
  std::optional<Totals> default_cut;
  // If anything is chunked, those two are still of the graph without chunking.
  ChunkNotes chunks;
  ContractionNotes contractions;

  Hardware hardware() const { return {target, device}; }
};

// One point of the trade-off between peak and time. Points that are chunked alike share their graph.
struct FrontierPoint {
  Choice choice;
  std::shared_ptr<const Graph> graph;
  ChunkNotes chunks;
};

}  // namespace cutline
