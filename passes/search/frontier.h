// The planner's one search. It legalises and cuts the forms that rewrites propose, and a budget picks among
// the plans. docs/budgets.md describes the method.
#pragma once

#include <deque>
#include <variant>

#include "passes/cut/partitioner.h"
#include "passes/plan.h"
#include "passes/rewrite/form.h"
#include "passes/search/refusal.h"

namespace cutline {

// A form is searched when a pick could first fall on it, and never twice. What is picked does not depend on
// earlier picks. It serves one thread at a time.
class Frontier {
 public:
  // Of equal plans, the earlier form's is picked. The options' peak is not read. `trace` must outlive this.
  Frontier(std::vector<Proposal> proposals, CutOptions options, const Device& device, const Trace* trace);

  // The best plan within `peak`, which may be kSmallestPeak or none. A UserError if binding marks conflict.
  std::variant<Plan, Refusal> pick(std::optional<int64_t> peak) &;
  // This spares a copy of the graph.
  std::variant<Plan, Refusal> pick(std::optional<int64_t> peak) &&;

  // The plans that nothing beats in both peak and time, smallest first. Each is what pick() gives for its
  // peak.
  std::variant<std::vector<FrontierPoint>, Refusal> points();

  // A plan, for a caller that shares memory among several steps.
  struct Offer {
    Totals totals;
    Rank rank;
    // Where plan_of() finds it.
    size_t family = 0, member = 0;
    Recipe recipe;
    // Of the form's legal graph, whatever its sizes.
    size_t structure = 0;
  };

  // The plans that nothing beats in peak, saved bytes, host memory and rank at once.
  std::vector<Offer> offers();
  // The choices that were found for this step at other sizes, priced at these. Nothing if they do not apply.
  std::optional<std::vector<Offer>> offers_like(const std::vector<Offer>& earlier);
  // Any frontier of the same step and options may have made the offer.
  Plan plan_of(const Offer& offer);

 private:
  struct Entry {
    Form form;
    const Proposal* proposal;
    // That of the proposal's own graph.
    Entry* plain;
    bool is_opened = false;
    std::shared_ptr<Graph> legal;
    // Null if the form has no plan at all.
    std::unique_ptr<Partitioner> partitioner;
  };

  struct Found {
    Entry* entry;
    Choice choice;
    Rank rank;
  };

  Partitioner* open(Entry& entry) const;
  static void close(Entry& entry);
  Rank with_form(Rank rank, const Form& form) const;
  Found ranked(Entry& entry, Choice choice) const;
  std::optional<Found> best_within(std::optional<int64_t> peak);
  Plan plan_of(Found found, std::optional<int64_t> peak, bool takes_graph = false) const;
  Refusal refuse(std::optional<int64_t> peak);

  std::vector<Proposal> proposals_;
  CutOptions options_;
  Device device_;
  Hardware hardware_;
  const Trace* trace_;
  // By family. A proposal's own graph is a family of one.
  std::deque<std::vector<Entry>> families_;
  Entry* last_plain_ = nullptr;
};

}  // namespace cutline
