// What batching gains: launches, less the copies that bring separate tensors together and part them again.
#pragma once

#include "passes/rewrite/contractions/packs.h"

namespace cutline::contractions {

// Whether the node is a matmul whose launch is a share of its time that is worth having.
bool is_small_matmul(const Graph& graph, const Node& node, const Device& device);

// Whether stacking the pack's operands would take longer than any launches that it might spare.
bool stacks_too_much(const Graph& graph, const Pack& pack, const Device& device);

// Packs that feed each other, in either pass, stand or fall together. Returns those that stand, with notes.
std::vector<Pack> gainful_packs(const Graph& graph, std::vector<Pack> packs, const Device& device);

}  // namespace cutline::contractions
