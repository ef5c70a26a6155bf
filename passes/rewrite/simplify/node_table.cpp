#include "passes/rewrite/simplify/node_table.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace cutline {
namespace {

uint32_t hash_of(const Graph& graph, const Node& node) {
  uint64_t hash = node.op.index();
  const auto mix = [&](uint64_t bits) { hash = (std::rotl(hash, 29) ^ bits) * 0x9e3779b97f4a7c15; };
  for_each_attribute(node.op, [&]<typename T>(std::string_view /*name*/, const T& attribute) {
    if constexpr (requires { std::hash<T>()(attribute); }) mix(std::hash<T>()(attribute));
  });
  for (const ValueId operand : node.operands) mix(operand);
  for (const int64_t size : graph.type(node.result()).shape) mix(size);
  mix(hash >> 32);
  return hash >> 32;
}

bool are_alike(const Graph& graph, const Node& a, const Node& b) {
  return a.operands == b.operands && a.recompute == b.recompute && a.op == b.op &&
         std::ranges::equal(a.results, b.results,
                            [&](ValueId x, ValueId y) { return graph.type(x) == graph.type(y); });
}

}  // namespace

NodeTable::NodeTable(const Graph& graph, size_t expected)
    : graph_(graph), entries_(std::bit_ceil(2 * expected + 2)) {}

NodeId NodeTable::find_or_add(NodeId node, Phase phase) {
  if (2 * count_ >= entries_.size()) grow();
  const uint32_t hash = hash_of(graph_, graph_.nodes[node]);
  for (size_t slot = hash;; ++slot) {
    Entry& entry = entries_[slot & (entries_.size() - 1)];
    if (entry.node == kNone) {
      entry = {node, hash, phase};
      ++count_;
      return node;
    }
    if (entry.hash == hash && entry.phase == phase &&
        are_alike(graph_, graph_.nodes[entry.node], graph_.nodes[node]))
      return entry.node;
  }
}

void NodeTable::grow() {
  const std::vector<Entry> old = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
  const size_t mask = entries_.size() - 1;
  for (const Entry& entry : old) {
    if (entry.node == kNone) continue;
    size_t slot = entry.hash & mask;
    while (entries_[slot].node != kNone) slot = (slot + 1) & mask;
    entries_[slot] = entry;
  }
}

}  // namespace cutline
