#include "cutline/passes/pipeline.h"

#include <algorithm>
#include <utility>

#include "cutline/compiler/aten/lower.h"
#include "cutline/compiler/format/trace.h"
#include "cutline/compiler/ir/text.h"
#include "cutline/compiler/ir/verify.h"
#include "cutline/passes/attention.h"
#include "cutline/passes/autodiff.h"
#include "cutline/passes/chunk.h"
#include "cutline/passes/contractions.h"
#include "cutline/passes/legalize.h"
#include "cutline/passes/partition/marked_constants.h"
#include "cutline/passes/partition/partitioner.h"
#include "cutline/passes/rewrites.h"
#include "cutline/passes/rewrites/volatile_tensors.h"
#include "cutline/passes/simplify.h"
#include "cutline/runtime/error.h"

namespace cutline {
namespace {

std::string to_text(const Graph& graph, const Schedule& schedule) {
  std::string text = "forward\n";
  for (const NodeId id : schedule.forward) text += "  " + to_text(graph, graph.nodes[id]) + "\n";
  text += "backward\n";
  for (const NodeId id : schedule.backward) text += "  " + to_text(graph, graph.nodes[id]) + "\n";
  return text;
}

// Totals over a schedule, which may run a node several times, must fit in 64 bits.
void check_totals(const Graph& graph) {
  double bytes = 0, flops = 0;
  for (const Value& value : graph.values) bytes += static_cast<double>(value.type.bytes());
  for (const Node& node : graph.nodes) flops += static_cast<double>(matrix_flops(graph, node));
  if (bytes > 0x1p56)
    throw UserError("the step's tensors have {:.1e} bytes in all, and the limit is 2^56", bytes);
  if (flops >= 0x1p58)
    throw UserError("the step's matrix work is {:.1e} FLOPs or more, and the limit is 2^58", flops);
}

// Everything before legalisation. A batch keeps all its members' temporaries alive at once, so where memory
// counts, the step is also offered without batches.
std::vector<StepForm> rewritten_forms(const Trace& trace, const CutOptions& options, bool memory_counts) {
  check_options(options);
  const auto checked = [&](std::string_view pass, Graph result) {
    verify(result, pass);
    if (options.dump) options.dump(pass, to_text(result));
    return result;
  };

  std::vector<StepForm> forms(1);
  Graph graph = checked("lower", lower(trace));
  if (!graph.differentiate.empty()) graph = checked("differentiate", differentiate(graph));
  check_totals(graph);
  if (options.rewrites()) {
    const Device device = device_of(options);
    graph = checked("simplify", simplify(graph));
    graph =
        checked("contractions", choose_contraction_forms(std::move(graph), device, forms[0].contractions));
    ContractionNotes notes = forms[0].contractions;
    if (std::optional<Graph> batched = batch_contractions(graph, device, notes))
      forms.insert(forms.begin(), {checked("batch", std::move(*batched)), std::move(notes)});
  } else if (has_marked_constants(graph)) {
    graph = checked("constants", store_marked_constants(graph));
  }
  forms.back().graph = std::move(graph);
  if (!memory_counts) forms.resize(1);
  for (StepForm& form : forms) {
    if (options.rewrites()) form.graph = checked("rewrite", rewrite_for_cut(form.graph));
    form.graph = checked("attention", expand_attention(form.graph, target_of(options)));
    if (!trace.volatile_inputs.empty())
      form.graph = checked("copies", read_through_copies(form.graph, trace.volatile_inputs));
  }
  return forms;
}

// Adds the names of the volatile outputs that the plan saves, and says whether any was new.
bool note_saved_outputs(const Plan& plan, const Trace& trace, std::vector<std::string>& names) {
  if (trace.volatile_outputs.empty()) return false;
  const std::vector<ValueId> storage = storage_of_values(plan.graph);
  const size_t before = names.size();
  for (const NamedValue& output : plan.graph.outputs) {
    if (std::ranges::count(plan.saved, storage[output.value]) > 0 &&
        std::ranges::count(trace.volatile_outputs, output.name) > std::ranges::count(names, output.name))
      names.push_back(output.name);
  }
  return names.size() > before;
}

}  // namespace

Plan plan_step(const Trace& trace, const CutOptions& options) {
  const bool has_budget = options.peak_memory || options.saved_bytes;
  const std::vector<StepForm> forms = rewritten_forms(trace, options, has_budget);
  // Chunks, legalises and cuts.
  Plan plan = plan_with_chunking(forms, device_of(options), options, &trace);
  // A copy may cost a kernel and memory, so only an output that a plan has been seen to save gets one.
  for (std::vector<std::string> outputs; note_saved_outputs(plan, trace, outputs);) {
    std::vector<StepForm> guarded = forms;
    for (StepForm& form : guarded) copy_outputs(form.graph, outputs);
    plan = plan_with_chunking(guarded, device_of(options), options, &trace);
  }
  plan.options = options;
  plan.options.dump = nullptr;
  if (options.dump) {
    options.dump("legalize", to_text(plan.graph));
    options.dump("schedule", to_text(plan.graph, plan.schedule));
  }
  return plan;
}

std::vector<Totals> step_frontier(const Trace& trace, const CutOptions& options) {
  std::vector<Totals> totals;
  for (const FrontierPoint& point : step_frontier_points(trace, options))
    totals.push_back(point.choice.totals);
  return totals;
}

std::vector<FrontierPoint> step_frontier_points(const Trace& trace, const CutOptions& options) {
  return frontier_with_chunking(rewritten_forms(trace, options, /*memory_counts=*/true), device_of(options),
                                options, &trace);
}

Graph prepare_graph(const Trace& trace, const CutOptions& options) {
  Graph graph =
      legalize(rewritten_forms(trace, options, /*memory_counts=*/false)[0].graph, target_of(options));
  verify(graph, "legalize");
  if (options.dump) options.dump("legalize", to_text(graph));
  return graph;
}

Plan plan_graph(Graph graph, const CutOptions& options, const Trace* trace) {
  check_options(options);
  Plan plan;
  plan.target = target_of(options);
  plan.device = device_of(options);
  plan.options = options;
  plan.options.dump = nullptr;
  {
    const Partitioner partitioner(graph, plan.target, plan.device, plan.options, trace);
    static_cast<Choice&>(plan) = partitioner.choose();
    plan.saving_everything = partitioner.saving_everything().totals;
    if (const std::optional<Choice> usual = partitioner.default_cut()) plan.default_cut = usual->totals;
  }
  plan.graph = std::move(graph);
  if (options.dump) options.dump("schedule", to_text(plan.graph, plan.schedule));
  return plan;
}

Device device_of(const CutOptions& options) {
  if (!options.device.empty()) return load_device(options.device);
  return load_device(options.target == Target::Cpu ? "cpu" : "h100");
}

Target target_of(const CutOptions& options) {
  return options.target ? *options.target : device_of(options).target;
}

}  // namespace cutline
