// Picks the saved values that go to the host: those that are marked, and then a recipe's share of each
// stage's.
#pragma once

#include <algorithm>

#include "passes/cut/scheduler.h"

namespace cutline {

class Offloader {
 public:
  // All three must outlive it. Only a GPU offloads: elsewhere the host's memory is the device's.
  Offloader(const CutProblem& problem, const Stages& stages, const StepPlanner& planner, Target target,
            int64_t host_memory);

  // Zero if nothing can be offloaded.
  int64_t host_memory() const { return host_memory_; }
  // What the values that must be offloaded take. Nothing may be picked if that is more.
  int64_t required_bytes() const;
  bool has_preferences() const { return host_memory_ > 0 && std::ranges::count(marks_, Offload::Prefer) > 0; }

  // It never takes more than the host's memory.
  Offloading choose(const std::vector<ValueId>& saved, const Recipe& recipe) const;

 private:
  int64_t pinned_bytes(ValueId value) const { return pinned_size(planner_.bytes_of(value)); }

  const Stages& stages_;
  const StepPlanner& planner_;
  int64_t host_memory_;
  // For each value. What the caller holds, such as an output, stays.
  std::vector<bool> stays_;
  std::vector<Offload> marks_;
};

}  // namespace cutline
