// The ways to run a contraction, and the time that the model predicts for each.
#pragma once

#include "passes/cost/cost_model.h"
#include "passes/rewrite/contractions/contraction.h"

namespace cutline::contractions {

// One library call. Summed indices in the batch are summed after it.
struct LibraryForm {
  Indices batch, rows, columns, depth;
  // The operand that has the rows.
  int left = 0;
  // The result is copied into its order, since legalisation would otherwise swap the operands back.
  bool copied = false;
  double seconds = 0;
};

// One generated kernel, which multiplies and sums.
struct FusedForm {
  // `kept` is in the result's order.
  Indices kept, summed;
  // Whether neighbouring lanes share one sum, or each has its own.
  bool along_depth = false;
  // The last `tile` kept indices fill whole vectors. A small operand that lanes would have to gather from is
  // first copied so that it runs along them.
  size_t tile = 0;
  std::array<bool, 2> repacked{};
  double seconds = 0;
};

// As the user's matmul has it.
LibraryForm written_form(const Graph& graph, const Contraction& contraction, const Device& device);

LibraryForm best_library_form(const Graph& graph, const Contraction& contraction, const Device& device);

// The transposed product, if the result's rows are too short for a CPU library's vectors.
std::optional<LibraryForm> widened(LibraryForm form, const Device& device);

FusedForm best_fused_form(const Contraction& contraction, const Device& device);

// These add the form's nodes and return the result. The contraction's bases, and `bias` unless it is kNone,
// are values of the builder's graph.
ValueId build(Builder& builder, const Contraction& contraction, const LibraryForm& form, ValueId bias);
ValueId build(Builder& builder, const Contraction& contraction, const FusedForm& form, ValueId bias);

}  // namespace cutline::contractions
