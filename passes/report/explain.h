// Why a value is saved or not, and what the other choice would cost.
#pragma once

#include "passes/report/link_report.h"
#include "passes/report/summary.h"

namespace cutline {

enum class Fate : uint8_t { Saved, Recomputed, NotSaved, Offloaded };

constexpr std::string_view name_of(Fate fate) {
  constexpr std::string_view kNames[] = {"saved", "recomputed", "not saved", "offloaded"};
  return kNames[static_cast<int>(fate)];
}

struct Reason {
  Fate fate = Fate::NotSaved;
  // One or two sentences.
  std::string text;
  // The user's nodes that read the value in backward.
  std::vector<std::string> backward_readers;
};

// Answers for any value of one plan without planning again, so a report can ask about them all.
class Reasons {
 public:
  // `plan` must outlive this.
  explicit Reasons(const Plan& plan);

  const CutProblem& problem() const { return problem_; }
  Reason of(ValueId value) const;

 private:
  std::string why_saved(ValueId value) const;
  std::string why_offloaded(ValueId value) const;
  std::string why_recomputed(ValueId value) const;
  Reason of_storage(ValueId value) const;

  const Plan& plan_;
  CutProblem problem_;
  std::vector<bool> in_forward_, in_backward_;
  std::vector<LinkCopy> copies_;
};

struct Explanation {
  std::string name;
  TensorType type;
  Reason reason;
  // The plan beside the best one that makes the other choice under the same options, if there is one.
  std::optional<Comparison> otherwise;
  // If there is a choice but no such plan, why not.
  std::string obstacle;
};

// `name` is a value's name, or one that a report gave it. `trace` is what the plan was made from, if known.
// A UserError if there is no such value.
Explanation explain(const Plan& plan, std::string_view name, const Trace* trace = nullptr);

}  // namespace cutline
