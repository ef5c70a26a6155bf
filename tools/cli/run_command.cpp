#include "tools/cli/run_command.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include <CLI/CLI.hpp>

#include "compiler/format/graph_json.h"
#include "runtime/bundle.h"
#include "runtime/cuda/gpu.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/safetensors.h"
#include "runtime/standalone/random_inputs.h"
#include "tools/cli/build_step.h"
#include "tools/cli/cut_options.h"
#include "tools/cli/progress.h"
#include "tools/cli/run_report.h"

namespace cutline {
namespace {

namespace fs = std::filesystem;

struct RunRequest {
  std::string source, seed = "0";
  std::optional<std::string> inputs, outputs;
  BuildOptions build;
  // The options that only make sense for a graph.
  std::vector<const CLI::Option*> build_flags;
  int repeats = 0;
  bool check = false, json = false;
};

struct LoadedStep {
  Program program;
  std::optional<ReferenceCheck> reference;
};

uint64_t parse_seed(const std::string& text) {
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error == std::errc() && end == text.data() + text.size()) return seed;
  throw UserError("--seed must be a whole number from 0 to 2^64 - 1, not '{}'", text);
}

LoadedStep from_bundle(const RunRequest& request) {
  LoadedStep step{load_bundle(request.source)};
  for (const CLI::Option* flag : request.build_flags) {
    if (flag->count() == 0) continue;
    throw UserError("{} has no effect on a bundle, which is already compiled; give it to 'cutline compile'",
                    flag->get_name());
  }
  const Target target = step.program.target;
  if (request.build.cut.target.value_or(target) != target) {
    throw UserError("bundle '{}' was compiled for {}, not {}", request.source, name_of(target),
                    name_of(*request.build.cut.target));
  }
  if (request.check) step.reference.emplace(read_trace(fs::path(request.source) / kBundleGraphFile));
  return step;
}

LoadedStep from_graph(const RunRequest& request) {
  const Trace trace = read_trace(request.source);
  BuildOptions options = request.build;
  options.cut.target = options.cut.target.value_or(Target::Cpu);
  if (options.cut.target == Target::Cuda && options.arch.empty()) options.arch = Gpu().arch();
  LoadedStep step{build_step(trace, options).program};
  if (request.check) step.reference.emplace(trace);
  return step;
}

// A checkpoint may hold more than the step needs, but a spare tensor may also be a misspelt one.
NamedTensors read_inputs(const std::string& file, const Program& program) {
  NamedTensors spare = read_safetensors(file);
  NamedTensors inputs;
  for (const Input& input : program.inputs) inputs.insert(spare.extract(input.name));
  if (!spare.empty()) {
    fmt::print(stderr, "cutline: warning: {} has '{}'{}, which the step has no input for\n", file,
               spare.begin()->first, spare.size() > 1 ? fmt::format(" and {} more", spare.size() - 1) : "");
  }
  return inputs;
}

[[noreturn]] void fail_check(const std::vector<Difference>& differences) {
  const Difference& worst = differences.front();
  const std::string how = std::isinf(worst.error) ? "has a wrong NaN, infinity or integer"
                                                  : fmt::format("is off by {:.1e}, where {:.1e} is allowed",
                                                                worst.error, worst.allowed);
  throw InternalError("check failed: {} of {} results differ from the interpreter's; '{}' {}",
                      std::ranges::count(differences, false, &Difference::passes), differences.size(),
                      worst.name, how);
}

void run_source(const RunRequest& request) {
  const uint64_t seed = parse_seed(request.seed);
  if (request.outputs) check_writable(*request.outputs);
  std::error_code ignored;
  const bool is_bundle = fs::is_directory(request.source, ignored);
  const auto [program, reference] = is_bundle ? from_bundle(request) : from_graph(request);

  check_step_fits(program);
  const NamedTensors inputs =
      request.inputs ? read_inputs(*request.inputs, program)
                     : with_progress("drawing inputs", [&] { return random_inputs(program, seed); });
  const StepResult result = with_progress("running", [&] { return run_step(program, inputs, seed); });
  if (request.outputs) write_safetensors(*request.outputs, result.tensors);

  RunReport report{.program = program, .result = result, .seed = seed, .random_inputs = !request.inputs};
  if (request.repeats > 0)
    report.warm_seconds =
        with_progress("timing", [&] { return time_step(program, inputs, seed, request.repeats); });
  if (reference)
    report.differences =
        with_progress("checking", [&] { return reference->compare(inputs, seed, result.tensors); });
  request.json ? print_json(report) : print_summary(report);
  if (!report.passes()) fail_check(*report.differences);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto request = std::make_shared<RunRequest>();
  CLI::App& command =
      *app.add_subcommand("run", "Run one step, forward and backward, from a graph or a bundle.");
  command
      .add_option("GRAPH", request->source, "The graph file, - for standard input, or a bundle's directory")
      ->required()
      ->type_name("");
  add_target_option(command, request->build.cut,
                    "Where to run: by default the CPU, or a bundle's own target");
  command
      .add_option("--inputs", request->inputs,
                  "A safetensors file keyed by input name; by default random inputs")
      ->type_name("FILE");
  command
      .add_option("--outputs", request->outputs,
                  "Write the outputs and each grad.INPUT to a safetensors file")
      ->type_name("FILE");
  command.add_option("--seed", request->seed, "For random ops and random inputs; 0 by default")
      ->type_name("N");
  command
      .add_option("--repeat", request->repeats, "Also time this many warm steps, one straight after another")
      ->check(CLI::Range(1, 1'000'000))
      ->type_name("N");
  command.add_flag("--check", request->check, "Compare the results with the reference interpreter's");
  command.add_flag("--json", request->json, "Print one JSON object");

  const auto all_flags = [&] { return std::as_const(command).get_options(); };
  const auto earlier = std::ssize(all_flags());
  add_build_options(command, request->build);
  request->build_flags = all_flags();
  request->build_flags.erase(request->build_flags.begin(), request->build_flags.begin() + earlier);

  command.footer(
      "Examples:\n  cutline run step.json --check\n"
      "  cutline run step.bundle --inputs batch.safetensors --outputs gradients.safetensors");
  command.callback([request] { run_source(*request); });
}

}  // namespace cutline
