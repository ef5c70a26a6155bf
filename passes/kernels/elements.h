// Computes one element of any value in a fused group, by following the position back through views and
// inlined nodes until it reaches memory. Every skeleton is filled this way.
#pragma once

#include <functional>
#include <tuple>

#include "passes/analysis/varying_sizes.h"
#include "passes/fuse/fused_step.h"
#include "passes/kernels/kernel_builder.h"

namespace cutline {

// What describing a task's kernels needs from the program around it.
struct TaskContext {
  const GraphFacts& facts;
  const FusedStep& step;
  const VaryingSizes& sizes;
  // Of a stored slot's first element.
  std::function<Address(SlotId)> address_of;
  // The number under which a CheckIndex node reports.
  std::function<int64_t(const Node&)> check_number;
  bool has_clusters = false;
};

class ElementEmitter {
 public:
  ElementEmitter(const TaskContext& context, KernelBuilder& builder);

  Sizes shape_of(ValueId value) const { return b_.refined(context_.sizes.of(graph_, value)); }
  // A node's attribute that counts along a dimension of that size.
  Size place_along(const Node& node, int64_t place, Size size) const;

  // Positions are row-major. Where `mask` is false nothing is loaded or checked, and the value means nothing.
  InstrId operand(const Instance& instance, size_t operand, Index position, InstrId mask = kNoInstr);
  // The same, for an operand that is broadcast to `shape`.
  InstrId broadcast_operand(const Instance& instance, size_t operand, const Sizes& shape,
                            const Index& position, InstrId mask = kNoInstr);
  InstrId pointwise(const Instance& instance, const Index& position, InstrId mask = kNoInstr);

  // The sum of index x stride over a gather's or a scatter's index operands, and of coordinate x stride over
  // its other dimensions. `position` is in `shape`; `indexed` is the tensor that the indices point into.
  Index indexed_position(const Instance& instance, const std::vector<int>& from, const Sizes& shape,
                         const Sizes& indexed, const Index& position, InstrId mask = kNoInstr);

  // The kernel has computed a root. Fusion has seen to it that whoever reads it wants this very element.
  void define(SlotId slot, InstrId value) { roots_[slot] = value; }

  // In elements, from the slot's address.
  Index address(SlotId slot, const Index& position);

 private:
  const Node& node_of(const Instance& instance) const { return graph_.nodes[instance.node]; }
  Index through_view(const Node& view, const Index& position);
  InstrId splat_number(const Node& splat, bool stays_literal);
  InstrId generated(const Node& generator, const Index& position, InstrId mask);
  InstrId slot_element(SlotId slot, const Index& position, InstrId mask);
  InstrId elementwise(const Instance& instance, const op::Elementwise& op, const Index& position,
                      InstrId mask);
  InstrId drawn(InstrId counter, InstrId stream, DType type);
  InstrId is_draw_below(InstrId draw, InstrId bound);
  InstrId searched(const Instance& instance, const Index& position, InstrId mask);
  InstrId concatenated(const Instance& instance, int dim, const Index& position, InstrId mask);
  InstrId inserted(const Instance& instance, const op::Insert& insert, const Index& position, InstrId mask);

  // An operand that lies at start, start + step, ... along one dimension of the result.
  struct Part {
    size_t operand;
    int dim;
    Size start;
    int64_t step;
  };
  // The part's element where it covers `position`, and what `otherwise` gives elsewhere.
  InstrId part_or(const Instance& instance, const Part& part, const Index& position, InstrId mask,
                  const std::function<InstrId()>& otherwise);

  const TaskContext& context_;
  const Graph& graph_;
  const Dataflow& flow_;
  KernelBuilder& b_;
  IndexAlgebra& algebra_;
  std::map<SlotId, InstrId> roots_;
  std::map<std::tuple<SlotId, Index, InstrId>, InstrId> elements_;
  std::map<ValueId, InstrId> numbers_;
  // The position that each iota's instruction holds, and the bits behind each float draw.
  std::map<InstrId, Index> iotas_;
  std::map<InstrId, InstrId> draws_;
};

}  // namespace cutline
