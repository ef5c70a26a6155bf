// Which sizes of each value vary, from those that the trace stated. Where that is not clear it guesses, which
// is safe: see size.h.
#pragma once

#include "compiler/ir/graph.h"

namespace cutline {

bool has_varying_sizes(const Graph& graph);

class VaryingSizes {
 public:
  // Nothing varies.
  VaryingSizes() = default;
  // `inputs` are a loop body's. Other graphs state their own.
  explicit VaryingSizes(const Graph& graph, std::span<const Sizes> inputs = {});

  Sizes of(const Graph& graph, ValueId value) const;
  bool any() const { return !shapes_.empty(); }

 private:
  // Empty if nothing varies.
  std::vector<Sizes> shapes_;
};

}  // namespace cutline
