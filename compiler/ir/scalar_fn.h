// The scalar functions that elementwise nodes and kernels apply.
#pragma once

#include <cstdint>
#include <string_view>

namespace cutline {

// The compute types on which a function is defined.
enum class FnDomain : uint8_t { Any, Number, Float, Integer, Bits };

// Floats follow IEEE 754 and C's functions of the same name; Round goes to even, Rem is fmod, and Min and
// Max propagate NaN. Integers wrap, Div truncates, and Div and Rem by zero give zero. A shift by a negative
// count, or by the width or more, shifts everything out. Convert is the identity: a node's conversions do
// the work, and a Convert to the same type is a copy. NormalCdf is for 16-bit results: in f32 it may be off
// by 2^-20.
//
// X(enumerator, name, arity, domain, rough cost in instructions)
#define CUTLINE_SCALAR_FNS(X)              \
  X(Convert, "convert", 1, Any, 0)         \
  X(Neg, "neg", 1, Number, 1)              \
  X(Abs, "abs", 1, Number, 1)              \
  X(Not, "not", 1, Bits, 1)                \
  X(Floor, "floor", 1, Float, 1)           \
  X(Ceil, "ceil", 1, Float, 1)             \
  X(Round, "round", 1, Float, 1)           \
  X(Trunc, "trunc", 1, Float, 1)           \
  X(Sqrt, "sqrt", 1, Float, 8)             \
  X(Rsqrt, "rsqrt", 1, Float, 12)          \
  X(Exp, "exp", 1, Float, 12)              \
  X(Exp2, "exp2", 1, Float, 12)            \
  X(Expm1, "expm1", 1, Float, 20)          \
  X(Log, "log", 1, Float, 20)              \
  X(Log1p, "log1p", 1, Float, 25)          \
  X(Log2, "log2", 1, Float, 20)            \
  X(Log10, "log10", 1, Float, 20)          \
  X(Sin, "sin", 1, Float, 25)              \
  X(Cos, "cos", 1, Float, 25)              \
  X(Tan, "tan", 1, Float, 40)              \
  X(Asin, "asin", 1, Float, 40)            \
  X(Acos, "acos", 1, Float, 40)            \
  X(Atan, "atan", 1, Float, 40)            \
  X(Sinh, "sinh", 1, Float, 40)            \
  X(Cosh, "cosh", 1, Float, 40)            \
  X(Tanh, "tanh", 1, Float, 25)            \
  X(Asinh, "asinh", 1, Float, 40)          \
  X(Acosh, "acosh", 1, Float, 40)          \
  X(Atanh, "atanh", 1, Float, 40)          \
  X(Erf, "erf", 1, Float, 25)              \
  X(Erfc, "erfc", 1, Float, 40)            \
  X(NormalCdf, "normal_cdf", 1, Float, 14) \
  X(Sigmoid, "sigmoid", 1, Float, 20)      \
  X(Add, "add", 2, Number, 1)              \
  X(Sub, "sub", 2, Number, 1)              \
  X(Mul, "mul", 2, Number, 1)              \
  X(Div, "div", 2, Number, 8)              \
  X(Rem, "rem", 2, Number, 40)             \
  X(Pow, "pow", 2, Float, 60)              \
  X(Atan2, "atan2", 2, Float, 50)          \
  X(CopySign, "copysign", 2, Float, 1)     \
  X(Min, "min", 2, Any, 1)                 \
  X(Max, "max", 2, Any, 1)                 \
  X(And, "and", 2, Bits, 1)                \
  X(Or, "or", 2, Bits, 1)                  \
  X(Xor, "xor", 2, Bits, 1)                \
  X(Shl, "shl", 2, Integer, 1)             \
  X(Shr, "shr", 2, Integer, 1)             \
  X(Eq, "eq", 2, Any, 1)                   \
  X(Ne, "ne", 2, Any, 1)                   \
  X(Lt, "lt", 2, Any, 1)                   \
  X(Le, "le", 2, Any, 1)                   \
  X(Gt, "gt", 2, Any, 1)                   \
  X(Ge, "ge", 2, Any, 1)                   \
  X(Select, "select", 3, Any, 1)           \
  X(Fma, "fma", 3, Float, 1)

enum class Fn : uint8_t {
#define CUTLINE_ENUMERATOR(id, ...) id,
  CUTLINE_SCALAR_FNS(CUTLINE_ENUMERATOR)
#undef CUTLINE_ENUMERATOR
};

struct FnInfo {
  std::string_view name;
  int arity;
  FnDomain domain;
  int cost;
};

inline constexpr FnInfo kFnTable[] = {
#define CUTLINE_ROW(id, name, arity, domain, cost) {name, arity, FnDomain::domain, cost},
    CUTLINE_SCALAR_FNS(CUTLINE_ROW)
#undef CUTLINE_ROW
};

constexpr const FnInfo& info_of(Fn fn) { return kFnTable[static_cast<int>(fn)]; }
constexpr bool is_comparison(Fn fn) { return fn >= Fn::Eq && fn <= Fn::Ge; }

// How a reduction, a scan or a scatter joins two values. Min and Max propagate NaN.
enum class Combine : uint8_t {
  Sum,
  Product,
  Min,
  Max,
  // Reductions only. The position, as i64, of the first extreme element; NaN counts as the most extreme.
  ArgMin,
  ArgMax,
  // Reductions only. Two results from one pass: m = max(x), and sum(exp(x - m)).
  MaxSumExp,
  // Scatters only. The last update in row-major order wins.
  Replace,
};

constexpr std::string_view kCombineNames[] = {"sum",    "product", "min",         "max",
                                              "argmin", "argmax",  "max_sum_exp", "replace"};

constexpr std::string_view name_of(Combine combine) { return kCombineNames[static_cast<int>(combine)]; }

}  // namespace cutline
