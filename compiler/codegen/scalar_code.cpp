#include "compiler/codegen/scalar_code.h"

#include <numbers>

#include "runtime/error.h"

namespace cutline::codegen {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;

bool is_signed(DType type) { return type != DType::U8 && type != DType::Bool; }

Val less(Val a, Val b, DType type) {
  return is_signed(type) ? a < b : binary<arith::CmpIOp>(a, b, arith::CmpIPredicate::ult);
}

// Division by 0, and of the least integer by -1, would trap.
Val integer_division(Fn fn, DType type, Val a, Val b) {
  const Val by_zero = b == 0;
  if (!is_signed(type)) {
    const Val divisor = select(by_zero, b.like(1), b);
    return select(by_zero, a.like(0), fn == Fn::Div ? a / divisor : a % divisor);
  }
  const Val by_minus_one = b == -1;
  const Val divisor = select(by_zero | by_minus_one, b.like(1), b);
  if (fn == Fn::Rem) return binary<arith::RemSIOp>(a, divisor);
  return select(by_zero, a.like(0), select(by_minus_one, -a, binary<arith::DivSIOp>(a, divisor)));
}

Val shift(Fn fn, DType type, Val a, Val count) {
  const int64_t width = 8 * size_of(type);
  const Val within = less(count, count.like(width), DType::U8);
  const Val bounded = select(within, count, count.like(width - 1));
  if (fn == Fn::Shr && is_signed(type)) return binary<arith::ShRSIOp>(a, bounded);
  return select(within, fn == Fn::Shl ? a << bounded : a >> bounded, a.like(0));
}

Val apply_to_integers(Fn fn, DType type, Val a, Val b) {
  switch (fn) {
    case Fn::Abs:
      return is_signed(type) ? select(a < 0, -a, a) : a;
    case Fn::Not:
      return ~a;
    case Fn::Div:
    case Fn::Rem:
      return integer_division(fn, type, a, b);
    case Fn::Min:
      return select(less(a, b, type), a, b);
    case Fn::Max:
      return select(less(a, b, type), b, a);
    case Fn::And:
      return a & b;
    case Fn::Or:
      return a | b;
    case Fn::Xor:
      return a ^ b;
    case Fn::Shl:
    case Fn::Shr:
      return shift(fn, type, a, b);
    case Fn::Lt:
      return less(a, b, type);
    case Fn::Le:
      return ~less(b, a, type);
    case Fn::Gt:
      return less(b, a, type);
    case Fn::Ge:
      return ~less(a, b, type);
    default:
      fail_internally("a float function was applied to integers");
  }
}

// SplitMix64's finaliser.
Val mix(Val bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

mlir::Type ScalarCode::register_type(DType type) const {
  if (is_float(type)) return type == DType::F64 ? mlir::Type(code_.getF64Type()) : code_.getF32Type();
  return code_.getIntegerType(type == DType::Bool ? 1 : 8 * size_of(type));
}

mlir::Type ScalarCode::memory_type(DType type) const {
  return is_half(type) || type == DType::Bool ? code_.getIntegerType(8 * size_of(type)) : register_type(type);
}

Val ScalarCode::from_memory(Val stored, DType type) const {
  if (type == DType::BF16) return machine_.from_bf16_bits(stored);
  if (type == DType::F16) return resize(stored.bitcast(code_.getF16Type()), code_.getF32Type());
  return type == DType::Bool ? stored != 0 : stored;
}

Val ScalarCode::to_memory(Val value, DType type) const {
  if (type == DType::BF16) return resize(value.bitcast(code_.getI32Type()) >> 16, code_.getI16Type());
  if (type == DType::F16) return resize(value, code_.getF16Type()).bitcast(code_.getI16Type());
  return type == DType::Bool ? resize(value, code_.getI8Type(), false) : value;
}

Val ScalarCode::rounded(Val value, DType half) const {
  return half == DType::BF16 ? machine_.rounded_to_bf16(value) : from_memory(to_memory(value, half), half);
}

Val ScalarCode::constant(const Scalar& value, DType type) const {
  const Val zero = code_.zero(register_type(type));
  return std::visit([&](auto number) { return zero.like(number); }, value);
}

Val ScalarCode::convert(Val value, DType from, DType to) const {
  if (from == to) return value;
  if (to == DType::Bool) return value != 0;
  const mlir::Type element = register_type(to);
  if (!is_float(to)) {
    if (is_float(from)) value = code_.intrinsic("llvm.fptosi.sat", value.shaped(code_.getI64Type()), {value});
    return resize(value, element, is_signed(from));
  }
  if (is_float(from)) {
    value = resize(value, element);
  } else if (is_signed(from)) {
    value = code_.make<arith::SIToFPOp>(value.shaped(element), value.value);
  } else {
    value = code_.make<arith::UIToFPOp>(value.shaped(element), value.value);
  }
  return is_half(to) ? rounded(value, to) : value;
}

Val ScalarCode::apply(Fn fn, DType type, const Vals& operands) const {
  const Val a = operands.front(), b = operands.back();
  switch (fn) {
    case Fn::Convert:
      return a;
    case Fn::Neg:
      return -a;
    case Fn::Add:
      return a + b;
    case Fn::Sub:
      return a - b;
    case Fn::Mul:
      return a * b;
    case Fn::Eq:
      return a == b;
    case Fn::Ne:
      return a != b;
    case Fn::Select:
      return select(a, operands[1], b);
    default:
      return is_float(type) ? apply_to_floats(fn, operands) : apply_to_integers(fn, type, a, b);
  }
}

Val ScalarCode::apply_to_floats(Fn fn, const Vals& operands) const {
  const Val a = operands.front(), b = operands.back();
  switch (fn) {
    case Fn::Abs:
      return abs(a);
    case Fn::Floor:
      return code_.make<math::FloorOp>(a.value);
    case Fn::Ceil:
      return code_.make<math::CeilOp>(a.value);
    case Fn::Round:
      return code_.make<math::RoundEvenOp>(a.value);
    case Fn::Trunc:
      return code_.make<math::TruncOp>(a.value);
    case Fn::Sqrt:
      return code_.make<math::SqrtOp>(a.value);
    case Fn::Sigmoid:
      return 1 / (1 + machine_.library_function(Fn::Exp, {-a}));
    case Fn::NormalCdf:
      if (!a.element_type().isF32())
        return machine_.library_function(Fn::Erfc, {a / -std::numbers::sqrt2}) * 0.5;
      if (const Val own = machine_.normal_cdf(a)) return own;
      return (machine_.library_function(Fn::Erf, {a * (1 / std::numbers::sqrt2)}) + 1) * 0.5;
    case Fn::Div:
      return a / b;
    case Fn::CopySign:
      return binary<math::CopySignOp>(a, b);
    case Fn::Min:
    case Fn::Max:
      return machine_.float_extreme(a, b, fn == Fn::Max);
    case Fn::Lt:
      return a < b;
    case Fn::Le:
      return a <= b;
    case Fn::Gt:
      return a > b;
    case Fn::Ge:
      return a >= b;
    case Fn::Fma:
      return fma(a, operands[1], b);
    default:
      return machine_.library_function(fn, operands);
  }
}

Val ScalarCode::combine(Combine combine, DType type, Val a, Val b) const {
  if (combine == Combine::Replace) return b;
  const bool grows = combine == Combine::Sum || combine == Combine::Max;
  if (type == DType::Bool) return grows ? a | b : a & b;
  const Fn fn = combine == Combine::Sum       ? Fn::Add
                : combine == Combine::Product ? Fn::Mul
                : grows                       ? Fn::Max
                                              : Fn::Min;
  return convert(apply(fn, type, {a, b}), arithmetic_type(type), type);
}

Val ScalarCode::random(Val seed, Val stream, Val counter, Val member) const {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const Val start = mix(seed), step = mix(start + (stream + 1) * kGoldenRatio) | 1;
  const Val bits = mix(start + (counter + 1) * step);
  if (!member) return bits;
  Val word = resize(bits, member.element_type()) + member * (resize(bits >> 32, member.element_type()) | 1);
  word = (word ^ (word >> 16)) * 0x7feb352d;
  return ((word ^ (word >> 15)) * static_cast<int32_t>(0x846ca68b)) >> 8;
}

}  // namespace cutline::codegen
