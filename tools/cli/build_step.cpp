#include "tools/cli/build_step.h"

#include <algorithm>
#include <cctype>

#include <CLI/CLI.hpp>

#include "passes/compile.h"
#include "passes/pipeline.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/kernel_cache.h"
#include "tools/cli/cut_options.h"
#include "tools/cli/dump.h"
#include "tools/cli/progress.h"

namespace cutline {

void add_build_options(CLI::App& command, BuildOptions& options) {
  add_cut_options(command, options.cut);
  command
      .add_option("--arch", options.arch, "A GPU generation such as sm_90, or a processor such as x86-64-v3")
      ->type_name("NAME");
  add_dump_option(command, options.dump_directory);
  command.add_flag("--no-cache", options.no_cache, "Neither read nor write the kernel cache");
}

BuiltStep build_step(const Trace& trace, const BuildOptions& options) {
  CutOptions cut = options.cut;
  dump_into(options.dump_directory, cut);
  Plan plan = with_progress("planning", [&] { return plan_step(trace, cut); });
  const Progress progress("compiling kernels");
  Program program = compile(plan.graph, plan.schedule,
                            {.hardware = plan.hardware(),
                             .arch = options.arch,
                             .cache = options.no_cache ? std::filesystem::path() : default_cache_directory(),
                             .dump = cut.dump});
  return {std::move(plan), std::move(program)};
}

}  // namespace cutline
