// From a graph to a program, as both `compile` and `run` do it.
#pragma once

#include <string>

#include "compiler/format/trace.h"
#include "passes/plan.h"

namespace CLI {
class App;
}

namespace cutline {

struct BuildOptions {
  CutOptions cut;
  std::string arch, dump_directory;
  bool no_cache = false;
};

// The cut options, --arch, --dump and --no-cache. `options` must outlive `command`.
void add_build_options(CLI::App& command, BuildOptions& options);

struct BuiltStep {
  Plan plan;
  Program program;
};

BuiltStep build_step(const Trace& trace, const BuildOptions& options);

}  // namespace cutline
