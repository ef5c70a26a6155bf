// Where a view's elements lie in the value under it. Unlike strides, this survives a reshape of a transposed
// or broadcast tensor, because one dimension may be made of several runs.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/builder.h"

namespace cutline::contractions {

// One digit of a row-major position. It moves by `stride` through the base's row-major positions, and by
// `step` through memory; the two differ for an input that is not row-major.
struct Run {
  int64_t size = 1, stride = 0, step = 0;
  auto operator<=>(const Run&) const = default;
};

// Outermost first.
using Runs = std::vector<Run>;

// [3, 1] broadcast to [3, 4] and flattened has the runs {3, 1} and {4, 0}.
struct IndexMap {
  ValueId base = kNone;
  int64_t offset = 0;
  Runs runs;
};

// Follows views back as far as runs can describe them, but not past one that is marked to be kept.
IndexMap map_of(const Graph& graph, ValueId value);

int64_t count_of(const Runs& runs);

// The number of different elements that the runs reach.
int64_t distinct_count_of(const Runs& runs);

// The same positions in as few runs as can be.
Runs merged(const Runs& runs);

Runs chained(std::span<const Runs> parts);

// The runs of each dimension of `shape`. Empty if a boundary cuts a run unevenly.
std::optional<std::vector<Runs>> by_dimension(const Runs& runs, const Shape& shape);

// The runs of a tensor of shape `from`, broadcast to `to`.
std::optional<Runs> broadcast_runs(const Runs& runs, const Shape& from, const Shape& to);

// Splits runs until every list has the same sizes, or returns false. They must count the same positions.
bool align(std::span<Runs> lists);

// The distance from each offset to the next, if it is always the same and not negative.
std::optional<int64_t> even_spacing(std::span<const int64_t> offsets);

// The view that the map describes, as reshapes, permutes and slices wherever those suffice.
ValueId build_view(Builder& builder, const IndexMap& map, Shape shape);

}  // namespace cutline::contractions
