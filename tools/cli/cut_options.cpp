#include "tools/cli/cut_options.h"

#include <CLI/CLI.hpp>

namespace cutline {
namespace {

CLI::Option* add_option(CLI::App& command, CutOptions& options, const std::string& name,
                        const std::string& value, const std::string& help) {
  const auto set = [&options, name](const std::string& text) { set_option(options, name, text); };
  return command.add_option_function<std::string>(name, set, help)->type_name(value);
}

}  // namespace

void add_cut_options(CLI::App& command, CutOptions& options) {
  const std::string group = "Cut options (SIZE is bytes, or 512MiB, 1.5GB, ...)";
  const auto add = [&](const std::string& name, const std::string& value, const std::string& help) {
    add_option(command, options, name, value, help)->group(group);
  };
  add("--peak-memory", "SIZE|min", "The most memory alive at once, inputs apart");
  add("--saved-bytes", "SIZE", "The most that forward may keep for backward");
  add("--host-memory", "SIZE", "Pinned host memory that a GPU may offload saved values to (default 0)");
  add("--objective", "time|flops", "What to minimise: predicted time (default), or recomputed FLOPs");
  add("--model", "traffic|pytorch", "Cutline's cost model (default), or PyTorch's own cut");
  add("--device", "cuda[:N]|h100|a100|cpu|FILE",
      "The machine to plan for (default: the target's, or h100); add +tf32 for TF32");
  add("--distance-base", "B", "Weighs saving by B ^ distance from backward (default 1.01; pytorch 1.1)");
  const auto no_rewrite = [&options] { options.rewrite = false; };
  command.add_flag_callback("--no-rewrite", no_rewrite, "Choose among the graph's own values only")
      ->group(group);
  const auto no_chunk = [&options] { options.chunk = false; };
  command.add_flag_callback("--no-chunk", no_chunk, "Never run a large matmul result in chunks of rows")
      ->group(group);
}

void add_target_option(CLI::App& command, CutOptions& options, const std::string& help) {
  add_option(command, options, "--target", "cpu|cuda", help);
}

}  // namespace cutline
