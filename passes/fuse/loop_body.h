// A loop body is planned once, like a forward pass of its own. Its buffers lie at fixed offsets in one arena,
// which every trip reuses.
#pragma once

#include "passes/fuse/fused_step.h"
#include "runtime/arena.h"

namespace cutline {

struct PlannedBody {
  PlannedBody(const Graph& body, const Hardware& hardware);

  // Appends its kernels and matmuls, as totals over `trips`.
  void append_tasks(int64_t trips, std::vector<Task>& tasks) const;

  GraphFacts facts;
  FusedStep step;
  // With an offset for each lifetime.
  Arena arena;
};

}  // namespace cutline
