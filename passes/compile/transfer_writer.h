// Writes the actions that move offloaded buffers to the host and back.
#pragma once

#include <map>

#include "passes/fuse/step_plan.h"

namespace cutline {

class TransferWriter {
 public:
  // `buffers` has one for each lifetime.
  TransferWriter(const StepPlan& plan, const std::vector<BufferId>& buffers);

  // The end of forward is the place before backward's first task.
  void write_before(TaskId task, Pass pass, std::vector<Action>& actions) const;

 private:
  // In the order of their copies.
  struct Place {
    std::vector<BufferId> freed, issued, awaited;
  };

  std::map<std::pair<Pass, TaskId>, Place> places_;
};

}  // namespace cutline
