#include "passes/rewrite/chunk/sublayers.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "passes/rewrite/chunk/upstream.h"

namespace cutline::chunk {
namespace {

// Queries, keys and values make three, and a gate beside them four.
constexpr int64_t kMostExportedStreams = 4;

// What all sublayers of a graph look up.
struct Survey : Uses {
  explicit Survey(const Graph& graph)
      : Uses(graph), storage(storage_of_values(graph)), taken(graph.nodes.size()) {}

  std::vector<ValueId> storage;
  // The values from which matmuls' rows come.
  std::map<ValueId, Rows> sources;
  // For each node, whether a loop stands for it.
  std::vector<bool> taken;
};

class Sublayer {
 public:
  Sublayer(Survey& survey, ValueId source, const Rows& rows)
      : survey_(survey), graph_(survey.graph), source_(source), rows_(rows) {}

  // Finds the nodes that must be in its loops. False if it is no sublayer.
  bool open() {
    grow_forward();
    find_exports(forward_, Phase::Forward);
    if (!find_hidden() || !take_backward(between(anchors()))) return false;
    for (const RowLoop* loop : {&forward_, &backward_}) {
      for (const auto& [id, split] : loop->nodes) survey_.taken[id] = node(id).kind() != OpKind::View;
    }
    return true;
  }

  // Adds to backward's loop what lightens it, once the other sublayers have their own.
  std::optional<Region> close() {
    grow_backward();
    add_operands();
    find_exports(backward_, Phase::Backward);
    if (!rows_agree(graph_, backward_) || !is_narrow(forward_) || !is_narrow(backward_) ||
        take_marks(graph_, forward_) != kNone)
      return std::nullopt;
    forward_.position = forward_.nodes.begin()->first;
    backward_.position = backward_.nodes.empty() ? kNone : backward_.nodes.rbegin()->first;
    Region region{.seed = widest_, .rows = rows_.window.rows(), .forward = forward_, .backward = backward_};
    for (const NodeId id : backward_.repeated) region.repeated_flops += matrix_flops(graph_, node(id));
    return region;
  }

  int64_t stream_bytes() const { return graph_.type(source_).bytes(); }

 private:
  const Node& node(NodeId id) const { return graph_.nodes[id]; }
  NodeId producer(ValueId value) const { return graph_.values[value].producer; }
  int64_t elements(ValueId value) const { return graph_.type(value).elements(); }
  bool is_in(const RowLoop& loop, ValueId value) const { return loop.nodes.contains(producer(value)); }

  // Where its rows lie, if it is the source or the loop makes it row by row.
  std::optional<Rows> rows_of(const RowLoop& loop, ValueId value) const {
    if (value == source_) return rows_;
    const auto made = loop.nodes.find(producer(value));
    if (made == loop.nodes.end() || made->second.flow != Flow::ByRows) return std::nullopt;
    return made->second.rows;
  }

  // By the first operand whose rows one of the loops knows.
  std::optional<Split> split_of(NodeId id) const {
    for (size_t i = 0; i < node(id).operands.size(); ++i) {
      for (const RowLoop* loop : {&backward_, &forward_}) {
        const std::optional<Rows> rows = rows_of(*loop, node(id).operands[i]);
        if (!rows) continue;
        std::optional<Split> split = split_by_operand(graph_, node(id), i, *rows);
        return split && split->rows.window.is_all() ? split : std::nullopt;
      }
    }
    return std::nullopt;
  }

  // Whether the node could join the loop without waiting for the loop's own results.
  bool can_join(const RowLoop& loop, NodeId id, const Split& split) const {
    std::set<NodeId> outside;
    for (size_t i = 0; i < split.operands.size(); ++i) {
      const ValueId operand = node(id).operands[i];
      if (!is_in(loop, operand)) {
        outside.insert(producer(operand));
      } else if (!gives(graph_, loop.nodes.at(producer(operand)), operand, split.operands[i])) {
        return false;
      }
    }
    const NodeId first = loop.nodes.empty() ? id : loop.nodes.begin()->first;
    for (auto other = outside.rbegin(); other != outside.rend() && *other >= first; ++other) {
      if (loop.nodes.contains(*other)) return false;
      for (const ValueId operand : node(*other).operands) outside.insert(producer(operand));
    }
    return true;
  }

  // Offers `joins` each reader of these values, and of the results of whatever joins, in the graph's order.
  void grow(RowLoop& loop, const std::vector<ValueId>& from, Phase phase, const auto& joins) {
    std::set<NodeId> readers;
    for (const ValueId value : from)
      readers.insert(survey_.readers[value].begin(), survey_.readers[value].end());
    for (auto id = readers.begin(); id != readers.end(); ++id) {
      if (survey_.phases[*id] != phase || survey_.taken[*id] || loop.nodes.contains(*id)) continue;
      std::optional<Split> split = split_of(*id);
      if (!split || !joins(node(*id), *split) || !can_join(loop, *id, *split)) continue;
      loop.nodes.emplace(*id, *std::move(split));
      const std::vector<NodeId>& next = survey_.readers[node(*id).result()];
      readers.insert(next.begin(), next.end());
    }
  }

  // Up to the stream's next value, and to whatever also reads another stream.
  void grow_forward() {
    grow(forward_, {source_}, Phase::Forward, [&](const Node& reader, const Split& split) {
      for (size_t i = 0; i < split.operands.size(); ++i) {
        const ValueId operand = reader.operands[i];
        const Piece& piece = split.operands[i];
        if (operand == source_) continue;
        if (is_in(forward_, operand)
                ? survey_.sources.contains(operand) && elements(operand) == elements(source_)
                : piece.rows && 2 * element_count(piece.shape) > elements(source_) && !is_generated(operand))
          return false;
      }
      return split.flow == Flow::ByRows;
    });
  }

  bool is_generated(ValueId value) const {
    return graph_.produced_by<op::Splat>(value) || graph_.produced_by<op::Iota>(value);
  }

  // A view that is read from outside stays there too, as does what the loop only repeats.
  void find_exports(RowLoop& loop, Phase phase) const {
    std::set<NodeId> also_outside;
    const auto reads_from_outside = [&](NodeId reader) {
      return survey_.phases[reader] == phase &&
             (!loop.nodes.contains(reader) || also_outside.contains(reader));
    };
    for (const auto& [id, split] : loop.nodes | std::views::reverse) {
      const ValueId result = node(id).result();
      if (!survey_.results.contains(result) &&
          std::ranges::none_of(survey_.readers[result], reads_from_outside))
        continue;
      if (node(id).kind() == OpKind::View || loop.repeated.contains(id)) {
        also_outside.insert(id);
      } else {
        loop.exports.push_back(result);
      }
    }
    std::ranges::sort(loop.exports);
  }

  // False unless some matmul reads or makes a large one, which would otherwise be in memory.
  bool find_hidden() {
    for (const auto& [id, split] : forward_.nodes) {
      const ValueId result = node(id).result(), base = survey_.storage[result];
      if (!is_in(forward_, base) || std::ranges::binary_search(forward_.exports, base)) continue;
      if (is_kept(node(id))) return false;
      hidden_.insert(result);
    }
    for (const auto& [id, split] : forward_.nodes) {
      if (!node(id).is_matmul()) continue;
      for (const ValueId value : {node(id).result(), node(id).operands[0], node(id).operands[1]}) {
        if (!is_in(forward_, value) && value != source_) weights_.insert(survey_.storage[value]);
        if (hidden_.contains(value) && (widest_ == kNone || elements(value) > elements(widest_)))
          widest_ = survey_.storage[value];
      }
    }
    return widest_ != kNone && elements(widest_) >= elements(source_);
  }

  // Backward's readers of hidden values, through all that needs no tangent, and its matmuls by the same
  // weights.
  std::set<NodeId> anchors() const {
    std::set<NodeId> found;
    for (std::vector pending(hidden_.begin(), hidden_.end()); !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      for (const NodeId id : survey_.readers[value]) {
        if (survey_.phases[id] != Phase::Backward || !found.insert(id).second) continue;
        for (const ValueId result : node(id).results) {
          if (!survey_.from_tangent[result]) pending.push_back(result);
        }
      }
    }
    for (std::vector pending(weights_.begin(), weights_.end()); !pending.empty();) {
      const ValueId value = pending.back();
      pending.pop_back();
      for (const NodeId id : survey_.readers[value]) {
        if (node(id).kind() == OpKind::View) pending.push_back(node(id).result());
        if (node(id).is_matmul() && survey_.phases[id] == Phase::Backward) found.insert(id);
      }
    }
    return found;
  }

  // Adds the nodes on paths from one to another.
  std::set<NodeId> between(std::set<NodeId> nodes) const {
    std::set<NodeId> after = nodes;
    for (auto id = after.begin(); id != after.end(); ++id) {
      for (const ValueId result : node(*id).results) {
        for (const NodeId reader : survey_.readers[result]) {
          if (reader < *nodes.rbegin()) after.insert(reader);
        }
      }
    }
    for (auto id = nodes.rbegin(); id != nodes.rend(); ++id) {
      for (const ValueId operand : node(*id).operands) {
        if (after.contains(producer(operand))) nodes.insert(producer(operand));
      }
    }
    return nodes;
  }

  // Rows pass from the hidden values to their readers, and from readers to what they read.
  bool take_backward(std::set<NodeId> nodes) {
    if (std::ranges::any_of(nodes,
                            [&](NodeId id) { return survey_.taken[id] || node(id).results.size() != 1; }))
      return false;
    for (size_t left = 0; std::exchange(left, nodes.size()) != nodes.size();) {
      for (const NodeId id : std::vector(nodes.begin(), nodes.end())) {
        if (std::optional<Split> split = split_of(id)) backward_.nodes.emplace(id, *std::move(split));
      }
      for (auto each = backward_.nodes.rbegin(); each != backward_.nodes.rend(); ++each) {
        const auto& [id, split] = *each;
        nodes.erase(id);
        for (size_t i = 0; i < split.operands.size(); ++i) {
          const NodeId maker = producer(node(id).operands[i]);
          const std::optional<Rows>& rows = split.operands[i].rows;
          if (!rows || !rows->window.is_all() || !nodes.contains(maker)) continue;
          if (auto made = split_by_result(graph_, node(maker), *rows))
            backward_.nodes.emplace(maker, *std::move(made));
        }
      }
    }
    return nodes.empty();
  }

  // Sums over the rows join, and light work that nothing else shares an operand with, such as a residual's
  // sum.
  void grow_backward() {
    std::vector<ValueId> results;
    results.reserve(backward_.nodes.size());
    for (const auto& [id, split] : backward_.nodes) results.push_back(node(id).result());
    const auto is_ours = [&](ValueId value) {
      return is_in(backward_, value) || is_in(forward_, value) ||
             survey_.storage[value] == survey_.storage[source_];
    };
    const auto is_last_read = [&](ValueId value) {
      return is_in(backward_, value) && survey_.readers[value].size() == 1;
    };
    grow(backward_, results, Phase::Backward, [&](const Node& reader, const Split& split) {
      if (split.flow != Flow::ByRows) return std::ranges::all_of(reader.operands, is_ours);
      return reader.kind() == OpKind::View ||
             (reader.kind() == OpKind::Pointwise && std::ranges::any_of(reader.operands, is_last_read));
    });
    for (const auto& [id, split] : backward_.nodes) survey_.taken[id] = node(id).kind() != OpKind::View;
  }

  // Backward makes the hidden values again, and does the light work that leads up to its other operands.
  void add_operands() {
    const auto repeat = [&](NodeId id, const Split& split) {
      if (backward_.nodes.emplace(id, split).second) backward_.repeated.insert(id);
    };
    // NOLINTNEXTLINE(modernize-loop-convert): it must reach the earlier nodes that it adds.
    for (auto each = backward_.nodes.rbegin(); each != backward_.nodes.rend(); ++each) {
      const auto& [id, split] = *each;
      for (size_t i = 0; i < split.operands.size(); ++i) {
        const ValueId operand = node(id).operands[i];
        const auto& [shape, rows] = split.operands[i];
        if (hidden_.contains(operand)) repeat(producer(operand), forward_.nodes.at(producer(operand)));
        if (is_in(backward_, operand) || !rows || element_count(shape) != elements(operand)) continue;
        const Upstream upstream = follow_upstream(survey_, operand, *rows, Phase::Backward);
        if (std::ranges::any_of(upstream.nodes, [&](const auto& one) { return survey_.taken[one.first]; }))
          continue;
        for (const auto& [maker, made] : upstream.nodes) repeat(maker, made);
      }
    }
  }

  bool is_narrow(const RowLoop& loop) const {
    int64_t total = 0;
    for (const ValueId value : loop.exports) total += rows_of(loop, value) ? elements(value) : 0;
    return total / kMostExportedStreams <= elements(source_);
  }

  Survey& survey_;
  const Graph& graph_;
  ValueId source_;
  Rows rows_;
  RowLoop forward_, backward_;
  // What forward's loop makes and does not hand out, and the storage of the matrices that it multiplies by.
  std::set<ValueId> hidden_, weights_;
  ValueId widest_ = kNone;
};

void find_sources(Survey& survey, int64_t least_bytes) {
  const Graph& graph = survey.graph;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (survey.phases[id] != Phase::Forward || !node.is_matmul()) continue;
    const TensorType& input = graph.type(node.operands[0]);
    if (input.rank() != 2 || input.shape[0] < 2 || input.bytes() < std::max<int64_t>(least_bytes, 1))
      continue;
    const Upstream found =
        follow_upstream(survey, node.operands[0], {1, Window::all(input.shape[0])}, Phase::Forward);
    survey.sources.emplace(found.source, found.rows);
  }
}

}  // namespace

Sublayers find_sublayers(const Graph& graph, std::span<const Region> others, int64_t least_bytes) {
  Survey survey(graph);
  find_sources(survey, least_bytes);
  for (const Region& other : others) {
    if (!other.joint) continue;
    for (const auto& [id, split] : other.joint->loop.nodes) survey.taken[id] = true;
  }
  std::vector<Sublayer> opened;
  for (const auto& [source, rows] : survey.sources) {
    if (Sublayer sublayer(survey, source, rows); sublayer.open()) opened.push_back(std::move(sublayer));
  }
  Sublayers sublayers;
  for (Sublayer& sublayer : opened) {
    std::optional<Region> region = sublayer.close();
    if (!region) continue;
    sublayers.found.push_back(*std::move(region));
    sublayers.stream_bytes = std::max(sublayers.stream_bytes, sublayer.stream_bytes());
  }
  return sublayers;
}

}  // namespace cutline::chunk
