// A product of two tensors, summed over some indices, with its spelling taken away.
#pragma once

#include <array>

#include "passes/rewrite/contractions/index_map.h"

namespace cutline::contractions {

enum class Axis : uint8_t { Batch, Rows, Columns, Depth };

struct Index {
  // How it moves through each operand. Both have the index's size.
  std::array<Run, 2> runs;
  // Its stride in the row-major result; 0 if it is summed.
  int64_t place = 0;
  // Where the user's matmul has it, if there is one.
  Axis written = Axis::Batch;

  int64_t size() const { return runs[0].size; }
  bool is_in(int side) const { return runs[side].stride != 0; }
  bool is_summed() const { return place == 0; }
};

using Indices = std::vector<Index>;

struct Contraction {
  // The user's Matmul or Mul.
  const Node* product = nullptr;
  std::array<ValueId, 2> bases{};
  std::array<int64_t, 2> offsets{};
  Indices indices;
  DType operand_type = DType::F32;
  TensorType result;
};

// The contraction that `node` ends: a matmul, or a sum of a matmul or of a product that nothing else reads.
// `uses` counts each value's readers.
std::optional<Contraction> contraction_ending_at(const Graph& graph, const Node& node,
                                                 const std::vector<int>& uses);

double count_of(const Indices& indices);
Runs runs_of(const Indices& indices, int side);
Indices joined(std::initializer_list<Indices> parts);

template <typename Predicate>
Indices those(Indices indices, Predicate predicate) {
  std::erase_if(indices, [&](const Index& index) { return !predicate(index); });
  return indices;
}

}  // namespace cutline::contractions
