#include "passes/cut/problem.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "compiler/format/trace.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// Fusion computes a value again for each reader unless its operands are this many times its size.
// It must agree with is_root() in fuse/dataflow.cpp.
constexpr double kRereadRatio = 1.25;

bool does_work(const Node& node) { return node.kind() != OpKind::View && node.kind() != OpKind::Generator; }

bool is_added_copy(const Graph& graph, const Node& node) {
  return is_copy(graph, node) && graph.values[node.result()].name.empty();
}

void add_once(std::vector<ValueId>& values, ValueId value) {
  if (value != kNone && std::ranges::find(values, value) == values.end()) values.push_back(value);
}

// For each value, those that its call mentions and its lowering does not read, as `x` in rand_like(x).
std::vector<std::vector<ValueId>> unread_mentions(const Graph& graph, const Trace& trace) {
  std::unordered_map<std::string_view, ValueId> named;
  for (ValueId value = 0; value < graph.values.size(); ++value) {
    if (!graph.values[value].name.empty()) named.emplace(graph.values[value].name, value);
  }
  std::vector<std::vector<ValueId>> mentions(graph.values.size());
  for (const Call& call : trace.calls) {
    // These take a tensor for its shape and type alone.
    const bool copies_type = call.op.find("_like") != std::string::npos ||
                             call.op.find("new_") != std::string::npos ||
                             call.op.find("_as") != std::string::npos;
    if (!copies_type || call.results.empty() || !named.contains(call.results[0].name)) continue;
    const ValueId result = named[call.results[0].name];
    for (const std::string_view name : references_of(call)) {
      const auto found = named.find(name);
      if (found != named.end() && graph.values[found->second].producer < graph.values[result].producer)
        mentions[result].push_back(found->second);
    }
  }
  return mentions;
}

class ProblemBuilder {
 public:
  explicit ProblemBuilder(CutProblem& problem) : problem_(problem), graph_(problem.graph) {}

  void find_reads(const Trace* trace) {
    problem_.storage = storage_of_values(graph_);
    for (ValueId& base : problem_.storage) {
      if (graph_.producer(base) && graph_.producer(base)->kind() == OpKind::Generator) base = kNone;
    }
    // A mention made by a view or a generator passes on to whatever reads it.
    std::vector<std::vector<ValueId>> implied(graph_.values.size());
    const auto mentions = trace ? unread_mentions(graph_, *trace) : implied;
    std::vector<ValueId> reads;
    for (const Node& node : graph_.nodes) {
      const bool works = does_work(node);
      reads.clear();
      const auto read = [&](ValueId value, bool itself) {
        if (itself) add_once(reads, problem_.storage[value]);
        for (const ValueId other : implied[value]) add_once(reads, other);
      };
      for (const ValueId operand : node.operands) read(operand, works);
      for (const ValueId result : node.results) {
        for (const ValueId mention : mentions[result]) read(mention, true);
      }
      if (!works) implied[node.result()] = std::exchange(reads, {});
      problem_.reads.push_back(reads);
    }
  }

  void place_nodes() {
    std::vector<bool> forward(graph_.nodes.size()), backward(graph_.nodes.size());
    for (const NamedValue& output : graph_.outputs) flag_producer(forward, output.value);
    for (const Update& update : graph_.updates) flag_producer(forward, update.value);
    for (const NamedValue& gradient : graph_.gradients) flag_producer(backward, gradient.value);
    flag_ancestors(forward);
    flag_ancestors(backward);
    std::vector<bool> late = readers_of_tangents();
    place_pinned(forward, backward, late);
    flag_ancestors(backward);
    flag_readers_of_updated_inputs(forward, backward);
    flag_copies_that_replace_inputs(forward, backward, late);
    flag_ancestors(forward);
    // Backward hands the gradients out, even one that needs no tangent.
    for (const NamedValue& gradient : graph_.gradients) {
      const ValueId base = problem_.storage[gradient.value];
      if (base != kNone && !problem_.is_input(base) && !forward[problem_.producer(base)])
        late[problem_.producer(base)] = true;
    }
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      for (const ValueId value : problem_.reads[id])
        late[id] = late[id] || (!problem_.is_input(value) && late[problem_.producer(value)]);
      if (forward[id] && late[id]) {
        throw UserError("node '{}' depends on a tangent, but the forward pass needs it",
                        graph_.origin_name(graph_.nodes[id]));
      }
      if (forward[id]) problem_.place[id] = Place::Forward;
      if (!forward[id] && backward[id]) problem_.place[id] = late[id] ? Place::Backward : Place::Either;
      if (problem_.place[id] == Place::Nowhere) continue;
      for (const ValueId value : problem_.reads[id]) problem_.readers[value].push_back(id);
    }
  }

  void find_demands() {
    const auto want = [&](ValueId value) {
      const bool fresh = value != kNone && !problem_.is_input(value) && !problem_.wanted[value] &&
                         problem_.place_of(value) != Place::Backward;
      if (fresh) problem_.wanted[value] = true;
      return fresh;
    };
    const auto demand = [&](ValueId value) {
      if (want(value)) problem_.demands.push_back(value);
    };
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (problem_.place[id] == Place::Backward) std::ranges::for_each(problem_.reads[id], demand);
    }
    for (const NamedValue& gradient : graph_.gradients) demand(problem_.storage[gradient.value]);
    for (NodeId id = graph_.nodes.size() - 1; id >= 0; --id) {
      if (std::ranges::any_of(graph_.nodes[id].results,
                              [&](ValueId value) { return bool(problem_.wanted[value]); }))
        std::ranges::for_each(problem_.reads[id], want);
    }
  }

  void find_values_that_outlast_calls() {
    std::vector<int> first_read(graph_.values.size(), kNone), last_read(graph_.values.size(), kNone);
    for (NodeId id = 0, calls = 0; id < graph_.nodes.size(); ++id) {
      if (problem_.place[id] != Place::Forward) continue;
      for (const ValueId value : problem_.reads[id]) {
        if (first_read[value] == kNone) first_read[value] = calls;
        last_read[value] = calls;
      }
      calls += graph_.nodes[id].kind() == OpKind::Call;
    }
    for (ValueId value = 0; value < graph_.values.size(); ++value) {
      if (problem_.is_input(value) || first_read[value] == last_read[value]) continue;
      double read = 0;
      for (const ValueId operand : problem_.reads[problem_.producer(value)])
        read += static_cast<double>(graph_.type(operand).bytes());
      problem_.outlasts_call[value] = read > kRereadRatio * static_cast<double>(graph_.type(value).bytes());
    }
  }

  void find_written() {
    problem_.written = problem_.outlasts_call;
    const auto write = [&](ValueId value) {
      if (problem_.storage[value] != kNone) problem_.written[problem_.storage[value]] = true;
    };
    for (const NamedValue& output : graph_.outputs) write(output.value);
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (problem_.place[id] != Place::Forward || node.kind() == OpKind::Pointwise) continue;
      std::ranges::for_each(node.results, write);
      if (node.kind() == OpKind::Call) std::ranges::for_each(node.operands, write);
    }
  }

  void name_storage(bool own_values_only) {
    const auto has_name = [&](ValueId value) { return !graph_.values[value].name.empty(); };
    for (ValueId value = 0; value < graph_.values.size(); ++value) problem_.known_as[value] = value;
    for (const Node& node : graph_.nodes) {
      if (node.kind() != OpKind::View || !has_name(node.result())) continue;
      const ValueId base = problem_.storage[node.result()];
      if (base != kNone && !has_name(problem_.known_as[base])) problem_.known_as[base] = node.result();
    }
    // The old contents of an input go by the input's name.
    for (const Update& update : graph_.updates) {
      for (const NodeId reader : problem_.readers[update.input])
        problem_.known_as[graph_.nodes[reader].result()] = update.input;
    }
    for (ValueId value = 0; value < graph_.values.size(); ++value) {
      if (problem_.storage[value] != value) continue;
      problem_.offered[value] = !own_values_only || has_name(problem_.known_as[value]);
      problem_.bytes[value] = graph_.type(own_values_only ? problem_.known_as[value] : value).bytes();
    }
  }

  void read_marks() {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (does_work(node)) {
        restrain(id, node.pinned() ? Recompute::Never : node.recompute);
        for (const ValueId result : node.results) problem_.keep_mark[result] = keep_mark_of(id);
        continue;
      }
      // The only way not to make a view again is to keep its base. A lowering's own views do not count.
      const ValueId base = problem_.storage[node.result()];
      if (base != kNone && !problem_.is_input(base) && !graph_.values[node.result()].name.empty())
        restrain(problem_.producer(base), node.recompute);
    }
  }

 private:
  void flag_producer(std::vector<bool>& flags, ValueId value) const {
    const ValueId base = problem_.storage[value];
    if (base != kNone && !problem_.is_input(base)) flags[problem_.producer(base)] = true;
  }

  void flag_ancestors(std::vector<bool>& flags) const {
    for (NodeId id = graph_.nodes.size() - 1; id >= 0; --id) {
      if (!flags[id]) continue;
      for (const ValueId value : problem_.reads[id]) flag_producer(flags, value);
    }
  }

  std::vector<bool> readers_of_tangents() const {
    const std::vector<bool> depends = depends_on_tangent(graph_);
    std::vector<bool> flags(graph_.nodes.size());
    for (NodeId id = 0; id < graph_.nodes.size(); ++id)
      flags[id] = std::ranges::any_of(problem_.reads[id], [&](ValueId value) { return depends[value]; });
    return flags;
  }

  // A pinned node stays in the pass in which it was written, and its place in the graph tells which that is.
  // Between the passes, it belongs to backward if that needs its result.
  void place_pinned(std::vector<bool>& forward, std::vector<bool>& backward, std::vector<bool>& late) const {
    // Legalisation's copies of the outputs stand at the very end.
    NodeId forward_end = graph_.nodes.size();
    while (forward_end > 0 &&
           (!forward[forward_end - 1] || is_added_copy(graph_, graph_.nodes[forward_end - 1])))
      --forward_end;
    bool in_backward = false;
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const bool pinned = graph_.nodes[id].pinned();
      if (id >= forward_end && (late[id] || (pinned && backward[id]))) in_backward = true;
      if (!pinned) continue;
      late[id] = late[id] || in_backward;
      (late[id] ? backward : forward)[id] = true;
    }
  }

  void flag_readers_of_updated_inputs(std::vector<bool>& forward, const std::vector<bool>& backward) const {
    std::vector<bool> updated(graph_.values.size());
    for (const Update& update : graph_.updates) updated[update.input] = true;
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (backward[id] &&
          std::ranges::any_of(problem_.reads[id], [&](ValueId value) { return bool(updated[value]); }))
        forward[id] = true;
    }
  }

  // Backward reads such a copy so as not to read the input, which may have been overwritten by then.
  void flag_copies_that_replace_inputs(std::vector<bool>& forward, const std::vector<bool>& backward,
                                       const std::vector<bool>& late) const {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (!backward[id] || late[id] || node.recompute != Recompute::Avoid || !is_copy(graph_, node)) continue;
      const ValueId base = problem_.storage[node.operands[0]];
      if (base != kNone && problem_.is_input(base)) forward[id] = true;
    }
  }

  void restrain(NodeId id, Recompute mark) {
    if (mark == Recompute::Never || (mark == Recompute::Avoid && problem_.rerun_mark[id] == Recompute::Free))
      problem_.rerun_mark[id] = mark;
  }

  // Saving a copy of a marked value, or what backward makes of it, would get round the mark.
  Recompute keep_mark_of(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.recompute == Recompute::Always || node.recompute == Recompute::Prefer) return node.recompute;
    const bool inherits = problem_.place[id] == Place::Either || is_added_copy(graph_, node);
    Recompute mark = Recompute::Free;
    if (!inherits || problem_.rerun_mark[id] != Recompute::Free) return mark;
    for (const ValueId value : problem_.reads[id]) mark = std::max(mark, problem_.keep_mark[value]);
    return mark;
  }

  CutProblem& problem_;
  const Graph& graph_;
};

}  // namespace

CutProblem::CutProblem(const Graph& graph, bool own_values_only, const Trace* trace)
    : graph(graph),
      place(graph.nodes.size()),

      rerun_mark(graph.nodes.size()),
      readers(graph.values.size()),
      keep_mark(graph.values.size()),
      known_as(graph.values.size()),
      bytes(graph.values.size()),
      wanted(graph.values.size()),
      written(graph.values.size()),
      outlasts_call(graph.values.size()),
      offered(graph.values.size()) {
  for (const Value& value : graph.values) producers.push_back(value.producer);
  for (const Node& node : graph.nodes) {
    results.push_back(node.results);
    flops.push_back(matrix_flops(graph, node));
  }
  ProblemBuilder builder(*this);
  builder.find_reads(own_values_only ? trace : nullptr);
  builder.place_nodes();
  builder.find_demands();
  builder.find_values_that_outlast_calls();
  builder.find_written();
  builder.name_storage(own_values_only);
  builder.read_marks();
}

std::string CutProblem::name_of(ValueId value) const { return graph.label(known_as[value]); }

}  // namespace cutline
