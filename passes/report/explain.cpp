#include "passes/report/explain.h"

#include <algorithm>

#include "compiler/format/trace.h"
#include "compiler/format/words.h"
#include "passes/cut/partitioner.h"
#include "passes/search/refusal.h"
#include "runtime/error.h"

namespace cutline {
namespace {

bool has_budget(const CutOptions& options) { return options.saved_bytes || options.peak_memory; }

ValueId value_named(const Graph& graph, std::string_view name, const Trace* trace) {
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (graph.label(value) == name) return value;
  }
  for (size_t i = 0; trace && i < trace->calls.size(); ++i) {
    const Call& call = trace->calls[i];
    if (std::ranges::find(call.results, name, &CallResult::name) != call.results.end()) {
      throw UserError(
          "'{}' is not in the planned graph: nothing needs it, or a rewrite replaced it (see --no-rewrite)",
          printable(name));
    }
    if (call.name != name) continue;
    std::string results;
    for (const CallResult& result : call.results)
      results += result.name.empty() ? "" : " '" + result.name + "'";
    throw UserError("'{}' is a node, not a value; its results are{}", printable(name), printable(results));
  }
  throw UserError("the graph has no value named '{}'", printable(name));
}

// The graph with marks that force the other choice for `value`, whatever the user's said.
Graph with_other_choice(const CutProblem& problem, ValueId value, Fate fate) {
  Graph graph = problem.graph;
  for (Node& node : graph.nodes) {
    if (node.kind() == OpKind::View && problem.storage[node.result()] == value)
      node.recompute = Recompute::Free;
  }
  graph.nodes[graph.values[value].producer].recompute =
      fate == Fate::Recomputed ? Recompute::Never : Recompute::Always;
  return graph;
}

}  // namespace

Reasons::Reasons(const Plan& plan)
    : plan_(plan),
      problem_(plan.graph, !plan.options.rewrites()),
      in_forward_(plan.graph.nodes.size()),
      in_backward_(plan.graph.nodes.size()),
      copies_(link_copies(plan)) {
  for (const NodeId id : plan.schedule.forward) in_forward_[id] = true;
  for (const NodeId id : plan.schedule.backward) in_backward_[id] = true;
}

Reason Reasons::of(ValueId value) const {
  const ValueId base = problem_.storage[value];
  if (base == kNone) return {.text = "It is a constant or a counter, which whatever reads it computes."};
  Reason reason = of_storage(base);
  if (value != base && value != problem_.known_as[base])
    reason.text =
        fmt::format("It is a view of '{}', whose memory it shares. {}", problem_.name_of(base), reason.text);
  for (const NodeId reader : problem_.readers[base]) {
    std::string name = plan_.graph.origin_name(plan_.graph.nodes[reader]);
    if (in_backward_[reader] && (reason.backward_readers.empty() || reason.backward_readers.back() != name))
      reason.backward_readers.push_back(std::move(name));
  }
  return reason;
}

Reason Reasons::of_storage(ValueId value) const {
  if (problem_.is_input(value))
    return {.text = "It is an input, alive for the whole step, so reading it is free."};
  if (std::ranges::count(copies_, value, &LinkCopy::value) > 0)
    return {Fate::Offloaded, why_offloaded(value)};
  if (std::ranges::binary_search(plan_.saved, value)) return {Fate::Saved, why_saved(value)};
  const NodeId id = problem_.producer(value);
  if (in_forward_[id] && in_backward_[id]) return {Fate::Recomputed, why_recomputed(value)};
  if (problem_.place[id] == Place::Backward)
    return {.text = "It depends on a tangent, so only backward computes it."};
  if (in_backward_[id]) return {.text = "Only backward needs it, and computes it once."};
  return {.text = problem_.wanted[value] ? "Backward does not need it: it reads values that come after it."
                                         : "Backward does not need it."};
}

std::string Reasons::why_saved(ValueId value) const {
  const NodeId id = problem_.producer(value);
  const Node& node = plan_.graph.nodes[id];
  if (node.pinned()) return "It comes from a collective or an effect, which runs once.";
  if (problem_.known_as[value] != value && problem_.is_input(problem_.known_as[value]))
    return "It is the old contents of an input that forward overwrites.";
  if (problem_.rerun_mark[id] == Recompute::Never) return "It, or a view of it, is marked recompute=never.";
  if (problem_.rerun_mark[id] == Recompute::Avoid) return "It, or a view of it, is marked recompute=avoid.";
  if (problem_.keep_mark[value] == Recompute::Prefer)
    return "It is marked recompute=prefer, but that would break a budget or a binding mark.";
  if (plan_.options.model == CutModel::Pytorch) return "PyTorch's bans and weights put the cut here.";
  if (problem_.place[id] == Place::Either)
    return "Only backward needs it, but it is cheaper to keep than what it is made from.";
  if (const int64_t flops = matrix_flops(plan_.graph, node))
    return fmt::format("Computing it again would take {}.", format_flops(static_cast<double>(flops)));
  if (node.kind() != OpKind::Pointwise)
    return "Computing it again would take another pass over its operands.";
  return problem_.written[value]
             ? "Forward writes it anyway, so saving it costs only a read."
             : "It is cheaper to write and read than what it is made from is to keep or recompute.";
}

std::string Reasons::why_offloaded(ValueId value) const {
  const Offload mark = plan_.graph.offload(*plan_.graph.producer(value));
  const std::string cause =
      mark == Offload::Free ? "The budget has no room for it, and no plan that was found to fit is faster by "
                              "computing it again."
                            : fmt::format("It is marked offload={}.", kOffloadNames[static_cast<int>(mark)]);
  return cause + " " + journey_of(copies_, value);
}

std::string Reasons::why_recomputed(ValueId value) const {
  if (problem_.keep_mark[value] == Recompute::Always) return "It is marked recompute=always.";
  if (problem_.keep_mark[value] == Recompute::Prefer) return "It is marked recompute=prefer.";
  if (!problem_.offered[value])
    return "It is internal to one op, and only the graph's own values may be saved.";
  if (plan_.options.model == CutModel::Pytorch)
    return "None of PyTorch's bans applies to it, so recomputing counts as free.";
  if (has_budget(plan_.options)) return "Keeping it is not worth its bytes within the budget.";
  return problem_.written[value]
             ? "Recomputing it costs less than keeping it."
             : "Recomputing it costs less than the write and the read that saving it would add.";
}

Explanation explain(const Plan& plan, std::string_view name, const Trace* trace) {
  if (const auto chunked = std::ranges::find(plan.chunks.chunked, name, &Chunked::value);
      chunked != plan.chunks.chunked.end()) {
    const std::string text =
        fmt::format("It is never held whole: a loop makes and uses {} of its {} rows at a time.",
                    chunked->chunk_rows, chunked->rows);
    const Fate fate = chunked->backward == Chunked::Backward::Recomputes ? Fate::Recomputed : Fate::NotSaved;
    return {.name = std::string(name), .type = chunked->type, .reason = {fate, text}};
  }
  const ValueId value = value_named(plan.graph, name, trace);
  const Reasons reasons(plan);
  Explanation explanation{
      .name = std::string(name), .type = plan.graph.type(value), .reason = reasons.of(value)};
  if (explanation.reason.fate == Fate::NotSaved) return explanation;
  const CutProblem& problem = reasons.problem();
  const ValueId base = problem.storage[value];
  const bool has_no_choice = plan.graph.producer(base)->pinned() || !problem.offered[base] ||
                             problem.is_input(problem.known_as[base]);
  if (has_no_choice) return explanation;
  const Graph forced = with_other_choice(problem, base, explanation.reason.fate);
  try {
    Partitioner partitioner(forced, plan.hardware(), plan.device, plan.options, trace);
    if (const std::optional<std::string> conflict = partitioner.conflict()) throw UserError("{}", *conflict);
    const Choice other = partitioner.pick(plan.options.peak_memory);
    if (fits(other.totals, plan.options.peak_memory, plan.options.saved_bytes)) {
      explanation.otherwise = compare(summarize(problem, plan), summarize(partitioner.problem(), other));
    } else {
      explanation.obstacle = refusal_of(partitioner.problem(), plan.options, other).message;
    }
  } catch (const UserError& error) {
    explanation.obstacle = error.what();
  }
  return explanation;
}

}  // namespace cutline
