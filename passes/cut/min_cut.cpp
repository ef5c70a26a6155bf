#include "passes/cut/min_cut.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include <boost/graph/boykov_kolmogorov_max_flow.hpp>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/range/iterator_range_core.hpp>

#include "runtime/error.h"

namespace cutline {
namespace {

using Csr = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, boost::no_property,
                                               boost::no_property, uint32_t, uint32_t>;
using Arc = Csr::edge_descriptor;

// The finite capacities sum to less than 2^kTotalBits, so no flow overflows or fills an infinite edge.
constexpr int kTotalBits = 60;
constexpr int64_t kInfiniteUnits = int64_t{1} << (kTotalBits + 1);
// A cut that comes to fewer units may have been decided by rounding.
constexpr double kEnoughUnits = 0x1p36;

// A power of two, so that equal sums stay equal.
double units_per_capacity(std::span<const double> capacities, double limit) {
  double total = 0;
  for (const double capacity : capacities) total += capacity == kInfinite ? 0 : std::min(capacity, limit);
  return total == 0 ? 1 : std::ldexp(1, kTotalBits - 1 - std::ilogb(total));
}

}  // namespace

// Each edge is an arc, with an opposite arc of no capacity.
struct FlowNetwork::Arcs {
  Csr graph;
  std::vector<Arc> opposite;
  std::vector<uint32_t> of_edge;

  // Turns capacities into what a maximum flow leaves of them.
  void saturate(std::vector<int64_t>& capacity) const {
    const auto index = get(boost::edge_index, graph);
    std::vector<int64_t> residual(capacity.size());
    boost::boykov_kolmogorov_max_flow(graph, boost::make_iterator_property_map(capacity.begin(), index),
                                      boost::make_iterator_property_map(residual.begin(), index),
                                      boost::make_iterator_property_map(opposite.begin(), index),
                                      get(boost::vertex_index, graph), kSource, kSink);
    capacity = std::move(residual);
  }

  // For each vertex, the next on a shortest way to the sink along arcs with room; -1 if there is no way.
  std::vector<int> ways_to_sink(const std::vector<int64_t>& room) const {
    std::vector<int> next(num_vertices(graph), -1), queue{kSink};
    next[kSink] = kSink;
    for (size_t i = 0; i < queue.size(); ++i) {
      for (const Arc arc : boost::make_iterator_range(out_edges(static_cast<uint32_t>(queue[i]), graph))) {
        const Arc incoming = opposite[arc.idx];
        if (room[incoming.idx] == 0 || next[incoming.src] >= 0) continue;
        next[incoming.src] = queue[i];
        queue.push_back(incoming.src);
      }
    }
    return next;
  }
};

FlowNetwork::FlowNetwork(int vertices, std::vector<Edge> edges) : edges_(std::move(edges)) {
  std::vector<uint32_t> free_slot(vertices + 1);
  for (const Edge& edge : edges_) {
    ++free_slot[edge.from + 1];
    ++free_slot[edge.to + 1];
  }
  std::partial_sum(free_slot.begin(), free_slot.end(), free_slot.begin());

  auto arcs = std::make_unique<Arcs>();
  std::vector<std::pair<uint32_t, uint32_t>> ends(2 * edges_.size());
  arcs->opposite.resize(ends.size());
  for (const Edge& edge : edges_) {
    const uint32_t along = free_slot[edge.from]++, against = free_slot[edge.to]++;
    ends[along] = {edge.from, edge.to};
    ends[against] = {edge.to, edge.from};
    arcs->opposite[along] = Arc(edge.to, against);
    arcs->opposite[against] = Arc(edge.from, along);
    arcs->of_edge.push_back(along);
  }
  arcs->graph = Csr(boost::edges_are_sorted, ends.begin(), ends.end(), static_cast<uint32_t>(vertices));
  arcs_ = std::move(arcs);
}

FlowNetwork::~FlowNetwork() = default;

std::vector<int> FlowNetwork::infinite_path(std::span<const double> capacities) const {
  std::vector<int64_t> room(2 * edges_.size());
  for (size_t i = 0; i < edges_.size(); ++i) room[arcs_->of_edge[i]] = capacities[i] == kInfinite;
  const std::vector<int> next = arcs_->ways_to_sink(room);
  if (next[kSource] < 0) return {};
  std::vector<int> path{kSource};
  while (path.back() != kSink) path.push_back(next[path.back()]);
  return path;
}

std::vector<bool> FlowNetwork::sink_side(std::span<const double> capacities) const {
  // Capacities can span more than 64 bits. No edge dearer than a known cut is in the best one, so such edges
  // can be clamped, and the bits spent on the rest.
  for (double limit = kInfinite;;) {
    const double scale = units_per_capacity(capacities, limit);
    std::vector<int64_t> room(2 * edges_.size());
    for (size_t i = 0; i < edges_.size(); ++i) {
      room[arcs_->of_edge[i]] = capacities[i] == kInfinite
                                    ? kInfiniteUnits
                                    : static_cast<int64_t>(std::ceil(std::min(capacities[i], limit) * scale));
    }
    arcs_->saturate(room);
    const std::vector<int> next = arcs_->ways_to_sink(room);
    std::vector<bool> side(next.size());
    for (size_t vertex = 0; vertex < next.size(); ++vertex) side[vertex] = next[vertex] >= 0;

    double cost = 0;
    for (size_t i = 0; i < edges_.size(); ++i)
      cost += !side[edges_[i].from] && side[edges_[i].to] ? capacities[i] : 0;
    ensure(cost < kInfinite && !side[kSource], "the network has no finite cut");
    if (cost == 0 || cost * scale >= kEnoughUnits || 2 * cost >= limit) return side;
    limit = 2 * cost;
  }
}

}  // namespace cutline
