// Turns fused groups into kernel descriptions.
#pragma once

#include "passes/kernels/elements.h"

namespace cutline {

// The launches of a fused task, in order: none for empty tensors, two for a scatter and for long rows
// with column sums on a GPU without clusters, and otherwise one.
std::vector<BoundKernel> describe_task(const TaskContext& context, TaskId task);

// Whether the task's kernel loads from `read` only at the index at which it stores `written`.
bool reads_only_where_it_writes(const GraphFacts& facts, const FusedStep& step, TaskId task, SlotId read,
                                SlotId written);

// A kernel that sets a tensor, which is not empty, to zero.
BoundKernel describe_zero_fill(const GraphFacts& facts, const TensorRef& tensor, const Sizes& shape);

// Whether a loop body adds this value to its caller's memory.
bool is_accumulated(const GraphFacts& facts, ValueId storage);

}  // namespace cutline
