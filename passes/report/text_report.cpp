#include "passes/report/text_report.h"

#include <algorithm>
#include <functional>
#include <map>

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "passes/report/chunk_report.h"
#include "passes/report/link_report.h"

namespace cutline {
namespace {

constexpr size_t kMostRows = 20;
constexpr size_t kMostNamesInRow = 4;

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string some_of(const std::vector<std::string>& names, bool all) {
  const size_t shown = all ? names.size() : std::min(names.size(), kMostNamesInRow);
  std::string text;
  for (size_t i = 0; i < shown; ++i) text += (i > 0 ? ", " : "") + printable(names[i]);
  return shown == names.size() ? text : fmt::format("{} and {} more", text, names.size() - shown);
}

std::string saved_section(std::string_view title, const std::vector<SavedValue>& values, bool all) {
  if (values.empty()) return fmt::format("{}: nothing\n\n", title);
  const size_t shown = all ? values.size() : std::min(values.size(), kMostRows);
  TextTable table("rllll");
  int64_t total = 0, unlisted = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const SavedValue& value = values[i];
    total += value.bytes;
    if (i >= shown) unlisted += value.bytes;
    if (i < shown)
      table.add(
          {format_size(value.bytes), value.name, to_string(value.type), value.origin.op, value.origin.scope});
  }
  if (shown < values.size())
    table.add({format_size(unlisted), fmt::format("({} more)", values.size() - shown)});
  return fmt::format("{}: {}, {}\n{}\n", title, counted(values.size(), "value"), format_size(total),
                     table.text());
}

// One row for each op, those with the most FLOPs first.
std::string recomputed_section(std::string_view title, const std::vector<RecomputedNode>& nodes, bool all) {
  if (nodes.empty()) return fmt::format("{}: nothing\n\n", title);
  struct Group {
    double flops = 0;
    std::vector<std::string> names;
  };
  std::map<std::string, Group> by_op;
  for (const RecomputedNode& node : nodes) {
    Group& group = by_op[node.origin.op];
    group.flops += static_cast<double>(node.flops);
    group.names.push_back(node.origin.name);
  }
  std::vector<std::pair<std::string, Group>> groups(by_op.begin(), by_op.end());
  std::ranges::stable_sort(groups, std::greater(), [](const auto& entry) {
    return std::pair(entry.second.flops, entry.second.names.size());
  });
  TextTable table("rlrl");
  for (const auto& [op, group] : groups) {
    table.add({std::to_string(group.names.size()), op, group.flops > 0 ? format_flops(group.flops) : "",
               some_of(group.names, all)});
  }
  return fmt::format("{}: {}\n{}\n", title, counted(nodes.size(), "node"), table.text());
}

// One row for each choice, in the order of first use.
std::string contractions_section(const ContractionNotes& notes, bool all) {
  if (notes.empty()) return "";
  std::vector<std::string> choices;
  std::map<std::string, std::vector<std::string>> nodes;
  for (const auto& [node, choice] : notes) {
    if (!nodes.contains(choice)) choices.push_back(choice);
    if (nodes[choice].empty() || nodes[choice].back() != node) nodes[choice].push_back(node);
  }
  const size_t shown = all ? choices.size() : std::min(choices.size(), kMostRows);
  std::string text = "Contractions\n";
  for (size_t i = 0; i < shown; ++i)
    text += fmt::format("  {}: {}\n", some_of(nodes[choices[i]], all), choices[i]);
  return text + (shown < choices.size() ? fmt::format("  ({} more)\n\n", choices.size() - shown) : "\n");
}

std::string share_recomputed(const Totals& totals) {
  const double share = static_cast<double>(totals.recomputed_flops) /
                       static_cast<double>(std::max<int64_t>(totals.forward_flops, 1));
  return fmt::format("{:.1f}%", 100 * share);
}

struct Column {
  std::string title;
  Totals totals;
};

// After each baseline comes how far `subject` is above it.
std::string totals_table(const Column& subject, const std::vector<Column>& baselines) {
  TextTable table("l" + std::string(1 + 2 * baselines.size(), 'r'));
  std::vector<std::string> titles{"", subject.title},
      shares{"  as a share of forward's", share_recomputed(subject.totals)};
  for (const Column& baseline : baselines) {
    titles.insert(titles.end(), {baseline.title, "difference"});
    shares.insert(shares.end(), {share_recomputed(baseline.totals), ""});
  }
  table.add(std::move(titles));
  const auto row = [&](const char* title, auto total, auto format) {
    std::vector<std::string> cells{title, format(std::invoke(total, subject.totals))};
    for (const Column& baseline : baselines) {
      const auto excess = std::invoke(total, subject.totals) - std::invoke(total, baseline.totals);
      cells.push_back(format(std::invoke(total, baseline.totals)));
      cells.push_back(excess == 0 ? "0" : (excess > 0 ? "+" : "") + format(excess));
    }
    table.add(std::move(cells));
  };
  row("saved", &Totals::saved_bytes, format_size);
  row("peak memory", &Totals::peak_bytes, format_size);
  const bool offloads =
      subject.totals.memory.host > 0 ||
      std::ranges::any_of(baselines, [](const Column& one) { return one.totals.memory.host > 0; });
  if (offloads) row("host memory", [](const Totals& totals) { return totals.memory.host; }, format_size);
  row("matrix work recomputed", &Totals::recomputed_flops,
      [](int64_t flops) { return format_flops(static_cast<double>(flops)); });
  table.add(std::move(shares));
  row("launches", &Totals::launches, [](int64_t count) { return std::to_string(count); });
  row("predicted traffic", &Totals::traffic_bytes, format_size);
  row("predicted time", &Totals::seconds, format_seconds);
  if (offloads) row("  waiting for copies", &Totals::stalled_seconds, format_seconds);
  return table.text();
}

std::string heading(const Plan& plan) {
  const CutOptions& options = plan.options;
  std::string text = fmt::format(
      "{}: {} model, distance base {}, device {}", plan.graph.name.empty() ? "step" : plan.graph.name,
      options.model == CutModel::Pytorch ? "pytorch" : "traffic", options.base(), plan.device.name);
  if (options.objective == Objective::Flops) text += ", fewest FLOPs";
  if (options.saved_bytes) text += ", saving at most " + format_size(*options.saved_bytes);
  if (options.peak_memory)
    text += *options.peak_memory == kSmallestPeak ? ", smallest peak"
                                                  : ", peak at most " + format_size(*options.peak_memory);
  if (options.host_memory > 0) text += ", host memory at most " + format_size(options.host_memory);
  return printable(text) + "\n\n";
}

std::string gap_line(const Plan& plan) {
  if (!plan.gap) return "";
  const auto format = plan.options.objective == Objective::Flops ? format_flops : format_seconds;
  return fmt::format("\nThis cut costs {}. None within the budget costs less than {}: a gap of {}.\n",
                     format(plan.gap->cost), format(plan.gap->lower_bound),
                     format(plan.gap->cost - plan.gap->lower_bound));
}

std::string differences(const Comparison& comparison, std::string_view first, std::string_view second,
                        bool all) {
  return saved_section(fmt::format("Saved only by {}", first), comparison.saved_by_first, all) +
         saved_section(fmt::format("Saved only by {}", second), comparison.saved_by_second, all) +
         recomputed_section(fmt::format("Recomputed only by {}", first), comparison.recomputed_by_first,
                            all) +
         recomputed_section(fmt::format("Recomputed only by {}", second), comparison.recomputed_by_second,
                            all) +
         totals_table({std::string(second), comparison.second}, {{std::string(first), comparison.first}});
}

}  // namespace

std::string plan_table(const Plan& plan, bool all) {
  const CutSummary summary = summarize(plan);
  std::vector<Column> baselines{{"saving everything", plan.saving_everything}};
  if (plan.default_cut) baselines.push_back({"default cut", *plan.default_cut});
  const std::string kept = kept_whole_lines(plan.chunks.kept_whole);
  std::vector<SavedValue> on_device, offloaded;
  for (const SavedValue& value : summary.saved) (value.is_offloaded ? offloaded : on_device).push_back(value);
  const std::string pieces =
      summary.in_pieces.empty() ? "" : fmt::format("Run in pieces: {}\n\n", some_of(summary.in_pieces, all));
  return heading(plan) + chunked_section(plan.chunks.chunked, all) + pieces + kept +
         (kept.empty() ? "" : "\n") + contractions_section(plan.contractions, all) +
         saved_section("Saved", on_device, all) +
         (offloaded.empty() ? "" : saved_section("Offloaded", offloaded, all)) + link_section(plan, all) +
         recomputed_section("Recomputed", summary.recomputed, all) +
         totals_table({"this cut", plan.totals}, baselines) + gap_line(plan);
}

std::string comparison_table(const Comparison& comparison, bool all) {
  return fmt::format("Saved by both: {}\n\n", counted(comparison.saved_by_both, "value")) +
         differences(comparison, "this cut", "the other", all);
}

std::string explanation_text(const Explanation& explanation, bool all) {
  const Reason& reason = explanation.reason;
  const bool saved = reason.fate == Fate::Saved || reason.fate == Fate::Offloaded;
  std::string text =
      fmt::format("{}: {}, {}, is {}.\n{}\n", printable(explanation.name), to_string(explanation.type),
                  format_size(explanation.type.bytes()), name_of(reason.fate), printable(reason.text));
  if (!reason.backward_readers.empty())
    text += fmt::format("Backward reads it in {}.\n", some_of(reason.backward_readers, all));
  if (!explanation.obstacle.empty())
    text += fmt::format("\nIf it were {}, {}\n", saved ? "recomputed" : "saved", explanation.obstacle);
  if (!explanation.otherwise) return text;
  return text +
         fmt::format("\nThe other choice is the best plan that {} it.\n\n",
                     saved ? "does not save" : "does not recompute") +
         differences(*explanation.otherwise, "this cut", "the other", all);
}

std::string frontier_table(std::span<const Totals> frontier, const Device& device) {
  const bool offloads = std::ranges::any_of(frontier, [](const Totals& one) { return one.memory.host > 0; });
  TextTable table(offloads ? "rrrrrrr" : "rrrrrr");
  const auto add = [&](std::vector<std::string> cells, std::string host) {
    if (offloads) cells.insert(cells.begin() + 3, std::move(host));
    table.add(std::move(cells));
  };
  add({"--peak-memory", "peak", "saved", "recomputed", "predicted time", "slower by"}, "offloaded");
  for (const Totals& totals : frontier) {
    const double fastest = frontier.back().seconds;
    add({std::to_string(totals.peak_bytes), format_size(totals.peak_bytes), format_size(totals.saved_bytes),
         share_recomputed(totals), format_seconds(totals.seconds),
         fmt::format("{:.1f}%", fastest > 0 ? 100 * (totals.seconds / fastest - 1) : 0)},
        format_size(totals.memory.host));
  }
  return fmt::format("{} on {}. 'recomputed' is a share of forward's matrix work.\n\n{}",
                     counted(frontier.size(), "plan"), printable(device.name), table.text());
}

}  // namespace cutline
