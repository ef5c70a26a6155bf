// What a reduction starts from.
#pragma once

#include <limits>

#include "compiler/ir/op.h"

namespace cutline {

// The value of type `dtype` that leaves any other unchanged under Sum, Product, Min or Max.
inline Scalar identity_of(Combine combine, DType dtype) {
  if (combine == Combine::Sum || combine == Combine::Product) return int64_t{combine == Combine::Product};
  const bool greatest = combine == Combine::Min;
  if (is_float(dtype)) return (greatest ? 1 : -1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::Bool) return int64_t{greatest};
  if (dtype == DType::U8) return int64_t{greatest ? 255 : 0};
  const int64_t most = std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype));
  return greatest ? most : -most - 1;
}

}  // namespace cutline
