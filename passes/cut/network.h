// The flow network of the traffic model. A node on the sink's side runs in backward, and a value whose edge
// from its node is cut is saved.
#pragma once

#include <optional>

#include "passes/cut/costs.h"

namespace cutline {

class CutNetwork {
 public:
  // `problem` must outlive the network.
  explicit CutNetwork(const CutProblem& problem);

  // Says, for the user, why every cut breaks a binding mark. Nothing if some cut breaks none.
  std::optional<std::string> conflict(const CutCosts& costs) const;

  // The cut that costs least, with `price` added for each byte saved. There must be no conflict.
  Cut solve(const CutCosts& costs, double price = 0) const;

 private:
  // The edges of finite capacity come first: one for each of `nodes_`, then one for each of `values_`, which
  // are the wanted values and the inputs.
  std::vector<FlowNetwork::Edge> make_edges();
  std::vector<double> capacities(const CutCosts& costs, double price) const;

  const CutProblem& problem_;
  std::vector<NodeId> nodes_;
  std::vector<ValueId> values_;
  std::vector<int> vertex_of_node_;
  int vertices_ = 2;
  size_t edges_ = 0;
  std::optional<FlowNetwork> flow_;
};

}  // namespace cutline
