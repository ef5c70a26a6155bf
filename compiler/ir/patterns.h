// Ways of writing things in primitive ops that both lowering and autodiff need.
#pragma once

#include "compiler/ir/builder.h"

namespace cutline {

// Builder::scatter, in its cheapest form. Where no two updates can meet, because each row has just one
// (labels of shape [N, 1], say), it is Select(iota == index, update, base), which fuses into whatever reads
// it. Otherwise sums and products of 16-bit floats are made in f32 and rounded once.
ValueId scatter_or_select(Builder& builder, Combine combine, ValueId base, ValueId updates,
                          std::vector<int> from, std::span<const ValueId> indices);

}  // namespace cutline
