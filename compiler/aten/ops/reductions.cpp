#include <cmath>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

// The operand of a reduction, with the call's "dim" and "keepdim".
class Reduction {
 public:
  explicit Reduction(Site& site)
      : site_(site),
        type_(site.type(site.self())),
        dims_(site.dims(site.has("dims") ? "dims" : "dim", type_.rank())) {}

  DType dtype() const { return type_.dtype; }
  const std::vector<int>& dims() const { return dims_; }
  double count() const { return static_cast<double>(count_along(type_.shape, dims_)); }

  // As a term for a result of `dtype`. ATen first converts to that, which matters if it is 16 bits wide.
  Term operand(DType dtype) const {
    const bool rounds = is_half(dtype) && type_.dtype != dtype;
    return {site_, rounds ? site_.convert(site_.self(), dtype) : site_.self(), dtype};
  }

  ValueId combine(Combine combine, ValueId value, DType dtype) const {
    if (dtype == DType::Bool && combine == Combine::Sum) combine = Combine::Max;
    if (dtype == DType::Bool && combine == Combine::Product) combine = Combine::Min;
    return shaped(dims_.empty() ? site_.convert(value, dtype) : site_.reduce(combine, value, dims_, dtype));
  }

  ValueId shaped(ValueId kept) const {
    return site_.flag("keepdim") ? kept : site_.reshape(kept, without_dims(site_.shape(kept), dims_));
  }

  void require_elements() const {
    if (count() == 0) throw UserError("there is no extreme along an empty dimension of {}", to_string(type_));
  }

 private:
  Site& site_;
  TensorType type_;
  std::vector<int> dims_;
};

template <Combine How>
Results accumulate(Site& site) {
  const Reduction reduction(site);
  const DType dtype = site.dtype_or(accumulated(reduction.dtype()));
  return {reduction.combine(How, reduction.operand(dtype).value(), dtype)};
}

// Unlike ATen's, it keeps an integer type, and no dimensions means none.
Results prims_sum(Site& site) {
  if (site.wholes("dims").empty()) return {site.self()};
  const Reduction reduction(site);
  return {reduction.combine(Combine::Sum, site.self(), site.dtype_or(reduction.dtype(), "output_dtype"))};
}

Results nansum(Site& site) {
  const Reduction reduction(site);
  const Term x = site.term(site.self());
  return {reduction.combine(Combine::Sum, where(is_nan(x), 0.0, x).value(),
                            site.dtype_or(accumulated(reduction.dtype())))};
}

Results count_nonzero(Site& site) {
  return {Reduction(site).combine(Combine::Sum, site.convert(site.self(), DType::Bool), DType::I64)};
}

Results mean(Site& site) {
  const Reduction reduction(site);
  const DType dtype = require_float(site.dtype_or(reduction.dtype()));
  return {reduction.shaped(
      (sum({site, site.self(), dtype}, reduction.dims()) / reduction.count()).finish(dtype))};
}

template <Combine How>
Results extreme(Site& site) {
  const Reduction reduction(site);
  reduction.require_elements();
  return {reduction.combine(How, site.self(), reduction.dtype())};
}

Results both_extremes(Site& site) { return {extreme<Combine::Min>(site)[0], extreme<Combine::Max>(site)[0]}; }

// With the reduced dimension kept.
ValueId position_of_extreme(Site& site, const Reduction& reduction, Combine how) {
  reduction.require_elements();
  if (reduction.dims().empty()) return zeros(site, {DType::I64, {}});
  if (reduction.dims().size() == 1) return site.reduce(how, site.self(), reduction.dims());
  return site.reshape(site.reduce(how, flattened(site, site.self()), {0}), Shape(reduction.dims().size(), 1));
}

template <Combine How>
Results position(Site& site) {
  const Reduction reduction(site);
  return {reduction.shaped(position_of_extreme(site, reduction, How))};
}

// The value is read at the position, so that only that element gets a gradient when several tie.
template <Combine How>
Results extreme_and_position(Site& site) {
  const Reduction reduction(site);
  const ValueId index = position_of_extreme(site, reduction, How);
  const ValueId value =
      reduction.dims().empty() ? site.self() : gather_along(site, site.self(), reduction.dims()[0], index);
  return {reduction.shaped(value), reduction.shaped(index)};
}

template <Combine How>
Results truth(Site& site) {
  const Reduction reduction(site);
  const DType dtype = reduction.dtype() == DType::U8 ? DType::U8 : DType::Bool;
  const ValueId x = site.convert(site.self(), DType::Bool);
  if (site.has("dim") && site.wholes("dim").empty()) return {site.convert(x, dtype)};
  return {site.convert(reduction.combine(How, x, DType::Bool), dtype)};
}

// A root whose gradient at 0 is 0, as PyTorch has it for norms and deviations.
Term root(Term x, double degree) {
  const Term zero = x == 0.0;
  return where(zero, 0.0, power(where(zero, 1.0, x), 1 / degree));
}

struct Moments {
  // The sum of the squared deviations is `squares` times `unit` squared.
  Term mean, squares, unit;
};

// ATen sums in f64 on the CPU. This is as exact over the type's whole range, in two passes and no wider type.
Moments moments_of(Term x, const Reduction& reduction, DType dtype) {
  const std::vector<int>& dims = reduction.dims();
  const double count = reduction.count();
  if (count == 0) return {sum(x, dims) / count, sum(x, dims), 1.0};
  // A power of two, so that scaling rounds nothing.
  const double shrink = std::ldexp(1.0, -std::ilogb(count) - 1);
  const Term mean = sum(x * shrink, dims) / (count * shrink);
  const double least = limits_of(arithmetic_type(dtype)).least;
  const Term unit = without_gradient(min(max(reduced(Combine::Max, abs(x), dims), least), 1 / least));
  // The deviations add up to zero but for the mean's rounding, so no gradient would reach the mean by them.
  const Term deviation = (x - without_gradient(mean)) * (1.0 / unit);
  const Term squares = sum(square(deviation), dims), drift = sum(deviation, dims);
  const Term corrected = squares - square(drift) / count;
  return {mean, where(corrected < 0.0, 0.0, corrected), unit};
}

enum class Spread : uint8_t { Variance, Deviation };

template <Spread Kind, bool WithMean>
Results spread(Site& site) {
  const Reduction reduction(site);
  const DType dtype = require_float(reduction.dtype());
  const double correction = site.has("correction") ? site.number("correction")
                            : site.has("unbiased") ? site.number("unbiased")
                                                   : 1;
  const Moments moments = moments_of(widened(site.term(site.self())), reduction, dtype);
  const Term mean = moments.mean, variance = moments.squares / std::max(reduction.count() - correction, 0.0);
  Term measure = (Kind == Spread::Variance ? variance : root(variance, 2)) * moments.unit;
  if (Kind == Spread::Variance) measure = measure * moments.unit;
  Results results{reduction.shaped(measure.finish(dtype))};
  if (WithMean) results.push_back(reduction.shaped(site.convert(mean.value(), dtype)));
  return results;
}

Term norm_of(Term x, const std::vector<int>& dims, double order) {
  if (order == 0) return widened(sum(x != 0.0, dims));
  if (order == 1) return sum(abs(x), dims);
  if (order == 2) return root(sum(square(x), dims), 2);
  if (std::isinf(order)) return reduced(order > 0 ? Combine::Max : Combine::Min, abs(x), dims);
  if (order < 0) return power(sum(power(abs(x), order), dims), 1 / order);
  return root(sum(root(abs(x), 1 / order), dims), order);
}

Results norm(Site& site) {
  const Reduction reduction(site);
  const DType dtype = require_float(site.dtype_or(reduction.dtype()));
  const double order = site.has("ord") ? site.number("ord") : site.has("p") ? site.number("p") : 2;
  const Term x(site, site.self(), dtype);
  if (reduction.count() == 0 && order == kInfinity)
    return {reduction.combine(Combine::Sum, x.value(), dtype)};
  return {reduction.shaped(norm_of(x, reduction.dims(), order).finish(dtype))};
}

Results logsumexp(Site& site) {
  const Reduction reduction(site);
  const DType dtype = floating(reduction.dtype());
  const SoftmaxParts parts = softmax_parts(widened({site, site.self(), dtype}), reduction.dims());
  // An infinite maximum makes the shifted terms NaN, and is itself the answer.
  const Term finite = parts.max + log(parts.total);
  return {reduction.shaped(where(abs(parts.max) == kInfinity, parts.max, finite).finish(dtype))};
}

template <Combine How>
Results running(Site& site) {
  const Reduction reduction(site);
  const DType dtype = site.dtype_or(accumulated(reduction.dtype()));
  const ValueId x = reduction.operand(dtype).value();
  if (dtype == DType::Bool) throw UserError("the op is not defined on bool tensors");
  return {reduction.dims().empty() ? site.convert(x, dtype) : site.scan(How, x, reduction.dims()[0], dtype)};
}

constexpr std::string_view kTyped = "tensor self, ints? dim, bool keepdim=false, *, dtype? dtype";
constexpr std::string_view kSomeDims = "tensor self, ints? dim, bool keepdim=false";
constexpr std::string_view kOneDim = "tensor self, int dim, bool keepdim=false";
constexpr std::string_view kOneOrAll = "tensor self, int? dim, bool keepdim=false";
constexpr std::string_view kCorrected = "tensor self, ints? dim, *, number? correction, bool keepdim=false";
constexpr std::string_view kUnbiasedDims = "tensor self, ints? dim, bool unbiased=true, bool keepdim=false";
constexpr std::string_view kUnbiased = "tensor self, bool unbiased=true";
constexpr std::string_view kRunning = "tensor self, int dim, *, dtype? dtype";

constexpr OpRow kRows[] = {
    {"sum sum.dim_IntList", kTyped, accumulate<Combine::Sum>},
    {"prims.sum", "tensor inp, ints dims, *, dtype? output_dtype", prims_sum},
    {"nansum", kTyped, nansum},
    {"prod prod.dim_int", kTyped, accumulate<Combine::Product>},
    {"mean mean.dim", kTyped, mean},
    {"count_nonzero count_nonzero.dim_IntList", "tensor self, ints? dim", count_nonzero},
    {"amax", kSomeDims, extreme<Combine::Max>},
    {"amin", kSomeDims, extreme<Combine::Min>},
    {"aminmax", "tensor self, *, int? dim, bool keepdim=false", both_extremes},
    {"max", "tensor self", extreme<Combine::Max>},
    {"min", "tensor self", extreme<Combine::Min>},
    {"max.dim", kOneDim, extreme_and_position<Combine::ArgMax>},
    {"min.dim", kOneDim, extreme_and_position<Combine::ArgMin>},
    {"argmax", kOneOrAll, position<Combine::ArgMax>},
    {"argmin", kOneOrAll, position<Combine::ArgMin>},
    {"any any.dim any.dims", kSomeDims, truth<Combine::Max>},
    {"all all.dim all.dims", kSomeDims, truth<Combine::Min>},
    {"var.correction", kCorrected, spread<Spread::Variance, false>},
    {"var.dim", kUnbiasedDims, spread<Spread::Variance, false>},
    {"var", kUnbiased, spread<Spread::Variance, false>},
    {"std.correction", kCorrected, spread<Spread::Deviation, false>},
    {"std.dim", kUnbiasedDims, spread<Spread::Deviation, false>},
    {"std", kUnbiased, spread<Spread::Deviation, false>},
    {"var_mean.correction", kCorrected, spread<Spread::Variance, true>},
    {"var_mean.dim", kUnbiasedDims, spread<Spread::Variance, true>},
    {"var_mean", kUnbiased, spread<Spread::Variance, true>},
    {"std_mean.correction", kCorrected, spread<Spread::Deviation, true>},
    {"std_mean.dim", kUnbiasedDims, spread<Spread::Deviation, true>},
    {"std_mean", kUnbiased, spread<Spread::Deviation, true>},
    {"linalg_vector_norm", "tensor self, number ord=2, ints? dim, bool keepdim=false, *, dtype? dtype", norm},
    {"norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype",
     "tensor self, number? p, ints? dim, bool keepdim=false, *, dtype? dtype", norm},
    {"logsumexp", "tensor self, ints dim, bool keepdim=false", logsumexp},
    {"cumsum", kRunning, running<Combine::Sum>},
    {"cumprod", kRunning, running<Combine::Product>},
};

}  // namespace

SoftmaxParts softmax_parts(Term x, const std::vector<int>& dims) {
  const Term max = without_gradient(reduced(Combine::Max, x, dims)), shifted = x - max, exps = exp(shifted);
  return {max, shifted, exps, sum(exps, dims)};
}

Family reduction_ops() { return {"Reductions", kRows}; }

}  // namespace cutline::aten
