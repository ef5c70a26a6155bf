#include "passes/report/link_report.h"

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "passes/cut/problem.h"

namespace cutline {
namespace {

// Of each pass.
constexpr size_t kMostRows = 6;

std::string_view direction_of(Pass pass) { return pass == Pass::Forward ? "to the host" : "to the card"; }

}  // namespace

std::vector<LinkCopy> link_copies(const Plan& plan) {
  if (plan.step.transfers.empty()) return {};
  const CutProblem problem(plan.graph, !plan.options.rewrites());
  std::vector<LinkCopy> copies;
  for (const Transfer& transfer : plan.step.transfers) {
    const Lifetime& lifetime = plan.step.lifetimes[transfer.lifetime];
    copies.push_back({lifetime.value, problem.name_of(lifetime.value), lifetime.bytes, transfer});
  }
  return copies;
}

std::string link_section(const Plan& plan, bool all) {
  const std::vector<LinkCopy> copies = link_copies(plan);
  if (copies.empty()) return "";
  TextTable table("lrlrrr");
  table.add({"", "", "", "from", "to", "card waits"});
  double busy = 0;
  for (const Pass pass : {Pass::Forward, Pass::Backward}) {
    size_t count = 0;
    int64_t unlisted = 0;
    double unlisted_stall = 0, first = 0, last = 0;
    for (const auto& [value, name, bytes, transfer] : copies) {
      if (transfer.pass != pass) continue;
      busy += transfer.ends - transfer.begins;
      if (++count <= kMostRows || all) {
        table.add({std::string(direction_of(pass)), format_size(bytes), name, format_seconds(transfer.begins),
                   format_seconds(transfer.ends), transfer.stall > 0 ? format_seconds(transfer.stall) : ""});
        continue;
      }
      if (count == kMostRows + 1) first = transfer.begins;
      last = transfer.ends;
      unlisted += bytes;
      unlisted_stall += transfer.stall;
    }
    if (unlisted == 0) continue;
    table.add({std::string(direction_of(pass)), format_size(unlisted),
               fmt::format("({} more)", count - kMostRows), format_seconds(first), format_seconds(last),
               unlisted_stall > 0 ? format_seconds(unlisted_stall) : ""});
  }
  return fmt::format("The link, as predicted: busy for {}, of which {} is not hidden\n{}\n",
                     format_seconds(busy), format_seconds(plan.totals.stalled_seconds), table.text());
}

std::string journey_of(std::span<const LinkCopy> copies, ValueId value) {
  std::string legs;
  double stall = 0;
  for (const LinkCopy& copy : copies) {
    if (copy.value != value) continue;
    legs += fmt::format("{}{} from {} to {}", legs.empty() ? "" : ", and ", direction_of(copy.transfer.pass),
                        format_seconds(copy.transfer.begins), format_seconds(copy.transfer.ends));
    stall += copy.transfer.stall;
  }
  return fmt::format("It is predicted to travel {}. {}", legs,
                     stall > 0 ? fmt::format("The card waits {} for that.", format_seconds(stall))
                               : "Other work hides all of that.");
}

}  // namespace cutline
