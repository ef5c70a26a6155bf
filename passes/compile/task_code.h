// What each task of a plan compiles to, as text for a person. It needs no code generator, and opaque ops are
// no obstacle.
#pragma once

#include "passes/compile/action_writer.h"

namespace cutline {

class TaskCode {
 public:
  // `graph` is legalised for `hardware`, and must outlive this.
  TaskCode(const Graph& graph, const Schedule& schedule, const Hardware& hardware);

  // In order: each kernel as the code generator gets it, each call, and the start and end of each loop.
  std::vector<std::string> of(TaskId task);

 private:
  void append(const std::vector<Action>& actions, std::vector<std::string>& texts) const;

  const GraphFacts facts_;
  const FusedStep step_;
  ProgramTables tables_;
  std::vector<int64_t> buffer_bytes_;
  const ActionWriter writer_;
};

}  // namespace cutline
