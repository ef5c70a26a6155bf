// A graph as PyTorch's partitioner sees it: one value a node, and each op in one of a few classes.
#pragma once

#include <vector>

#include "passes/cut/problem.h"

namespace cutline {

enum class TorchOp : uint8_t {
  Input,
  Tangent,
  // A stored constant. It fuses with nothing, and no rule bans it.
  Attribute,
  // One result of a node that has several.
  Pick,
  // Never banned.
  View,
  // Pointwise work, reductions and factories: it fuses, and may be recomputed.
  Cheap,
  // A copy of a literal, which no rule about single nodes bans.
  Literal,
  // The few random ops that count as fusing, though they may not be recomputed.
  FusingRandom,
  // Whatever feeds it counts as fused.
  Concat,
  Other,
};

struct TorchNode {
  TorchOp op = TorchOp::Other;
  std::vector<int> operands;
  // The bytes of its result, and of the tensors that are its positional arguments, lists apart.
  double bytes = 0, argument_bytes = 0;
  // Its result is a list, which cannot be saved.
  bool is_list = false;
  // It is part of a lowering, so PyTorch could neither save it nor ban it.
  bool is_internal = false;
  bool is_parameter = false, is_output = false, is_gradient = false, pinned = false;
  Recompute mark = Recompute::Free;
  // kNone if the lowered graph has no such value.
  ValueId value = kNone;
};

// Operands come first.
std::vector<TorchNode> torch_nodes_of(const Trace& trace, const Graph& graph);
std::vector<TorchNode> torch_nodes_of(const CutProblem& problem);

}  // namespace cutline
