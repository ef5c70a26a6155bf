#include "passes/pipeline.h"

#include <algorithm>
#include <utility>

#include "compiler/aten/lower.h"
#include "compiler/format/trace.h"
#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "passes/legalize/legalize.h"
#include "passes/rewrite/attention/attention.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "passes/rewrite/chunk/chunk.h"
#include "passes/rewrite/chunk/rare_tangents.h"
#include "passes/rewrite/contractions/contractions.h"
#include "passes/rewrite/copies/marked_constants.h"
#include "passes/rewrite/copies/volatile_tensors.h"
#include "passes/rewrite/for_cut/for_cut.h"
#include "passes/rewrite/layouts/follow_layouts.h"
#include "passes/rewrite/simplify/simplify.h"
#include "passes/search/frontier.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// Totals over a schedule, which may run a node several times, must fit in 64 bits.
void check_totals(const Graph& graph) {
  double bytes = 0, flops = 0;
  for (const Value& value : graph.values) bytes += static_cast<double>(value.type.bytes());
  for (const Node& node : graph.nodes) flops += static_cast<double>(matrix_flops(graph, node));
  if (bytes > 0x1p56)
    throw UserError("the step's tensors have {:.1e} bytes in all, and the limit is 2^56", bytes);
  if (flops >= 0x1p61)
    throw UserError("the step's matrix work is {:.1e} FLOPs or more, and the limit is 2^61", flops);
}

// One graph on its way to the search.
struct Draft {
  Graph graph;
  ContractionNotes contractions;
};

// A batch keeps all its members' temporaries alive at once, so where memory counts, the step is also offered
// without batches.
std::vector<Draft> rewrite(const Trace& trace, const CutOptions& options, bool memory_counts) {
  check_options(options);
  const auto checked = [&](std::string_view stage, Graph result) {
    verify(result, stage);
    if (options.dump) options.dump(stage, to_text(result));
    return result;
  };

  std::vector<Draft> drafts(1);
  Graph graph = checked("lower", lower(trace));
  if (!graph.differentiate.empty()) graph = checked("differentiate", differentiate(graph));
  for (const std::string& tangent : trace.rare_tangents)
    graph = checked("tangents", separate_tangent(graph, tangent));
  check_totals(graph);
  if (options.rewrites()) {
    const Device device = device_of(options);
    graph = checked("simplify", simplify(graph));
    if (const std::optional<Graph> turned = follow_layouts(graph))
      graph = checked("layouts", simplify(*turned));
    graph =
        checked("contractions", choose_contraction_forms(std::move(graph), device, drafts[0].contractions));
    ContractionNotes notes = drafts[0].contractions;
    if (std::optional<Graph> batched = batch_contractions(graph, device, notes))
      drafts.insert(drafts.begin(), {checked("batch", std::move(*batched)), std::move(notes)});
  } else if (has_marked_constants(graph)) {
    graph = checked("constants", store_marked_constants(graph));
  }
  drafts.back().graph = std::move(graph);
  if (!memory_counts) drafts.resize(1);
  for (Draft& draft : drafts) {
    if (options.rewrites()) draft.graph = checked("rewrite", rewrite_for_cut(draft.graph));
    const auto attends = [](const Node& node) {
      return node.as<op::Attention>() || node.as<op::AttentionBackward>();
    };
    if (options.dump || std::ranges::any_of(draft.graph.nodes, attends))
      draft.graph = checked("attention", expand_attention(draft.graph, target_of(options)));
    if (!trace.volatile_inputs.empty())
      draft.graph = checked("copies", read_through_copies(draft.graph, trace.volatile_inputs));
  }
  return drafts;
}

std::vector<Proposal> proposals_of(std::vector<Draft> drafts) {
  std::vector<Proposal> proposals;
  proposals.reserve(drafts.size());
  for (Draft& draft : drafts) {
    proposals.push_back({.graph = std::make_shared<const Graph>(std::move(draft.graph)),
                         .contractions = std::move(draft.contractions)});
  }
  return proposals;
}

// Chunking proposes further forms. The frontier then takes each that a budget could pick through the stages
// "legalize" and "schedule": the cut, the order of the nodes, fusion and the placing of buffers.
Frontier search(std::vector<Proposal> proposals, const CutOptions& options, ChunkGoal goal,
                const Trace& trace) {
  for (Proposal& proposal : proposals) {
    if (options.chunk && options.rewrites()) propose_chunking(proposal, goal);
  }
  return {std::move(proposals), options, device_of(options), &trace};
}

template <typename Result>
Result or_throw(std::variant<Result, Refusal> outcome) {
  if (const auto* refusal = std::get_if<Refusal>(&outcome)) throw BudgetError("{}", refusal->message);
  return std::get<Result>(std::move(outcome));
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

// The volatile ones that some node reads.
std::vector<std::string> outputs_that_may_be_saved(const Graph& graph, const Trace& trace) {
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<bool> is_read(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.kind() == OpKind::View) continue;
    for (const ValueId operand : node.operands) is_read[storage[operand]] = true;
  }
  std::vector<std::string> names;
  for (const NamedValue& output : graph.outputs) {
    if (is_read[storage[output.value]] && std::ranges::count(trace.volatile_outputs, output.name) > 0)
      names.push_back(output.name);
  }
  return names;
}

Hardware hardware_of(const CutOptions& options) { return {target_of(options), device_of(options)}; }

struct Stage {
  std::string_view name;
  Graph (*run)(const Graph& graph, const CutOptions& options);
};

// Those that map a graph to a graph, each by itself.
constexpr Stage kStages[] = {
    {"differentiate",
     [](const Graph& graph, const CutOptions&) {
       return graph.differentiate.empty() ? graph : differentiate(graph);
     }},
    {"simplify", [](const Graph& graph, const CutOptions&) { return simplify(graph); }},
    {"layouts",
     [](const Graph& graph, const CutOptions&) { return simplify(follow_layouts(graph).value_or(graph)); }},
    {"contractions",
     [](const Graph& graph, const CutOptions& options) {
       ContractionNotes notes;
       return choose_contraction_forms(graph, device_of(options), notes);
     }},
    {"batch",
     [](const Graph& graph, const CutOptions& options) {
       ContractionNotes notes;
       return batch_contractions(graph, device_of(options), notes).value_or(graph);
     }},
    {"constants", [](const Graph& graph, const CutOptions&) { return store_marked_constants(graph); }},
    {"rewrite", [](const Graph& graph, const CutOptions&) { return rewrite_for_cut(graph); }},
    {"attention", [](const Graph& graph,
                     const CutOptions& options) { return expand_attention(graph, target_of(options)); }},
    {"chunk",
     [](const Graph& graph, const CutOptions&) {
       Proposal proposal{std::make_shared<const Graph>(graph)};
       propose_chunking(proposal, ChunkGoal::Peak);
       const auto first = proposal.families.empty() ? nullptr : proposal.families[0].at(0).write();
       return *(first ? first : proposal.graph);
     }},
    {"legalize",
     [](const Graph& graph, const CutOptions& options) { return legalize(graph, hardware_of(options)); }},
};

Graph run_stage(std::string_view name, const Graph& graph, const CutOptions& options) {
  const Stage* stage = std::ranges::find(kStages, name, &Stage::name);
  if (stage == std::end(kStages)) {
    std::string names;
    for (const Stage& each : kStages) names += fmt::format("{}, ", each.name);
    throw UserError("there is no pass '{}'; the passes are {}and schedule", name, names);
  }
  Graph result = stage->run(graph, options);
  verify(result, name);
  return result;
}

}  // namespace

Plan plan_step(const Trace& trace, const CutOptions& options) {
  std::vector<std::string> copied;
  return plan_step(trace, options, copied);
}

Plan plan_step(const Trace& trace, const CutOptions& options, std::vector<std::string>& copied) {
  const ChunkGoal goal = options.peak_memory   ? ChunkGoal::Peak
                         : options.saved_bytes ? ChunkGoal::SavedBytes
                                               : ChunkGoal::Speed;
  std::vector<Draft> drafts = rewrite(trace, options, /*memory_counts=*/goal != ChunkGoal::Speed);
  for (Draft& draft : drafts) copy_outputs(draft.graph, copied);
  const std::vector<Proposal> plain = proposals_of(std::move(drafts));
  const auto pick = [&](std::vector<Proposal> proposals) {
    return or_throw(search(std::move(proposals), options, goal, trace).pick(options.peak_memory));
  };
  Plan plan = pick(plain);
  // A copy may cost a kernel and memory, so only an output that a plan has been seen to save gets one.
  for (const size_t known = copied.size(); note_saved_outputs(plan, trace, copied);) {
    std::vector<Draft> guarded;
    for (const Proposal& proposal : plain)
      copy_outputs(guarded.emplace_back(Draft{*proposal.graph, proposal.contractions}).graph,
                   std::span(copied).subspan(known));
    plan = pick(proposals_of(std::move(guarded)));
  }
  if (options.dump) {
    options.dump("legalize", to_text(plan.graph));
    options.dump("schedule", to_text(plan.graph, plan.schedule));
  }
  return plan;
}

Frontier search_step(const Trace& trace, const CutOptions& options) {
  std::vector<Draft> drafts = rewrite(trace, options, /*memory_counts=*/true);
  for (Draft& draft : drafts) copy_outputs(draft.graph, outputs_that_may_be_saved(draft.graph, trace));
  return search(proposals_of(std::move(drafts)), options, ChunkGoal::Peak, trace);
}

std::vector<Totals> step_frontier(const Trace& trace, const CutOptions& options) {
  std::vector<Totals> totals;
  for (const FrontierPoint& point : step_frontier_points(trace, options))
    totals.push_back(point.choice.totals);
  return totals;
}

std::vector<FrontierPoint> step_frontier_points(const Trace& trace, const CutOptions& options) {
  return or_throw(search_step(trace, options).points());
}

Graph prepare_graph(const Trace& trace, const CutOptions& options) {
  return run_stage("legalize", rewrite(trace, options, /*memory_counts=*/false)[0].graph, options);
}

Plan plan_graph(Graph graph, const CutOptions& options) {
  check_options(options);
  Plan plan{{}, std::move(graph), target_of(options), device_of(options), options};
  Partitioner partitioner(plan.graph, plan.hardware(), plan.device, options);
  if (const std::optional<std::string> conflict = partitioner.conflict()) throw UserError("{}", *conflict);
  check_host_memory(partitioner, options);
  static_cast<Choice&>(plan) = partitioner.pick(options.peak_memory);
  if (!fits(plan.totals, options.peak_memory, options.saved_bytes))
    throw BudgetError("{}", refusal_of(partitioner.problem(), options, plan).message);
  plan.saving_everything = partitioner.saving_everything().totals;
  return plan;
}

void run_stages(GraphText& text, std::span<const std::string> names, const CutOptions& options) {
  check_totals(text.graph);
  for (size_t i = 0; i < names.size(); ++i) {
    text.schedule.reset();
    if (names[i] != "schedule") {
      text.graph = run_stage(names[i], text.graph, options);
      continue;
    }
    // Text does not say whether it is legal, and for which target.
    if (i == 0 || names[i - 1] != "legalize") text.graph = run_stage("legalize", text.graph, options);
    text.schedule = plan_graph(text.graph, options).schedule;
  }
}

Device device_of(const CutOptions& options) {
  if (!options.device.empty()) return load_device(options.device);
  return load_device(options.target == Target::Cpu ? "cpu" : "h100");
}

Target target_of(const CutOptions& options) {
  return options.target ? *options.target : device_of(options).target;
}

}  // namespace cutline
