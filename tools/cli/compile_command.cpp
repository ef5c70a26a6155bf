#include "tools/cli/compile_command.h"

#include <algorithm>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "compiler/format/graph_json.h"
#include "compiler/format/words.h"
#include "compiler/ir/kernel_limits.h"
#include "runtime/bundle.h"
#include "runtime/cuda/gpu.h"
#include "runtime/error.h"
#include "tools/cli/build_step.h"
#include "tools/cli/cut_options.h"

namespace cutline {
namespace {

using Json = nlohmann::ordered_json;

struct CompileRequest {
  std::string graph, bundle;
  BuildOptions build;
  bool json = false;
};

// The plan's kernels and matmuls, with each loop replaced by those inside it.
std::vector<Task> leaf_tasks(const BuiltStep& built) {
  const bool has_clusters = arch_number(built.program.arch) >= kFirstArchWithClusters;
  std::vector<Task> leaves;
  for (const Task& task : built.plan.step.tasks) {
    for (Task leaf : task.inner ? *task.inner : std::vector{task}) {
      leaf.pass = task.pass;
      if (has_clusters) {
        leaf.bytes_read -= leaf.bytes_spared_by_clusters;
        leaf.launches -= leaf.launches_spared_by_clusters;
      }
      if (leaf.launches > 0) leaves.push_back(std::move(leaf));
    }
  }
  return leaves;
}

std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// The nodes of the user's graph that a task has a part in.
std::vector<std::string> origins_of(const Graph& graph, const Task& task) {
  std::vector<std::string> names;
  for (const NodeId node : task.nodes) {
    std::string name = graph.origin_name(graph.nodes[node]);
    if (std::ranges::find(names, name) == names.end()) names.push_back(std::move(name));
  }
  return names;
}

// Loops can make hundreds of thousands of launches, so they are printed as they come, one a line.
void print_json(const BuiltStep& built) {
  const auto& [plan, program] = built;
  std::string head = text_of({{"name", program.name},
                              {"target", name_of(program.target)},
                              {"arch", program.arch},
                              {"peak_bytes", program.peak_bytes},
                              {"saved_bytes", plan.totals.saved_bytes},
                              {"distinct_kernels", program.kernels.size()}});
  head.pop_back();
  fmt::print("{},\"kernels\":[", head);
  const char* separator = "\n";
  for (const Task& task : leaf_tasks(built)) {
    const std::string nodes = text_of(origins_of(plan.graph, task));
    for (int64_t launch = 0; launch < task.launches; ++launch) {
      // A task's bytes are totals. Its launches share them evenly, so that the entries still add up.
      const auto share = [&](int64_t total) {
        return total / task.launches + (launch < total % task.launches);
      };
      fmt::print(R"({}{{"kind":"{}","pass":"{}","bytes_read":{},"bytes_written":{},"nodes":{}}})",
                 std::exchange(separator, ",\n"), task.kind == TaskKind::Matmul ? "matmul" : "fused",
                 task.pass == Pass::Forward ? "forward" : "backward", share(task.bytes_read),
                 share(task.bytes_written), nodes);
    }
  }
  fmt::print("]}}\n");
}

void print_summary(const BuiltStep& built, const std::string& bundle) {
  const auto& [plan, program] = built;
  fmt::print("Compiled {} for {} ({}) into {}\n\n", program.name.empty() ? "the step" : program.name,
             name_of(program.target), program.arch, bundle);
  constexpr std::string_view kRow = "  {:<24}{:>10}{:>12}{:>12}\n";
  fmt::print(kRow, "predicted", "launches", "read", "written");
  const std::vector<Task> tasks = leaf_tasks(built);
  for (const Pass pass : {Pass::Forward, Pass::Backward}) {
    for (const TaskKind kind : {TaskKind::Fused, TaskKind::Matmul}) {
      Task total{.launches = 0};
      for (const Task& task : tasks) {
        if (task.pass != pass || task.kind != kind) continue;
        total.launches += task.launches;
        total.bytes_read += task.bytes_read;
        total.bytes_written += task.bytes_written;
      }
      if (total.launches == 0) continue;
      const std::string label = fmt::format("{} {}", pass == Pass::Forward ? "forward" : "backward",
                                            kind == TaskKind::Fused ? "fused kernels" : "matmuls");
      fmt::print(kRow, label, total.launches, format_size(total.bytes_read),
                 format_size(total.bytes_written));
    }
  }
  fmt::print("\nDistinct kernels: {}. Saved for backward: {}. Peak memory: {}.\n", program.kernels.size(),
             format_size(plan.totals.saved_bytes), format_size(program.peak_bytes));
}

void compile_graph(const CompileRequest& request) {
  if (!request.build.cut.target) throw UserError("--target is required: cuda or cpu");
  check_bundle_destination(request.bundle);
  const Trace trace = read_trace(request.graph);
  const BuiltStep built = build_step(trace, request.build);
  save_bundle(built.program, request.bundle, write_trace(trace));
  request.json ? print_json(built) : print_summary(built, request.bundle);
}

}  // namespace

void add_compile_command(CLI::App& app) {
  const auto request = std::make_shared<CompileRequest>();
  CLI::App& command =
      *app.add_subcommand("compile", "Compile a graph into a bundle of kernels. Needs no GPU.");
  command.add_option("GRAPH", request->graph, "The graph file, or - for standard input")
      ->required()
      ->type_name("");
  add_target_option(command, request->build.cut, "What the kernels are for (required)");
  command
      .add_option("-o,--output", request->bundle, "The bundle's directory: new, empty, or an earlier bundle")
      ->required()
      ->type_name("BUNDLE_DIR");
  command.add_flag("--json", request->json, "Print one JSON object, with an entry for each launch");
  add_build_options(command, request->build);
  command.footer(
      "Example:\n  cutline compile step.json --target cuda --arch sm_90 --peak-memory 20GiB -o step.bundle");
  command.callback([request] { compile_graph(*request); });
}

}  // namespace cutline
