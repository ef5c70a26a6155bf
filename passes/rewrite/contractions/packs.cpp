#include "passes/rewrite/contractions/packs.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "passes/analysis/phases.h"
#include "passes/rewrite/contractions/pack_gain.h"

namespace cutline::contractions {
namespace {

// The calls on the longest path to a node, and the other work since the last of them. It rises along every
// edge, so nodes of one depth are independent, and merging them cannot close a cycle.
using Depth = std::pair<int32_t, int32_t>;

std::vector<Depth> depths_of_values(const Graph& graph) {
  std::vector<Depth> depths(graph.values.size());
  for (const Node& node : graph.nodes) {
    Depth depth;
    for (const ValueId operand : node.operands) depth = std::max(depth, depths[operand]);
    if (node.kind() == OpKind::Call) depth = {depth.first + 1, 0};
    if (node.kind() == OpKind::Pointwise || node.kind() == OpKind::Looped) ++depth.second;
    for (const ValueId result : node.results) depths[result] = depth;
  }
  return depths;
}

// A batch has one mark for all its members, and keeps all their temporaries alive at once. So marked nodes
// stay apart. So does all that follows, in backward, from what the user wants recomputed to spare memory.
std::vector<bool> find_marked_nodes(const Graph& graph, const std::vector<Phase>& phases) {
  const std::vector<ValueId> storage = storage_of_values(graph);
  std::vector<bool> marked(graph.nodes.size()), follows_rebuilt(graph.values.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    for (const ValueId operand : node.operands) {
      const Node* producer = graph.producer(storage[operand]);
      const bool rebuilt =
          producer && producer->kind() != OpKind::Generator && producer->recompute >= Recompute::Prefer;
      if (!rebuilt && !follows_rebuilt[operand]) continue;
      marked[id] = true;
      for (const ValueId result : node.results) follows_rebuilt[result] = phases[id] == Phase::Backward;
    }
    if (node.recompute == Recompute::Free || node.results.empty()) continue;
    if (const NodeId base = graph.values[storage[node.result()]].producer; base != kNone) marked[base] = true;
  }
  return marked;
}

class PackFinder {
 public:
  PackFinder(const Graph& graph, const Device& device)
      : graph_(graph),
        device_(device),
        lanes_(graph.values.size()),
        stacked_at_(graph.values.size(), kNone) {}

  std::vector<Pack> run() {
    for (const auto& [place, nodes] : candidates()) {
      if (nodes.size() < 2) continue;
      std::map<Signature, std::vector<NodeId>> alike;
      for (const NodeId id : nodes) alike[signature_of(graph_.nodes[id])].push_back(id);
      for (auto& [signature, members] : alike) {
        if (members.size() > 1) try_pack(std::move(members));
      }
    }
    return std::move(packs_);
  }

 private:
  // Depth; the pinned nodes before it, which nothing may cross; its pass; and whether it needs a tangent.
  using Place = std::tuple<Depth, int32_t, Phase, bool>;
  using Signature = std::vector<int64_t>;

  struct Lane {
    // The same result of the pack's first member; kNone outside a pack.
    ValueId first = kNone;
    int64_t number = 0;
  };

  // A map onto the result of the whole pack, if the base is in one.
  struct Located {
    IndexMap map;
    bool packed = false;
  };

  bool can_batch(const Node& node) const {
    const auto is_empty = [&](ValueId value) { return graph_.type(value).elements() == 0; };
    const bool known =
        node.as<op::Elementwise>() || node.as<op::Reduce>() || is_small_matmul(graph_, node, device_);
    return known && std::ranges::none_of(node.operands, is_empty);
  }

  std::map<Place, std::vector<NodeId>> candidates() const {
    const std::vector<Depth> depths = depths_of_values(graph_);
    const std::vector<Phase> phases = phases_of_nodes(graph_);
    const std::vector<bool> marked = find_marked_nodes(graph_, phases), late = depends_on_tangent(graph_);
    std::map<Place, std::vector<NodeId>> by_place;
    int32_t pinned = 0;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      pinned += node.pinned();
      if (!marked[id] && can_batch(node))
        by_place[{depths[node.result()], pinned, phases[id], late[node.result()]}].push_back(id);
    }
    return by_place;
  }

  Signature signature_of(const Node& node) const {
    Signature signature{static_cast<int64_t>(node.op.index())};
    const auto add = [&](auto... items) { (signature.push_back(static_cast<int64_t>(items)), ...); };
    const auto add_type = [&](ValueId value) {
      const TensorType& type = graph_.type(value);
      add(type.dtype, type.rank());
      for (const int64_t size : type.shape) add(size);
    };
    if (const auto* elementwise = node.as<op::Elementwise>()) add(elementwise->fn, elementwise->compute);
    if (const auto* reduce = node.as<op::Reduce>()) {
      add(reduce->combine, reduce->dims.size());
      for (const int dim : reduce->dims) add(dim);
    }
    add_type(node.result());
    for (const ValueId operand : node.operands) {
      add_type(operand);
      const IndexMap map = map_of(graph_, operand);
      add(lanes_[map.base].first, map.runs.size());
      for (const Run& run : map.runs) add(run.size, run.stride, run.step);
    }
    return signature;
  }

  std::vector<Located> locate(const std::vector<NodeId>& members, size_t operand) const {
    std::vector<Located> all;
    for (const NodeId member : members) {
      IndexMap map = map_of(graph_, graph_.nodes[member].operands[operand]);
      const Lane lane = lanes_[map.base];
      if (lane.first != kNone) {
        map.offset += lane.number * graph_.type(map.base).elements();
        map.base = lane.first;
      }
      all.push_back({std::move(map), lane.first != kNone});
    }
    return all;
  }

  static bool share_a_base(const std::vector<Located>& all) {
    return std::ranges::all_of(all, [&](const Located& one) { return one.map.base == all[0].map.base; });
  }

  // Backward meets the members last to first. Putting them in the order of an operand's memory makes that
  // operand a view, and failing that, the order of an earlier stack lets the two be one.
  void order_members(std::vector<NodeId>& members) const {
    std::map<int64_t, NodeId> best;
    std::pair<bool, int64_t> best_merit{false, 0};
    const std::vector<ValueId>& operands = graph_.nodes[members[0]].operands;
    for (size_t operand = 0; operand < operands.size(); ++operand) {
      const std::vector<Located> all = locate(members, operand);
      const std::pair merit{share_a_base(all), graph_.type(operands[operand]).elements()};
      std::map<int64_t, NodeId> order;
      for (size_t i = 0; i < members.size(); ++i)
        order[merit.first ? all[i].map.offset : stacked_at_[all[i].map.base]] = members[i];
      if (order.size() < members.size() || merit <= best_merit) continue;
      best = std::move(order);
      best_merit = merit;
    }
    std::ranges::transform(best, members.begin(), [](const auto& entry) { return entry.second; });
  }

  Source source_of(const std::vector<NodeId>& members, size_t operand) const {
    const std::vector<Located> all = locate(members, operand);
    std::vector<int64_t> offsets;
    offsets.reserve(all.size());
    for (const Located& one : all) offsets.push_back(one.map.offset);
    const std::optional<int64_t> spacing = share_a_base(all) ? even_spacing(offsets) : std::nullopt;
    if (!spacing) return stack_of(members, operand);
    Source source{all[0].packed ? Source::Kind::Packed : Source::Kind::View, all[0].map};
    if (*spacing == 0) source.kind = Source::Kind::Shared;
    source.map.runs.insert(source.map.runs.begin(), {std::ssize(members), *spacing, *spacing});
    return source;
  }

  // Stacks the tensors under the views where it can, so that a weight and its transpose share one plain copy.
  Source stack_of(const std::vector<NodeId>& members, size_t operand) const {
    std::vector<ValueId> views, bases;
    for (const NodeId member : members) {
      views.push_back(graph_.nodes[member].operands[operand]);
      bases.push_back(map_of(graph_, views.back()).base);
    }
    Runs runs = map_of(graph_, views[0]).runs;
    const bool whole = std::ranges::all_of(views, [&](ValueId view) {
      const IndexMap map = map_of(graph_, view);
      const TensorType& type = graph_.type(map.base);
      return map.offset == 0 && type == graph_.type(bases[0]) && type.elements() == distinct_count_of(runs);
    });
    const int64_t each = graph_.type(whole ? bases[0] : views[0]).elements();
    if (!whole) runs = {{each, 1}};
    runs.insert(runs.begin(), {std::ssize(members), each});
    for (Run& run : runs) run.step = run.stride;
    return {Source::Kind::Stacked, {.runs = std::move(runs)}, whole ? bases : views};
  }

  void try_pack(std::vector<NodeId> members) {
    order_members(members);
    Pack pack{std::move(members)};
    const Node& first = graph_.nodes[pack.members[0]];
    for (size_t operand = 0; operand < first.operands.size(); ++operand)
      pack.sources.push_back(source_of(pack.members, operand));
    const auto is_shared = [](const Source& source) { return source.kind == Source::Kind::Shared; };
    const auto factors = std::span(pack.sources).first(first.is_matmul() ? 2 : pack.sources.size());
    if (std::ranges::all_of(factors, is_shared) || stacks_too_much(graph_, pack, device_)) return;

    for (int64_t lane = 0; lane < std::ssize(pack.members); ++lane) {
      for (size_t result = 0; result < first.results.size(); ++result)
        lanes_[graph_.nodes[pack.members[lane]].results[result]] = {first.results[result], lane};
      for (const Source& source : pack.sources) {
        if (!source.parts.empty()) stacked_at_[source.parts[lane]] = lane;
      }
    }
    packs_.push_back(std::move(pack));
  }

  const Graph& graph_;
  const Device& device_;
  // For each value.
  std::vector<Lane> lanes_;
  std::vector<int64_t> stacked_at_;
  std::vector<Pack> packs_;
};

}  // namespace

std::vector<Pack> find_packs(const Graph& graph, const Device& device) {
  const auto is_small = [&](const Node& node) { return is_small_matmul(graph, node, device); };
  if (std::ranges::count_if(graph.nodes, is_small) < 2) return {};
  return gainful_packs(graph, PackFinder(graph, device).run(), device);
}

}  // namespace cutline::contractions
