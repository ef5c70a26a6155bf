// Sorting, written in primitives.
#pragma once

#include "compiler/ir/builder.h"

namespace cutline {

// The length to which rows must be padded, at most twice their own.
int64_t sortable_length(int64_t length);

// Sorts each row of a matrix of i64. No row may hold a key twice, or the largest i64.
ValueId sorted_rows(Builder& b, ValueId keys);

// See op::Search.
ValueId search(Builder& b, ValueId sorted, ValueId queries);

}  // namespace cutline
