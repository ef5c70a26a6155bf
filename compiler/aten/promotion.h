// ATen's rules for the type of a result.
#pragma once

#include <optional>

#include "runtime/shape.h"

namespace cutline::aten {

// The smallest type that holds both: bf16 and f16 give f32, and u8 and i8 give i16.
DType promote(DType a, DType b);

// Tensors with dimensions outrank those without, which outrank numbers. A lower rank counts only if it is of
// a higher kind: float over integer over bool.
class Promotion {
 public:
  void add_tensor(const TensorType& type) { add(type.rank() > 0 ? 0 : 1, type.dtype); }
  // f32, i64 or bool.
  void add_number(DType dtype) { add(2, dtype); }
  DType result() const;

 private:
  void add(int rank, DType dtype);

  std::optional<DType> by_rank_[3];
};

// For ops such as sin, which turn integers into the default float type.
constexpr DType floating(DType dtype) { return is_float(dtype) ? dtype : DType::F32; }

// For sums and products, which widen integers.
constexpr DType accumulated(DType dtype) { return is_float(dtype) ? dtype : DType::I64; }

// `dtype`, or a UserError if it is not a float.
DType require_float(DType dtype);

// A UserError unless the two are the same.
void require_same_dtype(const TensorType& a, const TensorType& b);

struct FloatLimits {
  // `least` is the smallest positive number that survives arithmetic which flushes denormals.
  double largest, epsilon, least;
};

FloatLimits limits_of(DType dtype);

// The nearest number of a float type, and the one next below a number of that type.
double rounded_to(DType dtype, double number);
double next_below(DType dtype, double number);

}  // namespace cutline::aten
