#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/ir/reference/ops.h"
#include "runtime/error.h"

namespace cutline::reference {
namespace {

// IEEE 754's maximum: NaN wins, and +0 is above -0.
double maximum(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

template <typename T>
T apply_on_any(Fn fn, T a, T b, T c) {
  switch (fn) {
    case Fn::Convert:
      return a;
    case Fn::Eq:
      return a == b;
    case Fn::Ne:
      return a != b;
    case Fn::Lt:
      return a < b;
    case Fn::Le:
      return a <= b;
    case Fn::Gt:
      return a > b;
    case Fn::Ge:
      return a >= b;
    case Fn::Select:
      return a != 0 ? b : c;
    default:
      fail_internally("a function met a type on which it is not defined");
  }
}

// For f32 the caller rounds this result. That is exact for the basic operations, since f64 has more than
// twice the digits, and all but exact for the others. Fma is the exception.
double apply(Fn fn, DType compute, double a, double b, double c) {
  // clang-format off
  switch (fn) {
    case Fn::Neg:      return -a;
    case Fn::Abs:      return std::abs(a);
    case Fn::Floor:    return std::floor(a);
    case Fn::Ceil:     return std::ceil(a);
    case Fn::Round:    return std::nearbyint(a);
    case Fn::Trunc:    return std::trunc(a);
    case Fn::Sqrt:     return std::sqrt(a);
    case Fn::Rsqrt:    return 1 / std::sqrt(a);
    case Fn::Exp:      return std::exp(a);
    case Fn::Exp2:     return std::exp2(a);
    case Fn::Expm1:    return std::expm1(a);
    case Fn::Log:      return std::log(a);
    case Fn::Log1p:    return std::log1p(a);
    case Fn::Log2:     return std::log2(a);
    case Fn::Log10:    return std::log10(a);
    case Fn::Sin:      return std::sin(a);
    case Fn::Cos:      return std::cos(a);
    case Fn::Tan:      return std::tan(a);
    case Fn::Asin:     return std::asin(a);
    case Fn::Acos:     return std::acos(a);
    case Fn::Atan:     return std::atan(a);
    case Fn::Sinh:     return std::sinh(a);
    case Fn::Cosh:     return std::cosh(a);
    case Fn::Tanh:     return std::tanh(a);
    case Fn::Asinh:    return std::asinh(a);
    case Fn::Acosh:    return std::acosh(a);
    case Fn::Atanh:    return std::atanh(a);
    case Fn::Erf:      return std::erf(a);
    case Fn::Erfc:     return std::erfc(a);
    case Fn::NormalCdf: return std::erfc(-a / std::numbers::sqrt2) / 2;
    case Fn::Sigmoid:  return 1 / (1 + std::exp(-a));
    case Fn::Add:      return a + b;
    case Fn::Sub:      return a - b;
    case Fn::Mul:      return a * b;
    case Fn::Div:      return a / b;
    case Fn::Rem:      return std::fmod(a, b);
    case Fn::Pow:      return std::pow(a, b);
    case Fn::Atan2:    return std::atan2(a, b);
    case Fn::CopySign: return std::copysign(a, b);
    case Fn::Min:      return -maximum(-a, -b);
    case Fn::Max:      return maximum(a, b);
    case Fn::Fma:      return compute == DType::F32 ? std::fmaf(a, b, c) : std::fma(a, b, c);
    default:           return apply_on_any(fn, a, b, c);
  }
  // clang-format on
}

// The caller wraps this result to the compute type.
int64_t apply(Fn fn, DType compute, int64_t a, int64_t b, int64_t c) {
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  const auto shifts_out = [&] { return b < 0 || b >= 8 * size_of(compute); };
  // clang-format off
  switch (fn) {
    case Fn::Neg: return -x;
    case Fn::Abs: return a < 0 ? -x : x;
    case Fn::Not: return compute == DType::Bool ? a ^ 1 : ~a;
    case Fn::Add: return x + y;
    case Fn::Sub: return x - y;
    case Fn::Mul: return x * y;
    case Fn::Div: return b == 0 ? 0 : b == -1 ? -x : a / b;
    case Fn::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Fn::Min: return std::min(a, b);
    case Fn::Max: return std::max(a, b);
    case Fn::And: return a & b;
    case Fn::Or:  return a | b;
    case Fn::Xor: return a ^ b;
    case Fn::Shl: return shifts_out() ? 0 : x << y;
    case Fn::Shr: return a >> (shifts_out() ? 63 : b);
    default:      return apply_on_any(fn, a, b, c);
  }
  // clang-format on
}

uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

uint64_t random_bits(uint64_t seed, int64_t stream, int64_t counter) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  const uint64_t start = mix(seed), step = mix(start + kGolden * (static_cast<uint64_t>(stream) + 1)) | 1;
  return mix(start + step * (static_cast<uint64_t>(counter) + 1));
}

template <typename T>
T combine_with(Combine combine, T so_far, T next) {
  if (combine == Combine::Replace) return next;
  constexpr Fn kFns[] = {Fn::Add, Fn::Mul, Fn::Min, Fn::Max};
  ensure(combine <= Combine::Max, "this combination has no scalar function");
  return apply(kFns[static_cast<int>(combine)], DType::F64, so_far, next, T{});
}

}  // namespace

double combined(Combine combine, double so_far, double next) { return combine_with(combine, so_far, next); }
int64_t combined(Combine combine, int64_t so_far, int64_t next) {
  return combine_with(combine, so_far, next);
}

Tensor splat(Scalar value, const TensorType& type) {
  Tensor one({type.dtype, {}});
  std::visit(Overloaded{[&](double real) { one.set_real(0, real); },
                        [&](int64_t whole) { one.set_integer(0, whole); }},
             value);
  return broadcast(one, type.shape);
}

Tensor iota(const Shape& shape) {
  Tensor result({DType::I64, shape});
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) result.set_integer(i, i);
  return result;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.type().dtype == dtype) return tensor;
  Tensor result({dtype, tensor.type().shape});
  const int64_t count = tensor.type().elements();
  if (is_float(tensor.type().dtype)) {
    for (int64_t i = 0; i < count; ++i) result.set_real(i, tensor.real(i));
  } else {
    for (int64_t i = 0; i < count; ++i) result.set_integer(i, tensor.integer(i));
  }
  return result;
}

Tensor elementwise(const op::Elementwise& op, const Tensors& operands, const TensorType& type) {
  // A single element is read in place, with a step of 0. Missing operands repeat the first.
  std::array<Tensor, 3> in;
  std::array<int64_t, 3> step{};
  for (size_t i = 0; i < in.size(); ++i) {
    if (i >= operands.size()) {
      in[i] = in[0];
      continue;
    }
    in[i] = converted(operands[i], op.compute);
    step[i] = in[i].type().elements() != 1;
    if (step[i] != 0) in[i] = broadcast(in[i], type.shape);
  }
  Tensor result({op.compute, type.shape});
  const int64_t count = type.elements();
  const auto at = [&](auto read, int64_t i) {
    return apply(op.fn, op.compute, (in[0].*read)(i * step[0]), (in[1].*read)(i * step[1]),
                 (in[2].*read)(i * step[2]));
  };
  if (is_float(op.compute)) {
    for (int64_t i = 0; i < count; ++i) result.set_real(i, at(&Tensor::real, i));
  } else {
    for (int64_t i = 0; i < count; ++i) result.set_integer(i, at(&Tensor::integer, i));
  }
  return converted(result, type.dtype);
}

float uniform(uint64_t seed, int64_t stream, int64_t counter) {
  const uint64_t shared = random_bits(seed, stream, counter >> op::kSharedDrawBits);
  const uint64_t member = counter & ((1 << op::kSharedDrawBits) - 1);
  auto word = static_cast<uint32_t>(shared + member * ((shared >> 32) | 1));
  word = (word ^ (word >> 16)) * 0x7feb352d;
  word = (word ^ (word >> 15)) * 0x846ca68b;
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

Tensor random(uint64_t seed, int64_t stream, const Tensor& counters, DType dtype) {
  Tensor result({dtype, counters.type().shape});
  for (int64_t i = 0, count = result.type().elements(); i < count; ++i) {
    if (is_float(dtype))
      result.set_real(i, uniform(seed, stream, counters.integer(i)));
    else
      result.set_integer(i, static_cast<int64_t>(random_bits(seed, stream, counters.integer(i))));
  }
  return result;
}

Tensor checked_index(const op::CheckIndex& op, const Tensor& index, std::string_view node_name) {
  Tensor result({DType::I64, index.type().shape});
  for (int64_t i = 0, count = result.type().elements(); i < count; ++i) {
    const int64_t given = index.integer(i), position = op.wraps && given < 0 ? given + op.size : given;
    if (position < 0 || position >= op.size) {
      if (!op.cause.empty()) throw UserError("{} in node '{}'", op.cause, node_name);
      throw UserError("index {} is out of range for size {} in node '{}'", given, op.size, node_name);
    }
    result.set_integer(i, position);
  }
  return result;
}

}  // namespace cutline::reference
