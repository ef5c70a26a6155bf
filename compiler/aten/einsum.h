// Einstein summation: the notation, the order in which operands meet, and the primitive ops for each meeting.
#pragma once

#include <bitset>

#include "compiler/ir/builder.h"

namespace cutline::aten {

// "ij,jk->ik" has operands {{0, 1}, {1, 2}} and result {0, 2}.
struct Contraction {
  // The index that each dimension runs over. A dimension of size 1 repeats along a larger index.
  std::vector<std::vector<int>> operands;
  std::vector<int> result;
  // Of each index.
  Shape sizes;
};

// NumPy's and PyTorch's notation. A UserError points at the place in the equation.
Contraction parse_einsum(std::string_view equation, std::span<const Shape> shapes);

// Room for the 52 letters and an ellipsis of the highest rank.
using IndexSet = std::bitset<128>;

// Tensors are numbered from the operands on, and each step makes the next from two earlier ones.
using ContractionOrder = std::vector<std::pair<int, int>>;

// The cheapest order for a training step: exact for up to 10 operands, and greedy beyond.
ContractionOrder order_contraction(std::span<const IndexSet> operands, const IndexSet& result,
                                   const Shape& sizes);

ValueId contract(Builder& builder, const Contraction& contraction, std::span<const ValueId> operands);

}  // namespace cutline::aten
