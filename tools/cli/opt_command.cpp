#include "tools/cli/opt_command.h"

#include <iostream>
#include <memory>

#include <CLI/CLI.hpp>

#include "compiler/format/graph_json.h"
#include "compiler/ir/text.h"
#include "passes/pipeline.h"
#include "tools/cli/cut_options.h"

namespace cutline {
namespace {

struct OptArguments {
  std::string file;
  std::vector<std::string> passes;
  CutOptions cut;
};

std::string optimized(OptArguments arguments) {
  const GraphFile file = read_graph_file(arguments.file);
  GraphText text = parse_graph_text(file.bytes, file.where);
  std::erase(arguments.passes, "");
  run_stages(text, arguments.passes, arguments.cut);
  return text.schedule ? to_text(text.graph, *text.schedule) : to_text(text.graph);
}

}  // namespace

void add_opt_command(CLI::App& app) {
  const auto arguments = std::make_shared<OptArguments>();
  CLI::App& command =
      *app.add_subcommand("opt", "Run passes on the text that --dump writes, and print the result");
  command.add_option("file", arguments->file, "A graph's text form, or - for standard input")
      ->required()
      ->type_name("FILE");
  command
      .add_option(
          "--passes", arguments->passes,
          "In order, any of differentiate, simplify, contractions, batch, constants, rewrite, attention, "
          "chunk, legalize and schedule")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_target_option(command, arguments->cut, "The kernels to prepare for (default: the device's kind)");
  add_cut_options(command, arguments->cut);
  command.footer("Example: cutline opt stages/000-lower.txt --passes differentiate,simplify");
  command.callback([arguments] { std::cout << optimized(*arguments); });
}

}  // namespace cutline
