// A draw is op::Random of the call's stream and the element's position, so it can be made again in backward.
#include <numbers>

#include "compiler/aten/ops/family.h"
#include "runtime/tensor.h"

namespace cutline::aten {
namespace {

// A call's draws use successive runs of counters.
ValueId counters(Site& site, const Shape& shape, int64_t number) {
  const Term counter = site.term(site.iota(shape));
  return (number > 0 ? counter + number * element_count(shape) : counter).value();
}

// That many random bits, as an i64.
Term draw_bits(Site& site, const Shape& shape, int count, int64_t number = 0) {
  const ValueId bits = site.random(site.stream(), counters(site, shape, number), DType::I64);
  return site.term(bits) & static_cast<int64_t>((uint64_t{1} << count) - 1);
}

// In [0, 1), with every bit of the type in which a result of type `dtype` is computed.
Term draw(Site& site, const Shape& shape, DType dtype, int64_t number = 0) {
  if (dtype != DType::F64) return {site, site.random(site.stream(), counters(site, shape, number)), dtype};
  return Term(site, draw_bits(site, shape, 53, number).value(), dtype) * 0x1p-53;
}

// In [0, 1), even once it is rounded to `type`.
Term uniform_below_one(Site& site, const TensorType& type) {
  const Term drawn = draw(site, type.shape, require_float(type.dtype));
  return is_half(type.dtype) ? min(drawn, next_below(type.dtype, 1)) : drawn;
}

// Keeps rounding to `dtype` from carrying a sample up to the open end of its range.
Term kept_below(Term sample, double low, double high, DType dtype) {
  return min(sample, std::max(next_below(dtype, rounded_to(dtype, high)), rounded_to(dtype, low)));
}

// The Box-Muller transform.
Term standard_normal(Site& site, const TensorType& type) {
  const Term radius = sqrt(log1p(-draw(site, type.shape, require_float(type.dtype))) * -2.0);
  return radius * apply(Fn::Cos, {draw(site, type.shape, type.dtype, 1) * (2 * std::numbers::pi)});
}

Results rand(Site& site) {
  const TensorType type = new_tensor_type(site, DType::F32);
  return {uniform_below_one(site, type).finish(type.dtype)};
}

Results randn(Site& site) {
  const TensorType type = new_tensor_type(site, DType::F32);
  return {standard_normal(site, type).finish(type.dtype)};
}

// Whether a tensor of that type can hold the number, if only rounded.
bool can_hold(DType dtype, int64_t number) {
  if (is_float(dtype)) return std::abs(static_cast<double>(number)) <= limits_of(dtype).largest;
  Tensor held({dtype, {}});
  held.set_integer(0, number);
  return held.integer(0) == number;
}

// The remainder of 63 random bits. As in ATen, a range near that width has a bias.
Results randint(Site& site) {
  const TensorType type = new_tensor_type(site, DType::I64);
  const int64_t low = site.has("low") ? site.whole("low") : 0, high = site.whole("high");
  int64_t range = 0;
  if (low >= high) throw UserError("'low' {} must be less than 'high' {}", low, high);
  if (!can_hold(type.dtype, low) || !can_hold(type.dtype, high - 1))
    throw UserError("{} cannot hold the numbers from {} to {}", name_of(type.dtype), low, high - 1);
  if (__builtin_sub_overflow(high, low, &range)) throw Unsupported("the range is wider than 2^63");
  const Term whole = apply(Fn::Rem, {draw_bits(site, type.shape, 63), range}) + low;
  if (!is_float(type.dtype)) return {whole.finish(type.dtype)};
  const auto from = static_cast<double>(low), nearest = rounded_to(type.dtype, from);
  const Term sample =
      max({site, whole.value(), type.dtype}, nearest < from ? -next_below(type.dtype, -nearest) : nearest);
  return {kept_below(sample, from, static_cast<double>(high), type.dtype).finish(type.dtype)};
}

Results uniform(Site& site) {
  const TensorType type = site.type(site.self());
  const double from = site.number("from"), to = site.number("to");
  if (from > to) throw UserError("'from' {} must not exceed 'to' {}", from, to);
  if (!(std::max({-from, to, to - from}) <= limits_of(require_float(type.dtype)).largest))
    throw UserError("the range from {} to {} is too wide for {}", from, to, name_of(type.dtype));
  const Term sample = draw(site, type.shape, type.dtype) * (to - from) + from;
  return {kept_below(sample, from, to, type.dtype).finish(type.dtype)};
}

Results normal(Site& site) {
  TensorType type = new_tensor_type(
      site, site.is_tensor("mean") || site.is_tensor("std") ? site.promoted({"mean", "std"}) : DType::F32);
  for (const std::string_view name : {"mean", "std"}) {
    if (site.is_tensor(name)) type.shape = broadcast_shapes(type.shape, site.shape(site.tensor(name)));
  }
  if (!site.is_tensor("std") && !(site.number("std") >= 0))
    throw UserError("'std' must not be negative, and is {}", site.number("std"));
  Term deviation = site.term("std", type.dtype);
  if (site.is_tensor("std"))
    deviation =
        deviation + refusal(site, is_outside(deviation, 0, kInfinity), "a standard deviation is negative");
  const Term spread = standard_normal(site, type) * deviation;
  // As in ATen, a sample has no gradient.
  return {without_gradient(spread + site.term("mean", type.dtype)).finish(type.dtype)};
}

Results exponential(Site& site) {
  const TensorType type = site.type(site.self());
  if (!(site.number("lambd") > 0)) throw UserError("'lambd' must be positive, not {}", site.number("lambd"));
  // Never 0, whose logarithm callers take. A draw of 0 stands for the middle of its interval.
  const double half_step = limits_of(arithmetic_type(require_float(type.dtype))).epsilon / 4;
  const Term sample = log1p(-max(draw(site, type.shape, type.dtype), half_step)) / -site.number("lambd");
  return {max(sample, limits_of(type.dtype).least).finish(type.dtype)};
}

Results bernoulli(Site& site) {
  const TensorType type = site.type(site.self());
  const std::string_view chance = site.has("p") ? "p" : "self";
  if (!site.is_tensor(chance)) probability_of(site, chance);
  const DType precision =
      site.is_tensor(chance) && site.dtype(site.tensor(chance)) == DType::F64 ? DType::F64 : DType::F32;
  Term p = site.term(chance, precision);
  if (site.is_tensor(chance)) p = p + refusal(site, is_outside(p, 0, 1), "a probability lies outside [0, 1]");
  const ValueId hit = (draw(site, type.shape, precision) < p).value();
  return {site.convert(site.broadcast(hit, type.shape), type.dtype)};
}

Results native_dropout(Site& site) {
  const TensorType type = site.type(site.self());
  const double p = probability_of(site, "p");
  if (p == 0 || (site.has("train") && !site.flag("train")))
    return {site.self(), site.wants(1) ? site.splat(int64_t{1}, {DType::Bool, type.shape}) : kNone};
  // The mask of bernoulli(1 - p), which is how PyTorch traces some dropouts.
  const Term keep = draw(site, type.shape, DType::F32) < 1 - p;
  // A product and not a choice: a dropped NaN stays NaN in eager.
  const Term masked = site.term("input", require_float(type.dtype)) * keep;
  return {(masked * (p == 1 ? 0 : 1 / (1 - p))).finish(type.dtype), keep.value()};
}

Results dropout(Site& site) { return {native_dropout(site)[0]}; }

Results dropout_backward(Site& site) {
  const Term gradient = site.term(site.self());
  return {
      (gradient * gradient.with(site.tensor("mask")) * site.number("scale")).finish(site.dtype(site.self()))};
}

constexpr std::string_view kSized = "ints size, *, dtype? dtype";
constexpr std::string_view kLike = "tensor self, *, dtype? dtype";

constexpr OpRow kRows[] = {
    {"rand rand.generator", kSized, rand},
    {"rand_like", kLike, rand},
    {"randn randn.generator", kSized, randn},
    {"randn_like", kLike, randn},
    {"randint", "int high, ints size, *, dtype? dtype", randint},
    {"randint.low", "int low, int high, ints size, *, dtype? dtype", randint},
    {"randint_like", "tensor self, int high, *, dtype? dtype", randint},
    {"randint_like.low_dtype", "tensor self, int low, int high, *, dtype? dtype", randint},
    {"uniform", "tensor self, number from=0, number to=1", uniform},
    {"normal_functional", "tensor self, number mean=0, number std=1", normal},
    {"normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float",
     "operand mean, operand std=1, ints? size, *, dtype? dtype", normal},
    {"exponential", "tensor self, number lambd=1", exponential},
    {"bernoulli bernoulli.p bernoulli.Tensor", "tensor self, operand? p", bernoulli},
    {"dropout", "tensor input, number p=0.5, bool train=true", dropout},
    {"native_dropout", "tensor input, number p, bool? train", native_dropout},
    {"native_dropout_backward", "tensor grad_output, tensor mask, number scale", dropout_backward},
};

}  // namespace

double probability_of(const Site& site, std::string_view name) {
  const double chance = site.number(name);
  if (!(chance >= 0 && chance <= 1))
    throw UserError("'{}' must lie between 0 and 1, and is {}", name, chance);
  return chance;
}

Family random_ops() { return {"Random numbers", kRows}; }

}  // namespace cutline::aten
