#include "passes/rewrite/chunk/rewrite.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/rewriter.h"
#include "passes/rewrite/chunk/loop_writer.h"
#include "passes/rewrite/chunk/stand_in.h"

namespace cutline::chunk {
namespace {

// The nodes by increasing `positions`, except that each comes after what it reads, and a pinned one after the
// pinned one before it. Nothing if there is a cycle.
std::optional<std::vector<NodeId>> running_order(const Graph& graph, const std::vector<NodeId>& positions) {
  std::vector<NodeId> wanted(graph.nodes.size()), after(graph.nodes.size(), kNone), order, path;
  std::iota(wanted.begin(), wanted.end(), 0);
  NodeId last_pinned = kNone;
  for (const NodeId id : wanted) {
    if (graph.nodes[id].pinned()) after[id] = std::exchange(last_pinned, id);
  }
  std::ranges::stable_sort(wanted, {}, [&](NodeId id) { return positions[id]; });

  enum class State : uint8_t { New, Waiting, Done };
  std::vector<State> state(graph.nodes.size());
  const auto first_undone = [&](NodeId id) {
    for (const ValueId operand : graph.nodes[id].operands) {
      const NodeId producer = graph.values[operand].producer;
      if (producer != kNone && state[producer] != State::Done) return producer;
    }
    return after[id] != kNone && state[after[id]] != State::Done ? after[id] : kNone;
  };
  for (const NodeId start : wanted) {
    if (state[start] == State::New) path.push_back(start);
    while (!path.empty()) {
      const NodeId id = path.back(), next = first_undone(id);
      state[id] = next == kNone ? State::Done : State::Waiting;
      if (next == kNone) {
        order.push_back(id);
        path.pop_back();
      } else if (state[next] == State::Waiting) {
        return std::nullopt;
      } else {
        path.push_back(next);
      }
    }
  }
  return order;
}

// Appends the loops to a copy of the graph, redirects the readers of their results, and sorts the nodes.
class Chunker {
 public:
  explicit Chunker(const Graph& old) : old_(old), graph_(old), positions_(old.nodes.size()) {
    std::iota(positions_.begin(), positions_.end(), 0);
  }

  void add(const Chunking& chunking) {
    const Region& region = *chunking.region;
    LoopSettings settings{.rows = region.rows, .height = chunking.height};
    if (chunking.joint && region.joint) {
      name_after(region.seed, ".chunks");
      add_joint(*region.joint, settings);
      return;
    }
    name_after(region.seed, ".chunks");
    add_plain(region.forward, settings);
    name_after(region.seed, ".backward_chunks");
    add_plain(region.backward, settings);
  }

  std::optional<Graph> finish() {
    const auto redirect = [&](ValueId& value) {
      if (const auto found = replacements_.find(value); found != replacements_.end()) value = found->second;
    };
    for (Node& node : graph_.nodes) std::ranges::for_each(node.operands, redirect);
    for (NamedValue& output : graph_.outputs) redirect(output.value);
    for (NamedValue& gradient : graph_.gradients) redirect(gradient.value);
    for (Update& update : graph_.updates) redirect(update.value);
    const std::optional<std::vector<NodeId>> order = running_order(graph_, positions_);
    if (!order) return std::nullopt;
    Rewriter sorted(graph_);
    for (const NodeId id : *order) sorted.keep(graph_.nodes[id]);
    return without_dead_nodes(sorted.finish());
  }

 private:
  void name_after(ValueId seed, std::string_view suffix) {
    const Node& matmul = *old_.producer(seed);
    Origin origin = matmul.origin == kNone ? Origin{} : old_.origins[matmul.origin];
    origin.name = old_.origin_name(matmul).append(suffix);
    origin.op = "loop";
    origin.flops.reset();
    graph_.origins.push_back(std::move(origin));
    b_.set_origin(static_cast<OriginId>(graph_.origins.size() - 1));
  }

  void place_new_nodes(NodeId position) { positions_.resize(graph_.nodes.size(), position); }

  void replace(ValueId old, ValueId fresh) {
    replacements_[old] = fresh;
    graph_.values[fresh].name = std::exchange(graph_.values[old].name, {});
    place_new_nodes(old_.values[old].producer);
  }

  void add_plain(const RowLoop& loop, const LoopSettings& settings) {
    if (loop.exports.empty()) return;
    const std::vector<ValueId> results = write_loop(old_, loop, settings, b_);
    place_new_nodes(loop.position);
    for (size_t i = 0; i < results.size(); ++i) take_unscaled(loop.exports[i], results[i]);
  }

  void take_unscaled(ValueId old, ValueId result) {
    b_.set_origin(old_.producer(old)->origin, old_.producer(old)->recompute);
    replace(old, b_.convert(result, old_.type(old).dtype));
  }

  void add_joint(const Region::Joint& joint, LoopSettings& settings) {
    const RowLoop& loop = joint.loop;
    const StandIn stand_in = write_stand_in(old_, joint, b_);
    settings.stand_ins = stand_in.values;
    settings.widened = stand_in.widened;
    const std::vector<ValueId> results = write_loop(old_, loop, settings, b_);
    place_new_nodes(loop.position);
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId old = loop.exports[i];
      if (!joint.gradient.nodes.contains(old_.values[old].producer)) {
        take_unscaled(old, results[i]);
        continue;
      }
      graph_.values[results[i]].name = old_.label(old) + ".unscaled";
      b_.set_origin(old_.producer(old)->origin);
      replace(old, scale_gradient(results[i], old_.type(old).dtype, joint.gradient.root, stand_in, b_));
    }
  }

  const Graph& old_;
  Graph graph_;
  Builder b_{graph_};
  // For each node, the old node at whose place it should run.
  std::vector<NodeId> positions_;
  std::map<ValueId, ValueId> replacements_;
};

}  // namespace

std::optional<Graph> chunk_regions(const Graph& graph, std::span<const Chunking> chunkings) {
  Chunker chunker(graph);
  for (const Chunking& chunking : chunkings) chunker.add(chunking);
  return chunker.finish();
}

}  // namespace cutline::chunk
