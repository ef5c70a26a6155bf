// A scatter as a sort of its updates by destination, after which each element of the result fetches its
// total, or each total is stored into the input that the scatter changes.
#pragma once

#include <optional>

#include "compiler/ir/rewriter.h"

namespace cutline {

// A scatter as updates [batches, rows, columns] into a base [batches, places, columns]. Indices do not vary
// along the columns.
struct ScatterForm {
  std::vector<int> update_order, base_order;
  int64_t batches = 1, rows = 1, places = 1, columns = 1;
  // How many of the updates' dimensions come before the columns, in that order.
  int indexed_rank = 0;
  // The base is an input that the step updates.
  bool changes_input = false;
};

// Nothing if the scatter cannot be sorted.
std::optional<ScatterForm> form_of_scatter(const Graph& graph, const Node& scatter);

// The new result of a scatter of the rewriter's old graph.
ValueId sorted_scatter(const Graph& old, Rewriter& rewriter, const Node& scatter, const ScatterForm& form);

}  // namespace cutline
