#include "compiler/aten/promotion.h"

#include <cmath>
#include <limits>

#include "compiler/aten/site.h"
#include "runtime/tensor.h"

namespace cutline::aten {
namespace {

int kind_of(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_float8(a) || is_float8(b))
    throw Unsupported("{} and {} have no common type", name_of(a), name_of(b));
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_float(a) ? DType::F32 : DType::I16;
}

void Promotion::add(int rank, DType dtype) {
  by_rank_[rank] = promote(by_rank_[rank].value_or(dtype), dtype);
}

DType Promotion::result() const {
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank_) {
    if (dtype && (!result || kind_of(*dtype) > kind_of(*result))) result = dtype;
  }
  return result.value_or(DType::F32);
}

DType require_float(DType dtype) {
  if (!is_float(dtype)) throw UserError("it needs a floating-point type, not {}", name_of(dtype));
  return dtype;
}

void require_same_dtype(const TensorType& a, const TensorType& b) {
  if (a.dtype != b.dtype) throw UserError("{} and {} must have the same type", to_string(a), to_string(b));
}

FloatLimits limits_of(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return {std::numeric_limits<double>::max(), 0x1p-52, 0x1p-1022};
    case DType::F16:
      return {0x1.ffcp15, 0x1p-10, 0x1p-24};
    case DType::BF16:
      return {0x1.fep127, 0x1p-7, 0x1p-126};
    default:
      return {std::numeric_limits<float>::max(), 0x1p-23, 0x1p-126};
  }
}

double rounded_to(DType dtype, double number) {
  Tensor held({dtype, {}});
  held.set_real(0, number);
  return held.real(0);
}

double next_below(DType dtype, double number) {
  const FloatLimits limits = limits_of(dtype);
  const double just_below = std::nextafter(number, -std::numeric_limits<double>::infinity());
  return number - std::max(std::ldexp(limits.epsilon, std::ilogb(just_below)), limits.least);
}

}  // namespace cutline::aten
