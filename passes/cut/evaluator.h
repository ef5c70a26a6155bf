// Evaluates a candidate by fusing its schedule and placing its buffers, exactly as compilation will.
#pragma once

#include <compare>

#include "passes/cost/cost_model.h"
#include "passes/cut/choice.h"
#include "passes/cut/offloader.h"
#include "passes/options.h"

namespace cutline {

// Less is better.
struct Rank {
  int64_t broken_marks = 0;
  // Zero under the time objective.
  int64_t flops = 0;
  double seconds = 0;

  auto operator<=>(const Rank&) const = default;
};

class Evaluator {
 public:
  // `problem` must outlive the evaluator.
  Evaluator(const CutProblem& problem, const Hardware& hardware, Device device, const CutOptions& options);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  const CutProblem& problem() const { return problem_; }
  const Stages& stages() const { return stages_; }
  const Device& device() const { return device_; }
  const Offloader& offloader() const { return offloader_; }
  // That of the target's device, which copies are timed by.
  CostModel link() const { return CostModel(hardware_.device); }

  Choice evaluate(const Recipe& recipe) const;
  // The same with nothing offloaded, whatever the marks say.
  Choice evaluate_on_device(const Recipe& recipe) const { return evaluate(recipe, false); }
  // At least evaluate's, without the fusion.
  int64_t saved_bytes(const Recipe& recipe) const;
  // Nothing if the choice breaks a binding mark or saves what is not on offer.
  std::optional<Rank> rank(const Choice& choice) const;

 private:
  Choice evaluate(const Recipe& recipe, bool offloads) const;
  void count_transfers(Choice& choice) const;

  const CutProblem& problem_;
  Hardware hardware_;
  Device device_;
  Objective objective_;
  Stages stages_;
  Scheduler scheduler_;
  StepPlanner planner_;
  Offloader offloader_;
};

}  // namespace cutline
