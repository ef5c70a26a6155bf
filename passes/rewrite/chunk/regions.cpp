#include "passes/rewrite/chunk/regions.h"

#include <algorithm>

#include "passes/rewrite/chunk/core.h"

namespace cutline::chunk {
namespace {

// Chunking a matmul's result gains little unless it is this many times the size of the input.
constexpr int64_t kLeastWidening = 2;

// Makes loops of one core's nodes.
class LoopFinder {
 public:
  LoopFinder(const Uses& uses, const Core& core, ValueId seed)
      : uses_(uses), graph_(uses.graph), core_(core), seed_(seed) {}

  std::optional<Region> region() {
    std::set<NodeId> forward, backward;
    for (const NodeId id : core_.anchors())
      (uses_.phases[id] == Phase::Forward ? forward : backward).insert(id);
    Region region{.seed = seed_};
    if (!fill(region.forward, forward) || !fill_backward(region, backward)) return std::nullopt;
    if (!backward.empty()) region.backward.position = *backward.rbegin();
    find_exports(region.forward, Phase::Forward, &region.backward);
    find_exports(region.backward, Phase::Backward);
    if (!gains(region.forward) || !gains(region.backward) || !keeps_marks(region.forward))
      return std::nullopt;
    for (const auto& [id, split] : region.backward.nodes) {
      if (uses_.phases[id] != Phase::Forward) continue;
      region.repeated_flops += matrix_flops(graph_, graph_.nodes[id]);
      region.broken_marks += graph_.nodes[id].recompute == Recompute::Avoid;
    }
    region.joint = joint();
    return region;
  }

  const std::optional<KeptWhole>& kept() const { return kept_; }

 private:
  std::optional<Region::Joint> joint() {
    std::optional<ScalarGradient> gradient =
        find_scalar_gradient(graph_, uses_.from_tangent, core_.anchors());
    RowLoop loop;
    if (!gradient || !fill(loop, core_.anchors(), gradient->root)) return std::nullopt;
    // Gradients kept from forward would get round a wish that nothing be kept.
    if (std::ranges::any_of(loop.nodes,
                            [&](const auto& each) { return wants_recomputing(node(each.first)); }))
      return std::nullopt;
    find_exports(loop, std::nullopt);
    if (moves_a_call_to_forward(loop, *gradient) || !keeps_marks(loop)) return std::nullopt;
    return Region::Joint{std::move(loop), *std::move(gradient)};
  }

  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  NodeId producer(ValueId value) const { return graph_.values[value].producer; }

  // Row statistics that must not be saved are made again in the backward loop, and so is what comes of them.
  // Failing that, the cut runs the whole forward loop again to get them.
  bool fill_backward(Region& region, const std::set<NodeId>& anchors) const {
    RowLoop marked;
    for (const auto& [id, split] : region.forward.nodes) {
      if (wants_recomputing(node(id)) && node(id).kind() != OpKind::Call && split.flow == Flow::ByRows &&
          !core_.is_wide(node(id).result()))
        marked.nodes.emplace(id, split);
    }
    if (!marked.nodes.empty() && fill(region.backward, anchors, kNone, &region.forward, marked.nodes))
      return true;
    region.backward = {};
    return fill(region.backward, anchors, kNone, &region.forward);
  }

  // The other nodes on paths to an anchor from another, or from one of `sources`, but not through `cut`.
  std::set<NodeId> between(const std::set<NodeId>& anchors, ValueId cut,
                           const std::map<NodeId, Split>& sources) const {
    std::set<NodeId> after = anchors;
    for (const auto& [id, split] : sources) after.insert(id);
    const auto may_repeat = [&](NodeId id) {
      return sources.empty() || uses_.phases[id] != Phase::Forward ||
             (wants_recomputing(node(id)) && node(id).kind() != OpKind::Call &&
              !core_.anchors().contains(id));
    };
    for (auto id = after.begin(); id != after.end(); ++id) {
      for (const ValueId result : node(*id).results) {
        for (const NodeId reader : uses_.readers[result]) {
          if (result != cut && reader < *anchors.rbegin() && may_repeat(reader)) after.insert(reader);
        }
      }
    }
    std::set<NodeId> both = anchors;
    for (auto id = both.rbegin(); id != both.rend(); ++id) {
      for (const ValueId operand : node(*id).operands) {
        if (operand != cut && after.contains(producer(operand))) both.insert(producer(operand));
      }
    }
    std::erase_if(both, [&](NodeId id) { return anchors.contains(id); });
    return both;
  }

  // `earlier` is the forward loop, if this is the backward one.
  bool fill(RowLoop& loop, const std::set<NodeId>& anchors, ValueId cut = kNone,
            const RowLoop* earlier = nullptr, const std::map<NodeId, Split>& sources = {}) const {
    if (anchors.empty()) return true;
    loop.position = *anchors.begin();
    for (const NodeId id : anchors) loop.nodes.emplace(id, core_.split_of(id));
    for (const NodeId id : between(anchors, cut, sources)) {
      if (const auto source = sources.find(id); source != sources.end()) {
        loop.nodes.insert(*source);
        continue;
      }
      const std::vector<ValueId>& operands = node(id).operands;
      const auto inner =
          std::ranges::find_if(operands, [&](ValueId value) { return loop.nodes.contains(producer(value)); });
      // A matmul here would belong to another layer.
      if (inner == operands.end() || node(id).is_matmul()) return false;
      auto split =
          split_by_operand(graph_, node(id), inner - operands.begin(), loop.nodes.at(producer(*inner)).rows);
      if (!split) return false;
      loop.nodes.emplace(id, *std::move(split));
    }
    add_recomputed(loop, earlier);
    return rows_agree(graph_, loop) && !reads_held_from_memory(loop);
  }

  // Adds what no loop takes from memory: wide values, and those that the user wants recomputed.
  void add_recomputed(RowLoop& loop, const RowLoop* earlier) const {
    for (auto each = loop.nodes.rbegin(); each != loop.nodes.rend(); ++each) {
      const auto& [id, split] = *each;
      for (size_t i = 0; i < split.operands.size(); ++i) {
        const ValueId operand = node(id).operands[i];
        const NodeId maker = producer(operand);
        std::optional<Split> again = core_.split_of_operand(operand, split.operands[i]);
        if (!again && earlier && earlier->nodes.contains(maker) && wants_recomputing(node(maker)) &&
            gives(graph_, earlier->nodes.at(maker), operand, split.operands[i]))
          again = earlier->nodes.at(maker);
        if (again && loop.nodes.emplace(maker, *std::move(again)).second) loop.repeated.insert(maker);
      }
    }
  }

  bool reads_held_from_memory(const RowLoop& loop) const {
    const auto is_missing = [&](ValueId value) {
      return core_.is_held(value) && !loop.nodes.contains(producer(value));
    };
    return std::ranges::any_of(loop.nodes, [&](const auto& each) {
      return std::ranges::any_of(node(each.first).operands, is_missing);
    });
  }

  // A wide value never leaves a loop. If something outside reads one that is not held, its node stays outside
  // as well.
  void find_exports(RowLoop& loop, std::optional<Phase> phase, const RowLoop* later = nullptr) const {
    std::set<NodeId> also_outside;
    for (auto each = loop.nodes.rbegin(); each != loop.nodes.rend(); ++each) {
      const NodeId id = each->first;
      if (phase && uses_.phases[id] != *phase) continue;
      const auto reads_from_outside = [&](NodeId reader) {
        if (later && later->nodes.contains(reader) && !later->nodes.contains(id)) return true;
        const bool inside = loop.nodes.contains(reader) || (later && later->nodes.contains(reader) &&
                                                            uses_.phases[reader] != Phase::Forward);
        return !inside || also_outside.contains(reader);
      };
      for (const ValueId result : node(id).results) {
        if (!uses_.results.contains(result) &&
            std::ranges::none_of(uses_.readers[result], reads_from_outside))
          continue;
        if (each->second.flow == Flow::ByRows && core_.is_wide(result)) {
          also_outside.insert(id);
        } else {
          loop.exports.push_back(result);
        }
      }
    }
    std::ranges::sort(loop.exports);
  }

  // Not if the wide value leaves the loop in parts, as a projection to queries, keys and values does.
  bool gains(const RowLoop& loop) const {
    double elements = 0;
    for (const ValueId value : loop.exports) {
      const Split& split = loop.nodes.at(producer(value));
      if (split.flow != Flow::Summed) elements += static_cast<double>(element_count(split.shape));
    }
    return elements < 0.75 * static_cast<double>(graph_.type(seed_).elements());
  }

  bool keeps_marks(RowLoop& loop) {
    const NodeId keeper = take_marks(graph_, loop);
    if (keeper != kNone) kept_ = core_.blame(KeptWhole::Cause::Mark, graph_.origin_name(node(keeper)));
    return keeper == kNone;
  }

  // What the joint loop reads, forward must compute. Collectives and the like stay in their own pass.
  bool moves_a_call_to_forward(const RowLoop& loop, const ScalarGradient& gradient) const {
    std::set<NodeId> moved = gradient.nodes;
    for (const auto& [id, split] : loop.nodes) moved.insert(id);
    for (auto id = moved.rbegin(); id != moved.rend(); ++id) {
      if (node(*id).is_opaque()) return true;
      for (const ValueId operand : node(*id).operands) {
        const NodeId maker = producer(operand);
        if (maker != kNone && operand != gradient.root && uses_.phases[maker] != Phase::Forward)
          moved.insert(maker);
      }
    }
    return false;
  }

  const Uses& uses_;
  const Graph& graph_;
  const Core& core_;
  ValueId seed_;
  std::optional<KeptWhole> kept_;
};

struct Seed {
  NodeId matmul;
  Rows rows;
  bool batched = false;
};

// For each matmul, the ways to take its result as rows: its batch, its rows and its columns, in that order.
std::vector<Seed> find_seeds(const Graph& graph, int64_t least_bytes) {
  std::vector<Seed> seeds;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.is_matmul()) continue;
    const TensorType& type = graph.type(node.result());
    const int64_t depth = graph.type(node.operands[0]).shape.back();
    if (type.bytes() < std::max<int64_t>(least_bytes, 1) || depth == 0) continue;
    const int64_t rows = type.shape[type.rank() - 2], columns = type.shape.back();
    const int64_t batch = type.elements() / rows / columns;
    const bool wide = columns / kLeastWidening >= depth, tall = rows / kLeastWidening >= depth;
    if (wide && tall && batch > 1) seeds.push_back({id, {1, Window::all(batch)}, true});
    if (wide) seeds.push_back({id, {batch, Window::all(rows)}});
    // Otherwise each loop would carry a sum as large as the matrix that it avoids.
    if (tall && columns > depth) seeds.push_back({id, {batch * rows, Window::all(columns)}});
  }
  std::ranges::stable_sort(seeds, std::greater(), [&](const Seed& seed) {
    return graph.type(graph.nodes[seed.matmul].result()).bytes();
  });
  return seeds;
}

}  // namespace

Regions find_regions(const Graph& graph, int64_t least_bytes) {
  std::vector<Seed> seeds = find_seeds(graph, least_bytes);
  if (seeds.empty()) return {};
  const Uses uses(graph);
  std::erase_if(seeds, [&](const Seed& seed) { return uses.phases[seed.matmul] != Phase::Forward; });
  auto last_call = static_cast<NodeId>(graph.nodes.size() - 1);
  while (last_call > 0 &&
         (uses.phases[last_call] != Phase::Forward || graph.nodes[last_call].kind() != OpKind::Call))
    --last_call;

  Regions regions;
  std::vector<bool> taken(graph.nodes.size());
  for (const Seed& seed : seeds) {
    if (taken[seed.matmul]) continue;
    const ValueId result = graph.nodes[seed.matmul].result();
    const Core core(uses, seed.matmul, seed.rows);
    if (std::ranges::any_of(core.anchors(), [&](NodeId id) { return bool(taken[id]); })) continue;
    LoopFinder finder(uses, core, result);
    std::optional<Region> region = core.is_closed() ? finder.region() : std::nullopt;
    const std::optional<KeptWhole>& kept = core.is_closed() ? finder.kept() : core.kept();
    if (!region && !kept) continue;
    for (const NodeId id : core.anchors()) taken[id] = true;
    if (region) {
      region->rows = seed.rows.window.rows();
      region->batched = seed.batched;
      region->ends_forward = last_call <= region->forward.nodes.rbegin()->first;
      regions.found.push_back(*std::move(region));
    } else if (2 * kept->type.bytes() > graph.type(graph.nodes[seeds[0].matmul].result()).bytes()) {
      regions.kept.push_back(*kept);
    }
  }
  return regions;
}

}  // namespace cutline::chunk
