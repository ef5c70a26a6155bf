// Gives each contraction the form that the model predicts to be fastest.
#pragma once

#include "compiler/ir/graph.h"
#include "passes/cost/device.h"
#include "passes/rewrite/contractions/notes.h"

namespace cutline::contractions {

// Leaves alone the products whose origin is before `first_origin`.
Graph choose_forms(Graph graph, const Device& device, ContractionNotes& notes, OriginId first_origin = kNone);

}  // namespace cutline::contractions
