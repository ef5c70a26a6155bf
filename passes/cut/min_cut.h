// Minimum cuts of one network under changing capacities, by Boost's Boykov-Kolmogorov.
#pragma once

#include <limits>
#include <memory>
#include <span>
#include <vector>

namespace cutline {

constexpr double kInfinite = std::numeric_limits<double>::infinity();

class FlowNetwork {
 public:
  static constexpr int kSource = 0, kSink = 1;
  struct Edge {
    int from, to;
  };

  FlowNetwork(int vertices, std::vector<Edge> edges);
  ~FlowNetwork();

  // The vertices along a shortest path of infinite edges from the source to the sink. Empty if there is none,
  // which is when a finite cut exists.
  std::vector<int> infinite_path(std::span<const double> capacities) const;

  // For each vertex, whether it is on the sink's side. Of all minimum cuts this is the one nearest the sink,
  // which is unique, and the flow is found in 64-bit integers, so every machine gives the same answer.
  std::vector<bool> sink_side(std::span<const double> capacities) const;

 private:
  struct Arcs;
  std::vector<Edge> edges_;
  std::unique_ptr<const Arcs> arcs_;
};

}  // namespace cutline
