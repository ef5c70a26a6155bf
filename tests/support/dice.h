// Random choices that repeat on every machine, which the standard's distributions do not promise.
#pragma once

#include <initializer_list>
#include <random>
#include <vector>

#include "runtime/tensor.h"

namespace cutline::testing {

class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int64_t below(int64_t bound) { return static_cast<int64_t>(bits_() % static_cast<uint64_t>(bound)); }
  // Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }
  double uniform(double low, double high) {
    return low + (high - low) * static_cast<double>(bits_() >> 11) * 0x1p-53;
  }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  std::vector<int> permutation(int count);
  DType float_type();
  // Any type that can be computed on.
  DType any_type();
  // Mostly small and odd. Now and then a dimension is empty or long.
  Shape shape();
  // Row-major, permuted, padded or spread out.
  Strides strides(const Shape& shape);

  // Floats uniform in [low, high), or integers in [low, high].
  Tensor tensor(const TensorType& type, double low, double high);
  // With ties, and in some tensors zeros of both signs, NaN, infinities or the extreme integers.
  Tensor awkward_tensor(const TensorType& type);

 private:
  std::mt19937_64 bits_;
};

}  // namespace cutline::testing
