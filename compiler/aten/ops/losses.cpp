#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

// ATen's numbering.
enum class Over : uint8_t { None, Mean, Sum };

Over reduction_of(const Site& site) {
  if (site.argument("reduction").as<std::string>())
    return static_cast<Over>(site.choice("reduction", {"none", "mean", "sum"}));
  const int64_t number = site.whole("reduction");
  if (number < 0 || number > 2)
    throw UserError("'reduction' must be 0 (none), 1 (mean) or 2 (sum), not {}", number);
  return static_cast<Over>(number);
}

Term total_of(Site& site, Term term) { return sum(term, dim_range(0, site.rank(term.value()))); }

// `count` gives the divisor of a mean.
template <typename Count>
ValueId reduced_loss(Site& site, Term losses, DType dtype, const Count& count) {
  const Over over = reduction_of(site);
  if (over == Over::None) return losses.finish(dtype);
  const Term total = total_of(site, losses);
  return site.reshape((over == Over::Mean ? total / count() : total).finish(dtype), {});
}

ValueId reduced_loss(Site& site, Term losses, DType dtype) {
  const int64_t count = site.type(losses.value()).elements();
  return reduced_loss(site, losses, dtype, [&] { return Term(count); });
}

// Scores of shape [C], [N, C] or [N, C, ...], and the options that go with them.
class Classes {
 public:
  explicit Classes(Site& site)
      : site_(site), type_(site.type(site.tensor("self"))), dim_(type_.rank() > 1 ? 1 : 0) {
    require_rank(site, site.tensor("self"), 1);
    require_float(type_.dtype);
    if (site.has("weight")) require_shape(site, site.tensor("weight"), {count()}, "weight");
  }

  DType dtype() const { return type_.dtype; }
  int dim() const { return dim_; }
  int64_t count() const { return type_.shape[dim_]; }
  Shape sample_shape() const { return without_dims(type_.shape, std::span(&dim_, 1)); }
  Term term(ValueId value) const { return {site_, value, type_.dtype}; }

  // A term that has the class dimension, times each class's weight.
  Term weighted(Term term) const {
    if (!site_.has("weight")) return term;
    return term *
           this->term(site_.reshape(site_.tensor("weight"), resized(Shape(type_.rank(), 1), dim_, count())));
  }

  // From size 1 along the classes to the shape of the target.
  Term per_sample(Term term) const { return term.with(site_.reshape(term.value(), sample_shape())); }

 private:
  Site& site_;
  TensorType type_;
  int dim_;
};

// The target's class indices. An ignored sample has label 0.
class Labels {
 public:
  Labels(Site& site, const Classes& classes) : site_(site), classes_(classes) {
    ValueId target = site.tensor("target");
    if (classes.dim() == 0 && site.shape(target) == Shape{1}) target = site.reshape(target, {});
    require_shape(site, target, classes.sample_shape(), "target");
    if (!is_integer(site.dtype(target)))
      throw UserError("'target' must hold class indices, and is {}", to_string(site.type(target)));
    const Term given(site, target, DType::I64);
    counted_ = (given != site.whole("ignore_index")).value();
    labels_ = site.check_index(where(given.with(counted_), given, 0.0).value(), classes.count(), false);
  }

  // With size 1 along the classes.
  ValueId index() const { return unsqueeze(site_, labels_, classes_.dim()); }

  Term picked_from(Term scores) const {
    return classes_.per_sample(scores.with(gather_along(site_, scores.value(), classes_.dim(), index())));
  }

  Term weighted(Term term) const { return site_.has("weight") ? term * weights() : term; }

  // Comes last in a formula, so that nothing from an ignored sample reaches the loss or the gradient.
  Term unless_ignored(Term term) const { return where(term.with(counted_), term, 0.0); }

  Term total_weight() const {
    return widened(
        total_of(site_, site_.has("weight") ? unless_ignored(weights()) : classes_.term(counted_)));
  }

 private:
  Term weights() const {
    return classes_.term(
        site_.gather(site_.tensor("weight"), {op::kIndexed}, std::span(&labels_, 1), site_.shape(labels_)));
  }

  Site& site_;
  const Classes& classes_;
  ValueId counted_, labels_;
};

ValueId soft_cross_entropy(Site& site, const Classes& classes, const SoftmaxParts& parts, double smoothing) {
  Term target = classes.term(site.tensor("target"));
  if (smoothing > 0) target = target * (1 - smoothing) + smoothing / static_cast<double>(classes.count());
  const Term surprise = log(parts.total) - parts.shifted;
  const Term losses = classes.per_sample(sum(classes.weighted(surprise * target), {classes.dim()}));
  return reduced_loss(site, losses, promote(classes.dtype(), site.dtype(site.tensor("target"))));
}

// The label's score is read from the logits themselves, so no log-softmax of their size is ever needed.
Results cross_entropy(Site& site) {
  const Classes classes(site);
  const double smoothing = probability_of(site, "label_smoothing");
  const Term scores = widened(site.term(site.self()));
  const SoftmaxParts parts = softmax_parts(scores, {classes.dim()});
  const TensorType target = site.type(site.tensor("target"));
  if (is_float(target.dtype) && target.shape == site.shape(site.self()))
    return {soft_cross_entropy(site, classes, parts, smoothing)};

  const Labels labels(site, classes);
  const Term log_total = log(parts.total), picked = labels.picked_from(scores);
  const Term shortfall = classes.per_sample(parts.max) - picked;
  Term losses = labels.weighted(shortfall + classes.per_sample(log_total));
  if (smoothing > 0) {
    const Term all = classes.per_sample(sum(classes.weighted(log_total - parts.shifted), {classes.dim()}));
    losses = losses * (1 - smoothing);
    losses = losses + all * (smoothing / static_cast<double>(classes.count()));
  }
  return {reduced_loss(site, labels.unless_ignored(losses), classes.dtype(),
                       [&] { return labels.total_weight(); })};
}

Results nll_loss_forward(Site& site) {
  const Classes classes(site);
  const Labels labels(site, classes);
  const Term losses = labels.unless_ignored(labels.weighted(-labels.picked_from(site.term(site.self()))));
  std::optional<Term> total;
  const auto total_weight = [&] { return total ? *total : total.emplace(labels.total_weight()); };
  const ValueId loss = reduced_loss(site, losses, classes.dtype(), total_weight);
  if (!site.wants(1)) return {loss, kNone};
  if (reduction_of(site) == Over::None && classes.dim() == 1)
    return {loss, zeros(site, {classes.dtype(), {}})};
  return {loss, site.reshape(site.convert(total_weight().value(), classes.dtype()), {})};
}

Results nll_loss(Site& site) { return {nll_loss_forward(site)[0]}; }

Results nll_loss_backward(Site& site) {
  const Classes classes(site);
  const Labels labels(site, classes);
  Term gradient = -classes.term(site.self());
  if (reduction_of(site) == Over::Mean) gradient = gradient / classes.term(site.tensor("total_weight"));
  const ValueId each = labels.unless_ignored(labels.weighted(gradient)).finish(classes.dtype());
  const ValueId updates = unsqueeze(site, site.reshape(each, classes.sample_shape()), classes.dim());
  const ValueId base = zeros(site, site.type(site.tensor("self")));
  return {scatter_along(site, Combine::Replace, base, classes.dim(), labels.index(), updates)};
}

using Formula = Term (*)(Site& site, Term x, Term target);

template <Formula Function>
Results pointwise_loss(Site& site) {
  const DType dtype = require_float(site.promoted({"self", "target"}));
  const Term x = widened(site.term("self", dtype)),
             losses = Function(site, x, widened(site.term("target", dtype)));
  return {reduced_loss(site, site.has("weight") ? losses * site.term("weight", dtype) : losses, dtype)};
}

Term squared_error(Site& /*site*/, Term x, Term target) { return square(x - target); }
Term absolute_error(Site& /*site*/, Term x, Term target) { return abs(x - target); }

Term huber_curve(Term error, double delta, double scale) {
  const Term distance = abs(error), near = square(error) * (0.5 * scale);
  const Term far = (distance - 0.5 * delta) * (delta * scale);
  return where(distance < delta, near, far);
}

Term huber(Site& site, Term x, Term target) { return huber_curve(x - target, site.number("delta"), 1); }

Term smooth_l1(Site& site, Term x, Term target) {
  const double beta = site.number("beta");
  return beta == 0 ? abs(x - target) : huber_curve(x - target, beta, 1 / beta);
}

// ATen keeps a log of 0 finite, at -100.
Term binary_entropy(Site& site, Term x, Term target) {
  constexpr double kLeastLog = -100;
  const Term bad_input = is_outside(x, 0, 1), bad_target = is_outside(target, 0, 1);
  const Term zero = refusal(site, bad_input | bad_target, "an input or a target lies outside [0, 1]");
  const Term yes = target * max(log(x), kLeastLog), no = max(log1p(-x), kLeastLog);
  return (target - 1.0) * no - yes + zero;
}

Term binary_entropy_of_logits(Site& site, Term x, Term target) {
  Term log_chance = log_sigmoid(x);
  if (site.has("pos_weight"))
    log_chance = log_chance * ((x.with(site.tensor("pos_weight")) - 1.0) * target + 1.0);
  return (1.0 - target) * x - log_chance;
}

Term divergence(Site& site, Term x, Term target) {
  if (!site.flag("log_target")) return target * (log(where(target == 0.0, 1.0, target)) - x);
  const Term chance = exp(target);
  return chance * (target - x);
}

template <Formula Slope>
Results pointwise_backward(Site& site) {
  const DType dtype = require_float(site.promoted({"self", "target"}));
  const Term x = site.term("self", dtype);
  Term slope = Slope(site, x, site.term("target", dtype));
  if (site.has("weight")) slope = slope * site.term("weight", dtype);
  if (reduction_of(site) == Over::Mean) slope = slope / site.type(x.value()).elements();
  return {(slope * site.term("grad_output", dtype)).finish(dtype)};
}

Term squared_error_slope(Site& /*site*/, Term x, Term target) { return (x - target) * 2.0; }

Term huber_slope(Site& site, Term x, Term target) {
  return min(max(x - target, -site.number("delta")), site.number("delta"));
}

Term smooth_l1_slope(Site& site, Term x, Term target) {
  const Term error = x - target, slope = min(max(error / site.number("beta"), -1.0), 1.0);
  return site.number("beta") == 0 ? where(error == 0.0, 0.0, slope) : slope;
}

Term binary_entropy_slope(Site& /*site*/, Term x, Term target) {
  // ATen's floor, which keeps the slope finite at 0 and 1.
  constexpr double kLeastVariance = 1e-12;
  const Term error = x - target;
  return error / max((1.0 - x) * x, kLeastVariance);
}

constexpr std::string_view kPlain = "tensor self, tensor target, any reduction=1";
constexpr std::string_view kLabelled =
    "tensor self, tensor target, tensor? weight, any reduction=1, int ignore_index=-100";

constexpr OpRow kRows[] = {
    {"cross_entropy cross_entropy_loss",
     "tensor self, tensor target, tensor? weight, any reduction=1, int ignore_index=-100, "
     "number label_smoothing=0",
     cross_entropy},
    {"nll_loss nll_loss_nd nll_loss2d", kLabelled, nll_loss},
    {"nll_loss_forward nll_loss2d_forward", kLabelled, nll_loss_forward},
    {"nll_loss_backward nll_loss2d_backward",
     "tensor grad_output, tensor self, tensor target, tensor? weight, any reduction, int ignore_index, "
     "tensor total_weight",
     nll_loss_backward},
    {"mse_loss", kPlain, pointwise_loss<squared_error>},
    {"mse_loss_backward", "tensor grad_output, tensor self, tensor target, any reduction",
     pointwise_backward<squared_error_slope>},
    {"l1_loss", kPlain, pointwise_loss<absolute_error>},
    {"smooth_l1_loss", "tensor self, tensor target, any reduction=1, number beta=1.0",
     pointwise_loss<smooth_l1>},
    {"huber_loss", "tensor self, tensor target, any reduction=1, number delta=1.0", pointwise_loss<huber>},
    {"binary_cross_entropy", "tensor self, tensor target, tensor? weight, any reduction=1",
     pointwise_loss<binary_entropy>},
    {"binary_cross_entropy_with_logits",
     "tensor self, tensor target, tensor? weight, tensor? pos_weight, any reduction=1",
     pointwise_loss<binary_entropy_of_logits>},
    {"smooth_l1_loss_backward", "tensor grad_output, tensor self, tensor target, any reduction, number beta",
     pointwise_backward<smooth_l1_slope>},
    {"huber_loss_backward", "tensor grad_output, tensor self, tensor target, any reduction, number delta",
     pointwise_backward<huber_slope>},
    {"binary_cross_entropy_backward",
     "tensor grad_output, tensor self, tensor target, tensor? weight, any reduction=1",
     pointwise_backward<binary_entropy_slope>},
    {"kl_div", "tensor self, tensor target, any reduction=1, *, bool log_target=false",
     pointwise_loss<divergence>},
};

}  // namespace

Family loss_ops() { return {"Losses", kRows}; }

}  // namespace cutline::aten
