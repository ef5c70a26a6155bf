#include "passes/rewrite/chunk/gathers.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/ir/rewriter.h"

namespace cutline::chunk {
namespace {

// A gather moves if it takes at most one element in this many, and above at most this many nodes.
constexpr int64_t kThinness = 8;
constexpr size_t kMostCrossed = 32;

struct Indexing {
  std::vector<int> from;
  std::vector<ValueId> indices;
};

// The dimension of `walked` whose position the index is, or kIndexed.
int counted_dim(const Graph& graph, ValueId index, const Shape& walked, int64_t table_size) {
  const TensorType& type = graph.type(index);
  const auto dim = static_cast<int>(std::ranges::find(type.shape, type.elements()) - type.shape.begin());
  if (type.elements() < 2 || dim == type.rank() || walked[dim] != table_size) return op::kIndexed;
  const Node* node = graph.producer(index);
  const auto keeps_numbers = [&](const Node& each) {
    const auto* check = each.as<op::CheckIndex>();
    return each.has(KeepsOrder) || (check && check->size >= table_size);
  };
  while (node && keeps_numbers(*node)) node = graph.producer(node->operands[0]);
  return node && node->as<op::Iota>() ? dim : op::kIndexed;
}

class GatherSimplifier {
 public:
  GatherSimplifier(const Graph& graph, int64_t least_bytes) : old_(graph), least_bytes_(least_bytes) {}

  std::optional<Graph> run() const {
    if (std::ranges::none_of(old_.nodes, [&](const Node& node) { return changes(node); }))
      return std::nullopt;
    Rewriter rewriter(old_);
    for (const Node& node : old_.nodes) {
      if (!changes(node)) {
        rewriter.keep(node);
      } else {
        rewriter.replace(node.result(),
                         node.as<op::Gather>() ? gathered(node, rewriter) : scattered(node, rewriter));
      }
    }
    return without_dead_nodes(rewriter.finish());
  }

 private:
  static size_t first_index(const Node& node) { return node.as<op::Gather>() ? 1 : 2; }

  bool changes(const Node& node) const {
    const auto* scatter = node.as<op::Scatter>();
    if (scatter ? scatter->is_masked(node.operands.size()) : !node.as<op::Gather>()) return false;
    if (old_.type(node.operands[0]).bytes() < least_bytes_ || old_.type(node.result()).elements() == 0)
      return false;
    const Indexing indexing = indexing_of(node);
    return first_index(node) + indexing.indices.size() < node.operands.size() ||
           (node.as<op::Gather>() && !crossed_by(node).empty());
  }

  Indexing indexing_of(const Node& node) const {
    const auto* gather = node.as<op::Gather>();
    Indexing indexing{gather ? gather->from : std::get<op::Scatter>(node.op).from, {}};
    const Shape& table = old_.type(node.operands[0]).shape;
    const Shape& walked = old_.type(gather ? node.result() : node.operands[1]).shape;
    size_t next = first_index(node);
    for (size_t dim = 0; dim < table.size(); ++dim) {
      if (indexing.from[dim] != op::kIndexed) continue;
      const ValueId index = node.operands[next++];
      const int counted = counted_dim(old_, index, walked, table[dim]);
      // A dimension that is followed twice would be a diagonal, and one index must be left.
      const bool is_last = next == node.operands.size() && indexing.indices.empty();
      if (counted != op::kIndexed && std::ranges::count(indexing.from, counted) == 0 && !is_last) {
        indexing.from[dim] = counted;
      } else {
        indexing.indices.push_back(index);
      }
    }
    return indexing;
  }

  // The pointwise nodes, all of its source's shape, that the gather moves above.
  std::set<NodeId> crossed_by(const Node& gather) const {
    const TensorType& source = old_.type(gather.operands[0]);
    std::set<NodeId> crossed;
    if (old_.type(gather.result()).elements() > source.elements() / kThinness) return crossed;
    std::vector<ValueId> pending{gather.operands[0]};
    while (!pending.empty() && crossed.size() < kMostCrossed) {
      const ValueId value = pending.back();
      pending.pop_back();
      const Node* node = old_.producer(value);
      if (!node || !node->as<op::Elementwise>() || old_.type(value).shape != source.shape) continue;
      if (node->recompute == Recompute::Never || node->recompute == Recompute::Avoid) continue;
      if (crossed.insert(old_.values[value].producer).second)
        pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
    return crossed;
  }

  static std::vector<ValueId> renamed(std::vector<ValueId> values, const Rewriter& rewriter) {
    for (ValueId& value : values) value = rewriter[value];
    return values;
  }

  ValueId scattered(const Node& node, Rewriter& rewriter) const {
    const Indexing indexing = indexing_of(node);
    return rewriter.at(node).scatter(std::get<op::Scatter>(node.op).combine, rewriter[node.operands[0]],
                                     rewriter[node.operands[1]], indexing.from,
                                     renamed(indexing.indices, rewriter));
  }

  ValueId gathered(const Node& node, Rewriter& rewriter) const {
    Builder& b = rewriter.at(node);
    const Indexing indexing = indexing_of(node);
    const std::vector<ValueId> indices = renamed(indexing.indices, rewriter);
    const Shape &source = old_.type(node.operands[0]).shape, &shape = old_.type(node.result()).shape;
    std::map<ValueId, ValueId> picked;
    const auto pick = [&](ValueId value) {
      if (!picked.contains(value)) {
        picked[value] = old_.type(value).rank() == 0
                            ? rewriter[value]
                            : b.gather(b.broadcast(rewriter[value], source), indexing.from, indices, shape);
      }
      return picked[value];
    };
    for (const NodeId id : crossed_by(node)) {
      const Node& crossed = old_.nodes[id];
      std::vector<ValueId> operands = crossed.operands;
      for (ValueId& operand : operands) operand = pick(operand);
      picked[crossed.result()] = b.add_one(crossed.op, operands, {old_.type(crossed.result()).dtype, shape});
    }
    return pick(node.operands[0]);
  }

  const Graph& old_;
  int64_t least_bytes_;
};

}  // namespace

std::optional<Graph> simplify_gathers(const Graph& graph, int64_t least_bytes) {
  return GatherSimplifier(graph, least_bytes).run();
}

}  // namespace cutline::chunk
