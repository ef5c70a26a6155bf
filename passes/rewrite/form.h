// What rewrites hand to the search. They propose, and never learn what became of a proposal.
#pragma once

#include <functional>
#include <memory>

#include "compiler/ir/graph.h"
#include "passes/rewrite/chunk/notes.h"
#include "passes/rewrite/contractions/notes.h"

namespace cutline {

// One way to write the step.
struct Form {
  // Gives the graph, not yet legalised, or null if it cannot be written. Most forms are never asked.
  std::function<std::shared_ptr<const Graph>()> write;
  std::vector<Chunked> chunked;
  // No plan of it has a smaller peak.
  int64_t least_peak = 0;
  // What its loops hide from the cut: matrix work that they repeat, and marks that they go against.
  int64_t repeated_flops = 0, broken_marks = 0;
};

// Forms that take ever less memory and ever more time.
using Family = std::vector<Form>;

// A graph as it stands, and the families that are made from it.
struct Proposal {
  std::shared_ptr<const Graph> graph;
  std::vector<Family> families;
  ContractionNotes contractions;
  std::vector<KeptWhole> kept_whole;
};

}  // namespace cutline
