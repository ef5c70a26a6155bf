#include "passes/rewrite/contractions/batch.h"

#include <map>

#include "compiler/ir/rewriter.h"

namespace cutline::contractions {
namespace {

// [lanes, 1, ..., 1, shape...], with `rank` dimensions after the first.
Shape with_lanes(Shape shape, int64_t lanes, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  shape.insert(shape.begin(), lanes);
  return shape;
}

class Batcher {
 public:
  Batcher(const Graph& graph, const std::vector<Pack>& packs, ContractionNotes& notes)
      : old_(graph),
        notes_(notes),
        rewriter_(graph),
        pack_of_(graph.nodes.size()),
        done_(graph.nodes.size()) {
    for (const Pack& pack : packs) {
      for (const NodeId member : pack.members) pack_of_[member] = &pack;
    }
  }

  Graph run() {
    for (NodeId id = 0; id < std::ssize(old_.nodes); ++id) add_with_operands(id);
    return without_dead_nodes(rewriter_.finish());
  }

 private:
  // A pack takes the place of its earliest member, and draws forward whatever the others need.
  void add_with_operands(NodeId wanted) {
    std::vector<std::pair<NodeId, bool>> pending{{wanted, false}};
    while (!pending.empty()) {
      const auto [id, ready] = pending.back();
      pending.pop_back();
      if (done_[id]) continue;
      const std::span<const NodeId> members = pack_of_[id] ? pack_of_[id]->members : std::span(&id, 1);
      if (ready) {
        pack_of_[id] ? add_pack(*pack_of_[id]) : rewriter_.keep(old_.nodes[id]);
        for (const NodeId member : members) done_[member] = true;
        continue;
      }
      pending.emplace_back(id, true);
      for (size_t i = members.size(); i-- > 0;) {
        for (const ValueId operand : old_.nodes[members[i]].operands) {
          if (old_.producer(operand)) pending.emplace_back(old_.values[operand].producer, false);
        }
      }
    }
  }

  OriginId add_origin(const Pack& pack) {
    const Node& first = old_.nodes[pack.members[0]];
    Origin origin =
        first.origin == kNone ? Origin{.op = std::string(name_of(first.op))} : old_.origins[first.origin];
    origin.name = old_.origin_name(first) + "/batch";
    // One of the user's nodes may have become several primitives.
    if (const int uses = ++name_uses_[origin.name]; uses > 1) origin.name += std::to_string(uses);
    if (origin.flops) *origin.flops *= std::ssize(pack.members);
    if (!pack.note.empty()) notes_.push_back({origin.name, pack.note});
    b_.graph().origins.push_back(std::move(origin));
    return static_cast<OriginId>(b_.graph().origins.size() - 1);
  }

  ValueId stack(const std::vector<ValueId>& parts) {
    const auto [entry, fresh] = stacks_.try_emplace(parts);
    if (!fresh) return entry->second;
    std::vector<ValueId> rows;
    for (const ValueId part : parts) {
      const Shape& shape = old_.type(part).shape;
      rows.push_back(b_.reshape(rewriter_[part], with_lanes(shape, 1, shape.size())));
    }
    return entry->second = b_.concat(std::move(rows), 0);
  }

  // With a dimension for the members and `rank` more. What they all share stays as it is, and broadcasts.
  ValueId operand(const Pack& pack, size_t index, size_t rank) {
    const Source& source = pack.sources[index];
    const ValueId own = old_.nodes[pack.members[0]].operands[index];
    if (source.kind == Source::Kind::Shared) return rewriter_[own];
    IndexMap map = source.map;
    map.base = source.kind == Source::Kind::Stacked  ? stack(source.parts)
               : source.kind == Source::Kind::Packed ? batched_.at(map.base)
                                                     : rewriter_[map.base];
    return build_view(b_, map, with_lanes(old_.type(own).shape, std::ssize(pack.members), rank));
  }

  ValueId batched_matmul(const Pack& pack, const TensorType& type) {
    const size_t rank = type.shape.size();
    const ValueId lhs = operand(pack, 0, rank), rhs = operand(pack, 1, rank);
    if (pack.sources.size() == 2) return b_.matmul(lhs, rhs, kNone, type.dtype);
    const ValueId product = b_.matmul(lhs, rhs, kNone, arithmetic_type(type.dtype));
    return b_.map(Fn::Add, {product, operand(pack, 2, rank)}, type.dtype);
  }

  std::vector<ValueId> batched_results(const Pack& pack) {
    const Node& first = old_.nodes[pack.members[0]];
    const TensorType& type = old_.type(first.result());
    if (first.is_matmul()) return {batched_matmul(pack, type)};
    Op op = first.op;
    if (auto* reduce = std::get_if<op::Reduce>(&op)) {
      for (int& dim : reduce->dims) ++dim;
    }
    std::vector<ValueId> operands;
    operands.reserve(first.operands.size());
    for (size_t i = 0; i < first.operands.size(); ++i) operands.push_back(operand(pack, i, type.rank()));
    const TensorType all{type.dtype, with_lanes(type.shape, std::ssize(pack.members), type.rank())};
    return b_.add(std::move(op), std::move(operands), std::vector(first.results.size(), all));
  }

  void add_pack(const Pack& pack) {
    b_.set_origin(add_origin(pack));
    const std::vector<ValueId> results = batched_results(pack);
    for (size_t i = 0; i < results.size(); ++i) {
      batched_[old_.nodes[pack.members[0]].results[i]] = results[i];
      for (int64_t lane = 0; lane < std::ssize(pack.members); ++lane) {
        const Node& member = old_.nodes[pack.members[lane]];
        const ValueId own = rewriter_.at(member).slice(results[i], 0, lane, 1);
        rewriter_.replace(member.results[i], b_.reshape(own, old_.type(member.results[i]).shape));
      }
    }
  }

  const Graph& old_;
  ContractionNotes& notes_;
  Rewriter rewriter_;
  Builder& b_ = rewriter_.builder();
  // For each old node.
  std::vector<const Pack*> pack_of_;
  std::vector<bool> done_;
  // By the old result of a pack's first member.
  std::map<ValueId, ValueId> batched_;
  std::map<std::vector<ValueId>, ValueId> stacks_;
  std::map<std::string, int> name_uses_;
};

}  // namespace

Graph batch_packs(const Graph& graph, const std::vector<Pack>& packs, ContractionNotes& notes) {
  return Batcher(graph, packs, notes).run();
}

}  // namespace cutline::contractions
