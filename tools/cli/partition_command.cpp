#include "tools/cli/partition_command.h"

#include <iostream>
#include <memory>

#include <CLI/CLI.hpp>
#include <malloc.h>

#include "compiler/format/graph_json.h"
#include "passes/pipeline.h"
#include "passes/report/json_report.h"
#include "passes/report/text_report.h"
#include "runtime/error.h"
#include "tools/cli/cut_options.h"
#include "tools/cli/dump.h"
#include "tools/cli/progress.h"

namespace cutline {
namespace {

struct PartitionArguments {
  std::string graph, dump_directory;
  CutOptions cut;
  bool json = false, all = false, frontier = false;
  std::optional<std::string> explain;
  std::vector<std::string> compare;
};

CutOptions with_changes(CutOptions options, const std::vector<std::string>& changes) {
  for (const std::string& change : changes) set_option(options, change);
  return options;
}

std::string as_text(const Plan& plan, const ReportExtras& extras, bool all) {
  std::string text;
  const auto append = [&](const std::string& section) { text += (text.empty() ? "" : "\n") + section; };
  if (extras.explanation) append(explanation_text(*extras.explanation, all));
  if (extras.comparison) append(comparison_table(*extras.comparison, all));
  if (extras.frontier) append(frontier_table(*extras.frontier, plan.device));
  return text.empty() ? plan_table(plan, all) : text;
}

// Each pass frees the graph before it. Handing those pages back and touching new ones takes a tenth of the
// time.
void keep_freed_memory() {
#ifdef __GLIBC__
  ::mallopt(M_TOP_PAD, 16 << 20);
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
#endif
}

std::string partition(const PartitionArguments& arguments) {
  keep_freed_memory();
  const CutOptions other = with_changes(arguments.cut, arguments.compare);
  const Trace trace = read_trace(arguments.graph);
  const Progress progress("planning");
  CutOptions cut = arguments.cut;
  dump_into(arguments.dump_directory, cut);
  const Plan plan = plan_step(trace, cut);
  ReportExtras extras;
  if (arguments.explain) extras.explanation = explain(plan, *arguments.explain, &trace);
  if (!arguments.compare.empty())
    extras.comparison = compare(summarize(plan), summarize(plan_step(trace, other)));
  if (arguments.frontier) extras.frontier = step_frontier(trace, arguments.cut);
  return arguments.json ? plan_json(plan, extras) : as_text(plan, extras, arguments.all);
}

}  // namespace

void add_partition_command(CLI::App& app) {
  const auto arguments = std::make_shared<PartitionArguments>();
  CLI::App& command =
      *app.add_subcommand("partition", "Choose what to save and what to recompute, and report it");
  command.add_option("graph", arguments->graph, "The graph file, or - for standard input")
      ->required()
      ->type_name("FILE");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.add_flag("--all", arguments->all, "List every value and node, however many");
  command
      .add_option("--explain", arguments->explain,
                  "Say why a value is saved or not, and what the other choice costs")
      ->type_name("VALUE");
  command.add_flag("--frontier", arguments->frontier, "List the trade-off between peak memory and time");
  command
      .add_option("--compare", arguments->compare,
                  "Compare with the cut under a changed option; may be repeated")
      ->type_name("OPTION=VALUE")
      ->allow_extra_args(false);
  add_dump_option(command, arguments->dump_directory);
  add_target_option(command, arguments->cut, "The kernels to plan for (default: the device's kind)");
  add_cut_options(command, arguments->cut);
  command.footer(
      "Example: cutline partition step.json --peak-memory 20GiB --compare model=pytorch --compare "
      "peak-memory=none");
  command.callback([arguments] { std::cout << partition(*arguments); });
}

}  // namespace cutline
