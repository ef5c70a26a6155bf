// A random graph under construction: the values so far, and ways to come by one of a wanted type.
#pragma once

#include "compiler/ir/builder.h"
#include "tests/support/dice.h"
#include "tests/support/random_graph.h"

namespace cutline::testing {

class ValuePool {
 public:
  // Keeps tests quick.
  static constexpr int64_t kMostElements = 20000;

  ValuePool(RandomCase& target, Dice& dice) : case_(target), b_(target.graph), dice_(dice) {}

  Builder& builder() { return b_; }
  void offer(ValueId value);

  ValueId input(const Tensor& contents, Role role = Role::Data, Strides strides = {});
  // With awkward contents and strides.
  ValueId input(const TensorType& type, Role role = Role::Data);

  // Likely a recent one, so that chains form. Reshaped if it has fewer dimensions than `least_rank`.
  ValueId any(int least_rank = 0);
  ValueId any_float(int least_rank = 0);
  // An earlier value, reshaped and converted as needed, or else a new input.
  ValueId of_type(const TensorType& type);
  // One that broadcasts to `type`: often a scalar, a row or a column.
  ValueId fitting(TensorType type);
  // A checked i64 index below `size`.
  ValueId index(const Shape& shape, int64_t size);

 private:
  RandomCase& case_;
  Builder b_;
  Dice& dice_;
  std::vector<ValueId> values_;
};

}  // namespace cutline::testing
