// The last stage: from a planned step to a program that the runtime executes.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "passes/fuse/step_plan.h"

namespace cutline {

struct CompileOptions {
  // That of the plan, or fusion would not come out as it was planned.
  Hardware hardware;
  // "sm_90" or "x86-64-v3". Empty means sm_80, which newer GPUs also run, or the host's best level.
  std::string arch;
  // Where compiled kernels are kept between runs. Empty means no cache.
  std::filesystem::path cache;
  // Whether the host runs opaque ops. If not, an opaque op is an error that names it.
  bool host_runs_opaque_ops = false;
  // Given the text of each stage, if set.
  std::function<void(std::string_view stage, std::string_view text)> dump;
  // The program then has no gradients, for a caller that takes backward from compile_backward().
  bool forward_only = false;
};

// `graph` is legalised. A SystemError in a build without the code generator.
Program compile(const Graph& graph, const Schedule& schedule, const CompileOptions& options);

// Backward alone, for calls that lack some tangents.
struct PartialProgram {
  // It has only the gradients that the other tangents reach. Its forward pass cannot be run.
  Program program;
  // Where each of its saved buffers comes among those of the whole program.
  std::vector<size_t> saved_positions;
};

PartialProgram compile_backward(const Graph& graph, const Schedule& schedule,
                                std::span<const std::string> absent_tangents, const CompileOptions& options);

}  // namespace cutline
