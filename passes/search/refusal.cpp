#include "passes/search/refusal.h"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "runtime/error.h"

namespace cutline {
namespace {

constexpr size_t kMostListed = 10;

struct Item {
  int64_t bytes;
  ValueId value;
  std::string_view note;
};

std::string list_largest(const CutProblem& problem, std::vector<Item> items) {
  std::ranges::stable_sort(items, std::greater(), &Item::bytes);
  std::string text;
  int64_t unlisted = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    const auto& [bytes, value, note] = items[i];
    if (i >= kMostListed) {
      unlisted += bytes;
    } else if (value == kNone) {
      text += fmt::format("\n  {:>9}  {}", format_size(bytes), note);
    } else {
      text += fmt::format("\n  {:>9}  {}: {}, {}", format_size(bytes), printable(problem.name_of(value)),
                          to_string(problem.graph.type(problem.known_as[value])), note);
    }
  }
  if (items.size() > kMostListed)
    text += fmt::format("\n  {:>9}  in {} smaller", format_size(unlisted), items.size() - kMostListed);
  return text;
}

std::string exactly(int64_t bytes) {
  return bytes < 1000 ? fmt::format("{} bytes", bytes)
                      : fmt::format("{} bytes ({})", bytes, format_size(bytes));
}

std::string_view remedy(const CutOptions& options) {
  return options.model == CutModel::Pytorch
             ? "\nThe pytorch model has only this one cut; the traffic model searches within a budget."
             : "";
}

std::string about_peak(const CutProblem& problem, const CutOptions& options, const Choice& smallest) {
  const StepPlan& step = smallest.step;
  const TaskId moment = std::ranges::max_element(step.live_bytes) - step.live_bytes.begin();
  std::vector<Item> items;
  for (const Lifetime& lifetime : alive_at(step, moment))
    items.push_back({lifetime.bytes, lifetime.value, name_of(lifetime.use)});
  const Task& task = step.tasks[moment];
  return fmt::format("no plan fits a peak of {}. The smallest peak found is {}{}, at '{}' in {}:{}{}",
                     exactly(*options.peak_memory), exactly(step.peak_bytes),
                     options.saved_bytes ? " within the saved-bytes budget" : "",
                     printable(problem.graph.origin_name(problem.graph.nodes[task.nodes.back()])),
                     task.pass == Pass::Forward ? "forward" : "backward",
                     list_largest(problem, std::move(items)), remedy(options));
}

std::string about_saved_bytes(const CutProblem& problem, const CutOptions& options, const Choice& smallest) {
  std::vector<Item> items;
  for (const ValueId value : smallest.saved) {
    const bool bound = problem.rerun_mark[problem.producer(value)] == Recompute::Never;
    items.push_back({problem.bytes[value], value, bound ? "cannot be recomputed" : "saved"});
  }
  return fmt::format("no cut saves at most {}. The smallest found saves {}:{}{}",
                     exactly(*options.saved_bytes), exactly(smallest.totals.saved_bytes),
                     list_largest(problem, std::move(items)), remedy(options));
}

}  // namespace

Refusal refusal_of(const CutProblem& problem, const CutOptions& options, const Choice& nearest) {
  const bool saves_too_much = options.saved_bytes && nearest.totals.saved_bytes > *options.saved_bytes;
  return {(saves_too_much ? about_saved_bytes : about_peak)(problem, options, nearest)};
}

void check_host_memory(const Partitioner& partitioner, const CutOptions& options) {
  if (partitioner.required_host_bytes() <= options.host_memory) return;
  throw BudgetError("the values that are marked offload=must take {} on the host, but host-memory is {}",
                    exactly(partitioner.required_host_bytes()), exactly(options.host_memory));
}

}  // namespace cutline
