// Running sums, and the like, as chains of a few steps each.
#pragma once

#include "compiler/ir/builder.h"

namespace cutline {

// The steps of one chain.
constexpr int64_t kChainSteps = 16;

ValueId combined(Builder& b, Combine combine, ValueId so_far, ValueId next);

// The result of `scan` on `value`, in `dtype`.
ValueId scanned_in_chains(Builder& b, const op::Scan& scan, ValueId value, DType dtype);

// The matrix's rows at a column of places.
ValueId rows_at(Builder& b, ValueId matrix, ValueId places);

// Rows in an order that keeps each owner's together: row `sources[i]` of `terms` belongs to `owners[i]`.
struct Segments {
  ValueId terms, sources, owners;
};

// For each of `places`, its owner's rows up to that one, combined. The type may be wider than the terms'.
ValueId segment_totals(Builder& b, Combine combine, const Segments& segments, ValueId places);

}  // namespace cutline
