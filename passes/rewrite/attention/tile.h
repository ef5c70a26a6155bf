// The work of attention on one tile of the scores: b batches, g groups of R heads each, and l queries.
//
//   q, the output, its gradient   [b, g, R, l, E or F]      k, v          [b, g, 1, S, E or F]
//   the mask and its gradient     [b, g, R, l, S]           log-sum-exp   [b, g, R, l, 1]
//
// The results that have an E or an F come out as [b, l or S, g, R or 1, E or F], since models go on to merge
// the heads of each position.
#pragma once

#include <vector>

#include "compiler/ir/builder.h"

namespace cutline::attention {

// Those that the node does not have are kNone.
struct Tile {
  ValueId q = kNone, k = kNone, v = kNone, mask = kNone;
  ValueId d_output = kNone, output = kNone, log_sum_exp = kNone;
  // Each query's position among all L, [1, 1, 1, l, 1]; each head's among all B * H, [b, g, R, 1, 1].
  ValueId rows = kNone, heads = kNone;
};

// The output and the log-sum-exp. `length` is L.
std::vector<ValueId> forward_tile(Builder& b, const Tile& tile, const op::AttentionOptions& options,
                                  int64_t length);

// The gradients, one for each of `dtypes`: of q, k, v and perhaps the mask.
std::vector<ValueId> backward_tile(Builder& b, const Tile& tile, const op::AttentionOptions& options,
                                   int64_t length, const std::vector<DType>& dtypes);

}  // namespace cutline::attention
