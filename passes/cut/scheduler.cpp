#include "passes/cut/scheduler.h"

#include <algorithm>
#include <ranges>

namespace cutline {
namespace {

bool any_flagged(std::span<const ValueId> values, const std::vector<bool>& flags) {
  return std::ranges::any_of(values, [&](ValueId value) { return flags[value]; });
}

std::vector<NodeId> order_forward(const CutProblem& problem) {
  std::vector<NodeId> order, after(problem.place.size(), kNone);
  for (NodeId id = 0; id < problem.place.size(); ++id) {
    if (problem.place[id] != Place::Forward && problem.place[id] != Place::Either) continue;
    order.push_back(id);
    if (problem.place[id] == Place::Forward) after[id] = id;
    for (const ValueId value : problem.reads[id]) {
      if (!problem.is_input(value)) after[id] = std::max(after[id], after[problem.producer(value)]);
    }
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return after[id]; });
  return order;
}

// For each node, whether a matmul or the like waits for it. If none does, it leads only to gradients.
std::vector<bool> feeds_a_call(const CutProblem& problem) {
  std::vector<bool> feeds(problem.place.size());
  for (NodeId id = problem.place.size() - 1; id >= 0; --id) {
    const Node& node = problem.graph.nodes[id];
    if (problem.place[id] != Place::Backward ||
        !(feeds[id] || (node.kind() == OpKind::Call && !node.pinned())))
      continue;
    for (const ValueId value : problem.reads[id]) {
      if (!problem.is_input(value)) feeds[problem.producer(value)] = true;
    }
  }
  return feeds;
}

// Stage by stage, and within a stage as the graph has it, except that a weight's gradient goes before the
// matmul beside it: it frees an activation, and the other allocates that activation's gradient.
std::vector<NodeId> order_backward(const CutProblem& problem, const Stages& stages) {
  const Graph& graph = problem.graph;
  std::vector<NodeId> by_stage, order;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (problem.place[id] == Place::Backward) by_stage.push_back(id);
  }
  std::ranges::stable_sort(by_stage, std::greater(), [&](NodeId id) { return stages.of_node[id]; });

  const std::vector<bool> feeds = feeds_a_call(problem);
  std::vector<bool> placed(graph.nodes.size());
  const auto place = [&](NodeId id) {
    if (!placed[id]) order.push_back(id);
    placed[id] = true;
  };
  const auto goes_first = [&](NodeId id, int stage) {
    const Node& node = graph.nodes[id];
    return node.kind() == OpKind::Call && !node.pinned() && !feeds[id] && stages.of_node[id] == stage &&
           std::ranges::all_of(problem.reads[id], [&](ValueId value) {
             return problem.place_of(value) != Place::Backward || placed[problem.producer(value)];
           });
  };
  std::vector<bool> visited(graph.values.size());
  for (const NodeId id : by_stage) {
    for (const ValueId value : problem.reads[id]) {
      if (graph.nodes[id].kind() != OpKind::Call || !feeds[id]) break;
      if (problem.place_of(value) != Place::Backward || visited[value]) continue;
      visited[value] = true;
      for (const NodeId sibling : problem.readers[value]) {
        if (goes_first(sibling, stages.of_node[id])) place(sibling);
      }
    }
    place(id);
  }
  return order;
}

// Appends nodes to backward, each after whatever it needs that is not at hand.
class BackwardWriter {
 public:
  BackwardWriter(const CutProblem& problem, const std::vector<int>& rank, Cut cut)
      : problem_(problem), rank_(rank), at_hand_(std::move(cut)) {}

  void run(NodeId id) {
    provide(problem_.reads[id]);
    nodes_.push_back(id);
    take_results(id);
  }

  void provide(std::span<const ValueId> values) {
    const size_t begin = nodes_.size();
    const auto need = [&](ValueId value) {
      if (at_hand_[value] || problem_.is_input(value)) return;
      nodes_.push_back(problem_.producer(value));
      take_results(nodes_.back());
    };
    std::ranges::for_each(values, need);
    for (size_t i = begin; i < nodes_.size(); ++i) std::ranges::for_each(problem_.reads[nodes_[i]], need);
    std::ranges::sort(nodes_.begin() + begin, nodes_.end(), {}, [&](NodeId id) { return rank_[id]; });
  }

  void replay(const StageReplay& replay) {
    taken_.clear();
    provide(replay.held);
    for (const ValueId value : taken_) at_hand_[value] = false;
    for (const ValueId value : replay.held) at_hand_[value] = true;
  }

  // A replay offers more than backward takes; the work for the rest goes.
  std::vector<NodeId> finish() && {
    const Graph& graph = problem_.graph;
    std::vector<bool> read(graph.values.size());
    for (const NamedValue& gradient : graph.gradients) {
      if (problem_.storage[gradient.value] != kNone) read[problem_.storage[gradient.value]] = true;
    }
    std::vector<NodeId> kept;
    for (const NodeId id : std::views::reverse(nodes_)) {
      if (problem_.place[id] != Place::Backward && !any_flagged(problem_.results[id], read)) continue;
      kept.push_back(id);
      for (const ValueId value : problem_.results[id]) read[value] = false;
      for (const ValueId value : problem_.reads[id]) read[value] = true;
    }
    std::ranges::reverse(kept);
    return kept;
  }

 private:
  void take_results(NodeId id) {
    for (const ValueId value : problem_.results[id]) {
      if (!at_hand_[value]) taken_.push_back(value);
      at_hand_[value] = true;
    }
  }

  const CutProblem& problem_;
  const std::vector<int>& rank_;
  std::vector<bool> at_hand_;
  std::vector<ValueId> taken_;
  std::vector<NodeId> nodes_;
};

}  // namespace

Scheduler::Scheduler(const CutProblem& problem, const Stages& stages)
    : problem_(problem),
      stages_(stages),
      forward_order_(order_forward(problem)),
      forward_rank_(problem.place.size()),
      backward_order_(order_backward(problem, stages)) {
  for (int i = 0; i < forward_order_.size(); ++i) forward_rank_[forward_order_[i]] = i;
}

Schedule Scheduler::schedule(const Recipe& recipe) const {
  const Graph& graph = problem_.graph;
  BackwardWriter writer(problem_, forward_rank_, recipe.cut);
  auto replay = recipe.replays.begin();
  for (const NodeId id : backward_order_) {
    for (; replay != recipe.replays.end() && replay->stage >= stages_.of_node[id]; ++replay)
      writer.replay(*replay);
    writer.run(id);
  }
  // A gradient need not depend on a tangent.
  for (const NamedValue& gradient : graph.gradients) {
    if (problem_.storage[gradient.value] != kNone) writer.provide({&problem_.storage[gradient.value], 1});
  }
  Schedule schedule{.backward = std::move(writer).finish()};

  std::vector<bool> needed(graph.values.size());
  for (const ValueId value : saved_by(problem_, schedule.backward)) needed[value] = true;
  for (const NodeId id : std::views::reverse(forward_order_)) {
    if (problem_.place[id] == Place::Either && !any_flagged(problem_.results[id], needed)) continue;
    schedule.forward.push_back(id);
    for (const ValueId value : problem_.reads[id]) needed[value] = true;
  }
  std::ranges::reverse(schedule.forward);
  return schedule;
}

std::vector<ValueId> saved_by(const CutProblem& problem, const std::vector<NodeId>& backward) {
  std::vector<bool> seen(problem.graph.values.size());
  std::vector<ValueId> saved;
  const auto read = [&](ValueId value) {
    if (value == kNone || seen[value] || problem.is_input(value)) return;
    seen[value] = true;
    saved.push_back(value);
  };
  for (const NodeId id : backward) {
    std::ranges::for_each(problem.reads[id], read);
    for (const ValueId value : problem.results[id]) seen[value] = true;
  }
  for (const NamedValue& gradient : problem.graph.gradients) read(problem.storage[gradient.value]);
  std::ranges::sort(saved);
  return saved;
}

Cut cut_saving(const CutProblem& problem, const std::vector<ValueId>& saved) {
  Cut cut(problem.wanted.size());
  for (const ValueId value : saved) {
    const ValueId base = problem.storage[value];
    if (base != kNone) cut[base] = problem.wanted[base];
  }
  for (ValueId value = 0; value < cut.size(); ++value) {
    if (problem.wanted[value] && problem.offered[value] && problem.place_of(value) == Place::Forward &&
        problem.rerun_mark[problem.producer(value)] == Recompute::Never)
      cut[value] = true;
  }
  return cut;
}

Schedule schedule_saving(const Graph& graph, const std::vector<ValueId>& saved) {
  const CutProblem problem(graph, false);
  const Stages stages = find_stages(problem);
  return Scheduler(problem, stages).schedule({.cut = cut_saving(problem, saved)});
}

}  // namespace cutline
