#include "tools/cli/view_command.h"

#include <iostream>
#include <memory>

#include <CLI/CLI.hpp>

#include "compiler/format/graph_json.h"
#include "compiler/format/words.h"
#include "passes/pipeline.h"
#include "tools/cli/cut_options.h"
#include "tools/cli/progress.h"
#include "tools/viewer/write_report.h"

namespace cutline {
namespace {

struct ViewArguments {
  std::string graph, output;
  CutOptions cut;
};

void view(const ViewArguments& arguments) {
  check_report_path(arguments.output);
  const Trace trace = read_trace(arguments.graph);
  const Plan plan = with_progress("planning", [&] { return plan_step(trace, arguments.cut); });
  with_progress("weighing other plans for the report", [&] { write_report(plan, trace, arguments.output); });
  std::cout << "Wrote " << printable(arguments.output) << ": peak " << format_size(plan.totals.peak_bytes)
            << ", saved " << format_size(plan.totals.saved_bytes) << ".\n";
}

}  // namespace

void add_view_command(CLI::App& app) {
  const auto arguments = std::make_shared<ViewArguments>();
  CLI::App& command = *app.add_subcommand(
      "view", "Write a page that shows what is saved, why, and what it would take to fit");
  command.add_option("graph", arguments->graph, "The graph file, or - for standard input")
      ->required()
      ->type_name("FILE");
  command
      .add_option("-o,--output", arguments->output,
                  "A .html page that works offline, or the graph alone as .svg or .dot")
      ->required()
      ->type_name("FILE");
  add_target_option(command, arguments->cut, "The kernels to plan for (default: the device's kind)");
  add_cut_options(command, arguments->cut);
  command.footer("Example: cutline view step.json -o report.html");
  command.callback([arguments] { view(*arguments); });
}

}  // namespace cutline
