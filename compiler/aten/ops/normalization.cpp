#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

enum class Softmax : uint8_t { Plain, Log };

template <Softmax Kind>
Results softmax(Site& site) {
  const DType own = site.dtype(site.self());
  const DType dtype = require_float(site.dtype_or(site.flag("half_to_float") ? arithmetic_type(own) : own));
  const ValueId x = is_half(dtype) ? site.convert(site.self(), dtype) : site.self();
  const SoftmaxParts parts = softmax_parts(widened({site, x, dtype}), site.dims("dim", site.rank(x)));
  if (Kind == Softmax::Log) return {(parts.shifted - log(parts.total)).finish(dtype)};
  return {(parts.exps * (1.0 / parts.total)).finish(dtype)};
}

// A row that is all -inf gives zeros. It is replaced before the exponential, or its gradient would be NaN.
Results safe_softmax(Site& site) {
  const DType dtype = require_float(site.dtype_or(site.dtype(site.self())));
  const std::vector<int> dims = site.dims("dim", site.rank(site.self()));
  const Term x = widened(site.term(site.convert(site.self(), dtype)));
  const Term largest = without_gradient(reduced(Combine::Max, x, dims)), masked = largest == -kInfinity;
  const Term exps = exp(x - where(masked, 0.0, largest));
  return {(exps * (1.0 / where(masked, 1.0, sum(exps, dims)))).finish(dtype)};
}

template <Softmax Kind>
Results softmax_backward(Site& site) {
  require_shape(site, site.self(), site.shape(site.tensor("output")), "grad_output");
  const std::vector<int> dims = site.dims("dim", site.rank(site.self()));
  const Term gradient = site.term(site.self()), y = gradient.with(site.tensor("output"));
  const Term total = sum(Kind == Softmax::Log ? gradient : gradient * y, dims);
  const Term result = Kind == Softmax::Log ? gradient - exp(y) * total : (gradient - total) * y;
  return {result.finish(site.dtype_or(site.dtype(site.self()), "input_dtype"))};
}

// The input of a norm over its trailing "normalized_shape".
struct Rows {
  explicit Rows(Site& site) : type(site.type(site.tensor("input"))), row(site.wholes("normalized_shape")) {
    require_float(type.dtype);
    if (row.empty() || row.size() > type.shape.size() ||
        !std::equal(row.rbegin(), row.rend(), type.shape.rbegin()))
      throw UserError("{} does not end in the 'normalized_shape' {}", to_string(type), to_string(row));
    for (const std::string_view name : {"weight", "bias"}) {
      if (site.has(name)) require_shape(site, site.tensor(name), row, name);
    }
    if (site.has("grad_out")) require_shape(site, site.tensor("grad_out"), type.shape, "grad_out");
    outer = dim_range(0, type.rank() - static_cast<int>(row.size()));
    inner = dim_range(static_cast<int>(outer.size()), type.rank());
    count = static_cast<double>(element_count(row));
  }

  // Of the statistics: one for each row.
  Shape kept_shape() const {
    Shape shape = type.shape;
    for (const int dim : inner) shape[dim] = 1;
    return shape;
  }

  TensorType type;
  Shape row;
  std::vector<int> outer, inner;
  double count;
};

Term inverse_deviation(Term variance, double eps) { return apply(Fn::Rsqrt, {variance + eps}); }

// The weight and the bias, if there are any, are first given `shape`.
Term affine(Site& site, Term x, const Shape& shape) {
  if (site.has("weight")) x = x * x.with(site.reshape(site.tensor("weight"), shape));
  if (site.has("bias")) x = x + x.with(site.reshape(site.tensor("bias"), shape));
  return x;
}

// For 16-bit inputs the statistics are f32 on a GPU and may be 16-bit on a CPU, so the file decides.
ValueId statistic(Site& site, Term value, size_t index) {
  if (!site.wants(index)) return kNone;
  return site.convert(value.value(),
                      require_float(site.declared(index).dtype.value_or(site.dtype(value.value()))));
}

struct Standardized {
  Term mean, variance, scale, normal;
};

Standardized standardized(Site& site, Term x, const std::vector<int>& dims) {
  const auto count = static_cast<double>(count_along(site.shape(x.value()), dims));
  const Term mean = sum(x, dims) / count, centred = x - mean, variance = sum(square(centred), dims) / count;
  const Term scale = inverse_deviation(variance, site.number("eps"));
  const bool sums_columns = !dims.empty() && dims.back() + 1 < site.rank(x.value());
  if (!sums_columns) return {mean, variance, scale, centred * scale};
  // Down a column that hardly varies, roundings all go one way, and `scale` magnifies them.
  const Term exact_mean = mean + without_gradient(sum(centred, dims) / count);
  return {exact_mean, variance, scale, (x - exact_mean) * scale};
}

template <Results (*Lowering)(Site&)>
Results output_only(Site& site) {
  return {Lowering(site)[0]};
}

Results layer_norm(Site& site) {
  const Rows rows(site);
  const auto [mean, variance, scale, normal] =
      standardized(site, widened(site.term(site.self())), rows.inner);
  const ValueId output = affine(site, normal, rows.row).finish(rows.type.dtype);
  return {output, statistic(site, mean, 1), statistic(site, scale, 2)};
}

Results rms_norm(Site& site) {
  const Rows rows(site);
  const Term x = widened(site.term(site.self()));
  const double eps =
      site.has("eps") ? site.number("eps") : limits_of(arithmetic_type(rows.type.dtype)).epsilon;
  const Term scale = inverse_deviation(sum(square(x), rows.inner) / rows.count, eps);
  const ValueId output = affine(site, x * scale, rows.row).finish(rows.type.dtype);
  return {output, statistic(site, scale, 1)};
}

bool is_asked_for(const Site& site, size_t index) {
  const auto* mask = site.argument("output_mask").as<Argument::List>();
  if (!mask || index >= mask->size())
    throw UserError("'output_mask' must have true or false for each result");
  const Argument& entry = (*mask)[index];
  return site.wants(index) && (entry.as<bool>() ? *entry.as<bool>() : whole_number_in(entry) == 1);
}

// How the tensors of a norm's backward line up.
struct NormLayout {
  // The input is viewed with this shape, in which statistics and parameters have the other two.
  Shape input, statistics, parameters;
  // The dimensions that one statistic covers, and those that share one parameter.
  std::vector<int> normalized, shared;
  // They are running ones, which do not depend on the input.
  bool statistics_are_fixed = false;
};

// With n the normalised input and g the gradient times the weight, the input's gradient is
// rstd * (g - mean(g) - n * mean(g * n)). A norm that subtracts no mean has no mean(g).
Results norm_backward(Site& site, const NormLayout& layout, const Shape& parameter_shape, ValueId mean,
                      ValueId rstd) {
  const TensorType type = site.type(site.tensor("input"));
  const auto viewed = [&](ValueId value, const Shape& shape) {
    return Term(site, site.reshape(value, shape), type.dtype);
  };
  const bool centres = mean != kNone;
  const Term gradient = viewed(site.tensor("grad_out"), layout.input),
             scale = viewed(rstd, layout.statistics);
  Term normal = viewed(site.tensor("input"), layout.input);
  if (centres) normal = normal - viewed(mean, layout.statistics);
  normal = normal * scale;

  Results results(centres ? 3 : 2, kNone);
  if (is_asked_for(site, 0)) {
    const auto count = static_cast<double>(count_along(layout.input, layout.normalized));
    Term inner = site.has("weight") ? gradient * viewed(site.tensor("weight"), layout.parameters) : gradient;
    if (!layout.statistics_are_fixed) {
      const Term along = normal * (sum(inner * normal, layout.normalized) / count);
      if (centres) inner = inner - sum(inner, layout.normalized) / count;
      inner = inner - along;
    }
    results[0] = site.reshape((inner * scale).finish(type.dtype), type.shape);
  }
  const ValueId typed = site.tensor(site.has("weight") ? "weight" : site.has("bias") ? "bias" : "input");
  for (size_t index = 1; index < results.size(); ++index) {
    if (!is_asked_for(site, index)) continue;
    const Term total = sum(index == 1 ? gradient * normal : gradient, layout.shared);
    results[index] = site.reshape(site.convert(total.value(), site.dtype(typed)), parameter_shape);
  }
  return results;
}

Results row_norm_backward(Site& site) {
  const Rows rows(site);
  return norm_backward(site, {rows.type.shape, rows.kept_shape(), rows.row, rows.inner, rows.outer}, rows.row,
                       site.tensor("mean"), site.tensor("rstd"));
}

Results with_statistics_as(Site& site, Results results, const Shape& shape) {
  for (ValueId& result : std::span(results).subspan(1)) {
    if (result != kNone) result = site.reshape(result, shape);
  }
  return results;
}

// [N, C, ...] as [N, groups, C / groups, the rest].
NormLayout group_layout(Site& site) {
  const ValueId input = site.tensor("input");
  require_rank(site, input, 2);
  require_float(site.dtype(input));
  const Shape shape = site.shape(input);
  const int64_t groups = site.whole(site.has("group") ? "group" : "num_groups");
  if (groups <= 0 || shape[1] % groups != 0)
    throw UserError("{} channels do not make {} groups", shape[1], groups);
  const int64_t members = shape[1] / groups, rest = element_count(std::span(shape).subspan(2));
  return {{shape[0], groups, members, rest}, {shape[0], groups, 1, 1}, {groups, members, 1}, {2, 3}, {0, 3}};
}

Results group_norm(Site& site) {
  const NormLayout layout = group_layout(site);
  const Term x = widened(site.term(site.reshape(site.self(), layout.input)));
  const auto [mean, variance, scale, normal] = standardized(site, x, layout.normalized);
  const ValueId output = affine(site, normal, layout.parameters).finish(site.dtype(site.self()));
  Results results{site.reshape(output, site.shape(site.self())), statistic(site, mean, 1),
                  statistic(site, scale, 2)};
  return with_statistics_as(site, results, {layout.input[0], layout.input[1]});
}

Results group_norm_backward(Site& site) {
  const NormLayout layout = group_layout(site);
  return norm_backward(site, layout, {site.shape(site.tensor("input"))[1]}, site.tensor("mean"),
                       site.tensor("rstd"));
}

// Statistics and parameters have one element for each channel, which is dimension 1.
NormLayout batch_layout(Site& site) {
  const TensorType type = site.type(site.tensor("input"));
  require_rank(site, site.tensor("input"), 2);
  require_float(type.dtype);
  const Shape channels = resized(Shape(type.rank(), 1), 1, type.shape[1]);
  std::vector<int> others = dim_range(1, type.rank());
  others[0] = 0;
  const bool training = site.flag("training") || site.flag("train");
  if (!training && !(site.has("running_mean") && site.has("running_var")))
    throw UserError("outside training, it needs 'running_mean' and 'running_var'");
  return {type.shape, channels, channels, others, others, !training};
}

Term running(Site& site, std::string_view name, const NormLayout& layout) {
  return {site, site.reshape(site.tensor(name), layout.statistics), site.dtype(site.tensor("input"))};
}

// Outside training, a CPU's kernel leaves the saved statistics empty, and a GPU's fills them.
Results batch_norm_of_running(Site& site, const NormLayout& layout) {
  const Term mean = running(site, "running_mean", layout);
  const Term scale = inverse_deviation(running(site, "running_var", layout), site.number("eps"));
  const Term normal = (site.term(site.self()) - mean) * scale;
  const ValueId output = affine(site, normal, layout.parameters).finish(site.dtype(site.self()));
  Results results = with_statistics_as(site, {output, statistic(site, mean, 1), statistic(site, scale, 2)},
                                       {layout.input[1]});
  for (const size_t index : {1, 2}) {
    if (site.declared(index).shape == Shape{0})
      results[index] = zeros(site, {site.dtype(results[index]), {0}});
  }
  return results;
}

// The output, the mean, the inverse deviation, and, for the functional form, the new running statistics.
template <bool Functional>
Results batch_norm(Site& site) {
  const NormLayout layout = batch_layout(site);
  if (layout.statistics_are_fixed) {
    Results results = batch_norm_of_running(site, layout);
    if (Functional) results.insert(results.end(), {site.tensor("running_mean"), site.tensor("running_var")});
    return results;
  }
  if (!Functional && site.has("running_mean"))
    throw Unsupported("it would change 'running_mean' in place, and graphs are functional");
  const auto [mean, variance, scale, normal] =
      standardized(site, widened(site.term(site.self())), layout.normalized);
  const ValueId output = affine(site, normal, layout.parameters).finish(site.dtype(site.self()));
  Results results{output, statistic(site, mean, 1), statistic(site, scale, 2)};
  const auto moved = [&](std::string_view name, Term now, double factor) {
    const double momentum = site.number("momentum");
    const Term kept = running(site, name, layout) * (1 - momentum);
    return (kept + without_gradient(now) * (momentum * factor)).finish(site.dtype(site.tensor(name)));
  };
  const auto count = static_cast<double>(count_along(layout.input, layout.normalized));
  if (Functional)
    results.insert(results.end(),
                   {moved("running_mean", mean, 1), moved("running_var", variance, count / (count - 1))});
  return with_statistics_as(site, results, {layout.input[1]});
}

Results batch_norm_backward(Site& site) {
  const NormLayout layout = batch_layout(site);
  if (layout.statistics_are_fixed) {
    const Term scale = inverse_deviation(running(site, "running_var", layout), site.number("eps"));
    return norm_backward(site, layout, {layout.input[1]}, site.tensor("running_mean"), scale.value());
  }
  if (!site.has("save_mean") || !site.has("save_invstd"))
    throw UserError("in training, it needs 'save_mean' and 'save_invstd'");
  return norm_backward(site, layout, {layout.input[1]}, site.tensor("save_mean"), site.tensor("save_invstd"));
}

constexpr std::string_view kTyped = "tensor self, int dim, dtype? dtype";
constexpr std::string_view kTraced = "tensor self, int dim, bool half_to_float";
constexpr std::string_view kBackward = "tensor grad_output, tensor output, int dim, dtype input_dtype";
constexpr std::string_view kRms = "tensor input, ints normalized_shape, tensor? weight, number? eps";

constexpr OpRow kRows[] = {
    {"softmax.int", kTyped, softmax<Softmax::Plain>},
    {"_softmax", kTraced, softmax<Softmax::Plain>},
    {"_safe_softmax", kTyped, safe_softmax},
    {"log_softmax.int", kTyped, softmax<Softmax::Log>},
    {"_log_softmax", kTraced, softmax<Softmax::Log>},
    {"_softmax_backward_data", kBackward, softmax_backward<Softmax::Plain>},
    {"_log_softmax_backward_data", kBackward, softmax_backward<Softmax::Log>},
    {"layer_norm",
     "tensor input, ints normalized_shape, tensor? weight, tensor? bias, number eps=1e-5, "
     "bool cudnn_enable=true",
     output_only<layer_norm>},
    {"native_layer_norm", "tensor input, ints normalized_shape, tensor? weight, tensor? bias, number eps",
     layer_norm},
    {"native_layer_norm_backward",
     "tensor grad_out, tensor input, ints normalized_shape, tensor mean, tensor rstd, tensor? weight, "
     "tensor? bias, any output_mask",
     row_norm_backward},
    {"rms_norm", kRms, output_only<rms_norm>},
    {"_fused_rms_norm", kRms, rms_norm},
    {"_fused_rms_norm_backward",
     "tensor grad_out, tensor input, ints normalized_shape, tensor rstd, tensor? weight, any output_mask",
     row_norm_backward},
    {"group_norm",
     "tensor input, int num_groups, tensor? weight, tensor? bias, number eps=1e-5, bool cudnn_enabled=true",
     output_only<group_norm>},
    {"native_group_norm",
     "tensor input, tensor? weight, tensor? bias, int N, int C, int HxW, int group, number eps", group_norm},
    {"native_group_norm_backward",
     "tensor grad_out, tensor input, tensor mean, tensor rstd, tensor? weight, int N, int C, int HxW, "
     "int group, any output_mask",
     group_norm_backward},
    {"batch_norm",
     "tensor input, tensor? weight, tensor? bias, tensor? running_mean, tensor? running_var, "
     "bool training=true, number momentum=0.1, number eps=1e-5, bool cudnn_enabled=true",
     output_only<batch_norm<false>>},
    {"native_batch_norm _native_batch_norm_legit",
     "tensor input, tensor? weight, tensor? bias, tensor? running_mean, tensor? running_var, "
     "bool training, number momentum, number eps",
     batch_norm<false>},
    {"_native_batch_norm_legit.no_stats",
     "tensor input, tensor? weight, tensor? bias, bool training, number momentum, number eps",
     batch_norm<false>},
    {"_native_batch_norm_legit_no_training",
     "tensor input, tensor? weight, tensor? bias, tensor running_mean, tensor running_var, "
     "number momentum, number eps",
     batch_norm<false>},
    {"_native_batch_norm_legit_functional",
     "tensor input, tensor? weight, tensor? bias, tensor running_mean, tensor running_var, "
     "bool training, number momentum, number eps",
     batch_norm<true>},
    {"native_batch_norm_backward",
     "tensor grad_out, tensor input, tensor? weight, tensor? running_mean, tensor? running_var, "
     "tensor? save_mean, tensor? save_invstd, bool train, number eps, any output_mask",
     batch_norm_backward},
};

}  // namespace

Family normalization_ops() { return {"Softmax and norms", kRows}; }

}  // namespace cutline::aten
