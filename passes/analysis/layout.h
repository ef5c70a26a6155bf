// Where each value's elements lie in memory. Layouts depend on the graph alone, never on the cut, so a saved
// tensor and a recomputed one look the same to whatever reads them.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace cutline {

// In elements, from the start of the value's storage.
struct Layout {
  int64_t offset = 0;
  Strides strides;
};

// Empty for a generator, and for a view that no strides describe. Kernels can read those; libraries cannot.
using Layouts = std::vector<std::optional<Layout>>;

// [6, 4] with strides [8, 1] becomes [2, 3, 4] with [24, 8, 1], but cannot become [24].
std::optional<Strides> reshaped_strides(const Shape& from, const Strides& strides, const Shape& to);

std::optional<Layout> view_layout(const Graph& graph, const Node& view, const Layout& operand);

struct StorageLayout {
  ValueId storage;
  Strides strides;
};

// The layout of its storage that would give an output the strides that the caller wants. Empty unless the
// output shows each element of its storage exactly once.
std::optional<StorageLayout> storage_layout_for(const Graph& graph, const NamedValue& output);

// Inputs, outputs and opaque results as they are stated, and everything else row-major.
Layouts plain_layouts(const Graph& graph);

// The same, but with long odd rows padded where a matmul wants each row aligned. Other tensors with rows of
// that length are padded alike, so that a kernel finds them all aligned and may overwrite one with another.
Layouts padded_layouts(const Graph& graph);

// A tensor as BLAS sees it.
struct Matrices {
  Shape shape;  // Batch, rows, columns.
  Strides strides;
};

// Empty if the batch dimensions need more than one stride, or neither rows nor columns are contiguous.
std::optional<Matrices> as_matrices(const Shape& shape, const Strides& strides);

// Whether the node can read that operand from memory with these strides.
bool can_take(const Graph& graph, const Node& node, size_t operand, const Strides& strides);

}  // namespace cutline
