#include "passes/cut/stages.h"

#include <algorithm>
#include <optional>
#include <queue>

#include "passes/cut/min_cut.h"

namespace cutline {
namespace {

// Choosing along the chain takes time in proportion to the square of this.
constexpr int kMostStages = 128;
// A split must leave, on each side, this many times the bytes that cross it.
constexpr double kLeastGain = 1.5;
// With this gain it is worthwhile even if it is wider than the ends of what it splits.
constexpr double kAmpleGain = 8;
// Row statistics and the like do not make a place wide.
constexpr double kWidthTolerance = 1.02;
// The weight of a value that fusion will probably keep out of memory.
constexpr double kFusedShare = 0.125;
// That of a loop's result, which also stands for the values inside the loop.
constexpr double kLoopShare = 2;

// Positions count forward's nodes. Position p is the gap before node p.
class Splitter {
 public:
  Splitter(const CutProblem& problem, const std::vector<NodeId>& forward)
      : width_(forward.size() + 1),
        weight_before_(forward.size() + 1),
        blocked_(forward.size() + 1),
        marked_(forward.size() + 1) {
    std::vector<int> position(problem.graph.nodes.size());
    for (int i = 0; i < forward.size(); ++i) position[forward[i]] = i;
    for (int i = 0; i < forward.size(); ++i) {
      weight_before_[i + 1] = weight_before_[i];
      const bool is_loop = problem.graph.nodes[forward[i]].as<op::Loop>() != nullptr;
      for (const ValueId value : problem.graph.nodes[forward[i]].results) {
        if (!problem.wanted[value]) continue;
        Span span{i, i, static_cast<double>(problem.bytes[value])};
        for (const NodeId reader : problem.readers[value]) span.last = std::max(span.last, position[reader]);
        weight_before_[i + 1] += span.bytes * (is_loop                  ? kLoopShare
                                               : problem.written[value] ? 1
                                                                        : kFusedShare);
        if (span.last > i) add(span, problem.offered[value], problem.keep_mark[value] != Recompute::Free);
      }
    }
    for (int p = 1; p < width_.size(); ++p) {
      width_[p] += width_[p - 1];
      blocked_[p] += blocked_[p - 1];
      marked_[p] += marked_[p - 1];
    }
  }

  // The heaviest stretch is split first, so the limit on stages leaves them even.
  std::vector<int> boundaries() const {
    std::vector<int> found;
    std::priority_queue<std::tuple<double, int, int>> stretches;
    const auto push = [&](int begin, int end) { stretches.emplace(weight(begin, end), begin, end); };
    push(0, width_.size() - 1);
    while (!stretches.empty() && found.size() + 1 < kMostStages) {
      const auto [unused, begin, end] = stretches.top();
      stretches.pop();
      const std::optional<int> place = narrowest(begin, end);
      if (!place) continue;
      found.push_back(*place);
      push(begin, *place);
      push(*place, end);
    }
    std::ranges::sort(found);
    return found;
  }

 private:
  struct Span {
    int first, last;
    double bytes;
  };

  void add(const Span& span, bool offered, bool marked) {
    spans_.push_back(span);
    width_[span.first + 1] += span.bytes;
    width_[span.last + 1] -= span.bytes;
    blocked_[span.first + 1] += !offered;
    blocked_[span.last + 1] -= !offered;
    marked_[span.first + 1] += marked;
    marked_[span.last + 1] -= marked;
  }

  double weight(int begin, int end) const { return weight_before_[end] - weight_before_[begin]; }

  std::optional<int> narrowest(int begin, int end) const {
    // What passes over the whole stretch, as a skip connection does, is alive wherever we split.
    double passing = 0;
    for (const Span& span : spans_) passing += span.first < begin && span.last >= end ? span.bytes : 0;
    const bool outermost = begin == 0 || end + 1 == width_.size();
    const double ends = outermost ? kInfinite : std::max(width_[begin], width_[end]) - passing;
    std::optional<int> best;
    std::tuple<bool, double, double> best_rank;
    for (int p = begin + 1; p < end; ++p) {
      const double width = width_[p] - passing, lighter = std::min(weight(begin, p), weight(p, end));
      if (blocked_[p] > 0 || lighter == 0 || lighter < kLeastGain * width) continue;
      if (width > kWidthTolerance * ends && lighter < kAmpleGain * width) continue;
      const std::tuple rank(marked_[p] > 0, width, -lighter);
      if (best && rank >= best_rank) continue;
      best = p;
      best_rank = rank;
    }
    return best;
  }

  std::vector<Span> spans_;
  std::vector<double> width_, weight_before_;
  // How many of the values that cross each position cannot be saved, and how many are marked not to be.
  std::vector<int> blocked_, marked_;
};

void stage_forward(const CutProblem& problem, Stages& stages) {
  const Graph& graph = problem.graph;
  std::vector<NodeId> forward;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (problem.place[id] == Place::Forward) forward.push_back(id);
  }
  const std::vector<int> boundaries = Splitter(problem, forward).boundaries();
  stages.count = boundaries.size() + 1;
  for (int i = 0; i < forward.size(); ++i) {
    const int stage = std::ranges::upper_bound(boundaries, i) - boundaries.begin();
    stages.of_node[forward[i]] = stage;
    for (const ValueId value : problem.reads[forward[i]]) stages.last_use[value] = stage;
    for (const ValueId value : graph.nodes[forward[i]].results) stages.last_use[value] = stage;
  }
}

// Whether a matmul or the like takes the input in forward. Backward's use of a weight then tells the stage,
// which that of a mask or a label would not.
bool is_weight(const CutProblem& problem, ValueId input) {
  return std::ranges::any_of(problem.readers[input], [&](NodeId id) {
    return problem.place[id] == Place::Forward && problem.graph.nodes[id].kind() == OpKind::Call;
  });
}

// Backward work belongs to the earliest stage whose values it, or anything that it waits for, reads. The last
// forward use stands for a value's stage, so that a mask that every layer reads tells nothing.
void stage_backward(const CutProblem& problem, Stages& stages) {
  const Graph& graph = problem.graph;
  std::vector<int> tells(graph.values.size(), stages.count - 1);
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (problem.is_input(value) ? is_weight(problem, value) : problem.place_of(value) == Place::Forward)
      tells[value] = stages.last_use[value];
  }
  int pinned_stage = stages.count - 1;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (problem.place[id] != Place::Either && problem.place[id] != Place::Backward) continue;
    int earliest = graph.nodes[id].pinned() ? pinned_stage : stages.count - 1, ready = 0;
    for (const ValueId value : problem.reads[id]) {
      earliest = std::min(earliest, tells[value]);
      if (!problem.is_input(value)) ready = std::max(ready, stages.of_node[problem.producer(value)]);
    }
    if (graph.nodes[id].pinned()) pinned_stage = earliest;
    stages.of_node[id] = problem.place[id] == Place::Either ? ready : earliest;
    for (const ValueId value : graph.nodes[id].results) {
      tells[value] = earliest;
      stages.last_use[value] = ready;
    }
  }
}

// Work that only spreads a small gradient, such as that of an auxiliary loss, waits for its first reader.
void delay_expansions(const CutProblem& problem, Stages& stages) {
  const Graph& graph = problem.graph;
  for (NodeId id = graph.nodes.size() - 1; id >= 0; --id) {
    if (problem.place[id] != Place::Backward || graph.nodes[id].pinned()) continue;
    double growth = 0;
    int first_reader = -1;
    for (const ValueId value : problem.reads[id])
      growth -= problem.is_input(value) ? 0 : static_cast<double>(problem.bytes[value]);
    for (const ValueId value : graph.nodes[id].results) {
      growth += static_cast<double>(problem.bytes[value]) / kAmpleGain;
      for (const NodeId reader : problem.readers[value])
        first_reader = std::max(first_reader, stages.of_node[reader]);
    }
    if (growth > 0 && first_reader >= 0) stages.of_node[id] = first_reader;
  }
}

}  // namespace

Stages find_stages(const CutProblem& problem) {
  Stages stages{.of_node = std::vector<int>(problem.graph.nodes.size()),
                .last_use = std::vector<int>(problem.graph.values.size())};
  stage_forward(problem, stages);
  stage_backward(problem, stages);
  delay_expansions(problem, stages);
  return stages;
}

}  // namespace cutline
