// A kink is written as a Select whose comparison puts the kink on the side whose gradient PyTorch takes. The
// branch that is not taken gets a harmless operand, or its zero gradient would meet an infinity.
#include <numbers>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

using Formula = Term (*)(Site& site, Term x);
using Backward = Term (*)(Site& site, Term gradient, Term x);

// For formulas that only choose between the operand and a constant, and so suit integers too.
template <Formula Function>
Results piecewise(Site& site) {
  return {Function(site, site.term(site.self())).finish(site.dtype(site.self()))};
}

template <Formula Function>
Results smooth(Site& site) {
  const DType dtype = require_float(site.dtype(site.self()));
  return {Function(site, widened(site.term(site.self()))).finish(dtype)};
}

template <Backward Function>
Results backward(Site& site) {
  const std::string_view saved = site.has("self") ? "self" : site.has("output") ? "output" : "self_or_result";
  const DType dtype = site.promoted({"grad_output", saved});
  return {Function(site, site.term("grad_output", dtype), site.term(saved, dtype)).finish(dtype)};
}

// A bound on the operand is first rounded to the operand's type.
Term bound(Site& site, Term x, std::string_view name) {
  return x.with(site.splat(site.scalar(name), {site.dtype(x.value()), {}}));
}

Term between(Term x, Term low, Term high) {
  const Term raised = where(x <= low, low, x);
  return where(x >= high, high, raised);
}

Term relu(Site& /*site*/, Term x) { return where(x <= 0.0, 0.0, x); }
Term relu6(Site& /*site*/, Term x) { return between(x, 0.0, 6.0); }

Term hardtanh(Site& site, Term x) {
  const Term low = bound(site, x, "min_val");
  return between(x, low, bound(site, x, "max_val"));
}

Term hardtanh_backward(Site& site, Term gradient, Term x) {
  const Term below = x <= site.number("min_val");
  return where(below | (x >= site.number("max_val")), 0.0, gradient);
}

Term threshold(Site& site, Term x) {
  const Term below = x <= site.number("threshold");
  return where(below, bound(site, x, "value"), x);
}

Term threshold_backward(Site& site, Term gradient, Term x) {
  return where(x <= site.number("threshold"), 0.0, gradient);
}

Term leaky(Term x, Term value, Term slope) {
  const Term positive = x > 0.0;
  return where(positive, value, value * slope);
}

Term leaky_relu(Site& site, Term x) { return leaky(x, x, site.number("negative_slope")); }

Term leaky_relu_backward(Site& site, Term gradient, Term x) {
  return leaky(x, gradient, site.number("negative_slope"));
}

Term prelu(Site& site, Term x) {
  const ValueId weight = site.tensor("weight");
  const int64_t slopes = site.type(weight).elements();
  Shape shape(site.rank(x.value()), 1);
  if (shape.size() > 1) shape[1] = slopes;
  if (slopes != 1) require_shape(site, weight, {shape.size() > 1 ? site.shape(x.value())[1] : 1}, "weight");
  return leaky(x, x, x.with(site.reshape(weight, shape)));
}

Term exponential_unit(Term x, double alpha, double scale, double input_scale) {
  const Term negative = x <= 0.0;
  const Term curve = apply(Fn::Expm1, {scaled(where(negative, x, 0.0), input_scale)});
  return scaled(where(negative, scaled(curve, alpha), x), scale);
}

Term elu(Site& site, Term x) {
  return exponential_unit(x, site.number("alpha"), site.number("scale"), site.number("input_scale"));
}

Term celu(Site& site, Term x) {
  return exponential_unit(x, site.number("alpha"), 1, 1 / site.number("alpha"));
}

// The constants are those of Klambauer et al., "Self-Normalizing Neural Networks".
Term selu(Site& /*site*/, Term x) { return exponential_unit(x, 1.6732632423543772, 1.0507009873554805, 1); }

Term elu_backward(Site& site, Term gradient, Term x) {
  const double scale = site.number("scale"), input_scale = site.number("input_scale");
  const double depth = site.number("alpha") * scale;
  const Term height = site.flag("is_result") ? x + depth : scaled(exp(scaled(x, input_scale)), depth);
  const Term slope = scaled(height, input_scale);
  return gradient * where(x <= 0.0, slope, scale);
}

constexpr double kGeluCubic = 0.044715;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

bool is_approximate(Site& site) { return site.choice("approximate", {"none", "tanh"}) == 1; }

// The normal distribution's function, stretched from [0, 1] to [-1, 1].
Term gelu_curve(Site& site, Term x) {
  if (!is_approximate(site)) return apply(Fn::Erf, {x * (1 / std::numbers::sqrt2)});
  return tanh((x + power(x, 3) * kGeluCubic) * kRootTwoOverPi);
}

bool is_coarse(Site& site) {
  const bool has_gradient = site.has("grad_output");
  return !is_approximate(site) &&
         is_half(has_gradient ? site.promoted({"grad_output", "self"}) : site.dtype(site.self()));
}

Term gelu(Site& site, Term x) {
  if (is_coarse(site)) return x * apply(Fn::NormalCdf, {x});
  const Term twice_share = gelu_curve(site, x) + 1.0;
  return x * 0.5 * twice_share;
}

Term gelu_backward(Site& site, Term gradient, Term x) {
  if (is_coarse(site)) {
    const Term tilt = x * exp(square(x) * -0.5) * (kRootTwoOverPi / 2);
    return gradient * (apply(Fn::NormalCdf, {x}) + tilt);
  }
  const Term curve = gelu_curve(site, x), squared = square(x);
  Term density = is_approximate(site) ? 1.0 - square(curve) : exp(squared * -0.5);
  if (is_approximate(site)) density = density * (squared * (3 * kGeluCubic) + 1.0);
  const Term tilt = x * density * kRootTwoOverPi;
  return gradient * ((curve + 1.0 + tilt) * 0.5);
}

Term silu(Site& /*site*/, Term x) { return x * sigmoid(x); }

Term silu_backward(Site& /*site*/, Term gradient, Term x) {
  const Term gate = sigmoid(x), slope = x * (1.0 - gate) + 1.0;
  return gradient * gate * slope;
}

Term sigmoid_backward(Site& /*site*/, Term gradient, Term y) { return gradient * (1.0 - y) * y; }
// Where tanh nears 1, a rounded square would lose much of the little that is left.
Term tanh_backward(Site& /*site*/, Term gradient, Term y) { return gradient * ((1.0 - y) * (1.0 + y)); }

Term soft_plus(Term x, double beta, double limit) {
  const Term inner = scaled(x, beta), linear = inner > limit;
  return where(linear, x, scaled(log1p(exp(where(linear, 0.0, inner))), 1 / beta));
}

Term softplus(Site& site, Term x) { return soft_plus(x, site.number("beta"), site.number("threshold")); }

Term softplus_backward(Site& site, Term gradient, Term x) {
  const Term inner = scaled(x, site.number("beta")), curved = gradient * sigmoid(inner);
  return where(inner > site.number("threshold"), gradient, curved);
}

// From here on, softplus(x) is x to the last bit of an f64.
constexpr double kSoftplusIsLinear = 40;

Term mish(Site& /*site*/, Term x) { return x * tanh(soft_plus(x, 1, kSoftplusIsLinear)); }

Term mish_backward(Site& /*site*/, Term gradient, Term x) {
  const Term gate = tanh(soft_plus(x, 1, kSoftplusIsLinear)), slope = 1.0 - square(gate);
  return gradient * (x * sigmoid(x) * slope + gate);
}

Term hardsigmoid(Site& /*site*/, Term x) { return between(x + 3.0, 0.0, 6.0) / 6.0; }
Term hardswish(Site& site, Term x) { return x * hardsigmoid(site, x); }

Term hardsigmoid_backward(Site& /*site*/, Term gradient, Term x) {
  const Term inside = abs(x) < 3.0;
  return where(inside, gradient / 6.0, 0.0);
}

Term hardswish_backward(Site& /*site*/, Term gradient, Term x) {
  const Term middle = gradient * (x / 3.0 + 0.5), upper = where(x < 3.0, middle, gradient);
  return where(x <= -3.0, 0.0, upper);
}

Term logsigmoid(Site& /*site*/, Term x) { return log_sigmoid(x); }

// The first half along "dim", and the sigmoid of the second.
std::pair<Term, Term> gated_halves(Site& site, Term x) {
  const int dim = site.dim("dim", site.rank(x.value()));
  const int64_t size = site.shape(x.value())[dim], half = size / 2;
  if (size % 2 != 0) throw UserError("dimension {} must have an even size, not {}", dim, size);
  return {x.with(site.slice(x.value(), dim, 0, half)),
          sigmoid(x.with(site.slice(x.value(), dim, half, half)))};
}

Term glu(Site& site, Term x) {
  const auto [signal, gate] = gated_halves(site, x);
  return signal * gate;
}

Term glu_backward(Site& site, Term gradient, Term x) {
  const auto [signal, gate] = gated_halves(site, x);
  require_shape(site, gradient.value(), site.shape(signal.value()), "grad_output");
  const Term of_signal = gradient * gate, of_gate = (1.0 - gate) * signal * of_signal;
  return x.with(site.concat({of_signal.value(), of_gate.value()}, site.dim("dim", site.rank(x.value()))));
}

// The second result is the kernel's scratch space, which our backward does not read.
Results log_sigmoid_forward(Site& site) {
  const ValueId output = smooth<logsigmoid>(site)[0];
  const TensorType buffer{site.dtype(output), site.declared(1).shape.value_or(site.shape(output))};
  return {output, site.wants(1) ? zeros(site, buffer) : kNone};
}

Term log_sigmoid_backward(Site& /*site*/, Term gradient, Term x) { return gradient * sigmoid(-x); }

constexpr std::string_view kSelf = "tensor self";
constexpr std::string_view kOfInput = "tensor grad_output, tensor self";
constexpr std::string_view kOfOutput = "tensor grad_output, tensor output";

constexpr OpRow kRows[] = {
    {"relu", kSelf, piecewise<relu>},
    {"relu6", kSelf, piecewise<relu6>},
    {"hardtanh", "tensor self, number min_val=-1, number max_val=1", piecewise<hardtanh>},
    {"threshold", "tensor self, number threshold, number value", piecewise<threshold>},
    {"leaky_relu", "tensor self, number negative_slope=0.01", smooth<leaky_relu>},
    {"prelu", "tensor self, tensor weight", smooth<prelu>},
    {"elu", "tensor self, number alpha=1, number scale=1, number input_scale=1", smooth<elu>},
    {"celu", "tensor self, number alpha=1.0", smooth<celu>},
    {"selu", kSelf, smooth<selu>},
    {"gelu", "tensor self, str approximate='none'", smooth<gelu>},
    {"silu", kSelf, smooth<silu>},
    {"softplus", "tensor self, number beta=1, number threshold=20", smooth<softplus>},
    {"mish", kSelf, smooth<mish>},
    {"hardsigmoid", kSelf, smooth<hardsigmoid>},
    {"hardswish", kSelf, smooth<hardswish>},
    {"log_sigmoid", kSelf, smooth<logsigmoid>},
    {"log_sigmoid_forward", kSelf, log_sigmoid_forward},
    {"glu", "tensor self, int dim=-1", smooth<glu>},
    {"threshold_backward", "tensor grad_output, tensor self, number threshold", backward<threshold_backward>},
    {"hardtanh_backward", "tensor grad_output, tensor self, number min_val, number max_val",
     backward<hardtanh_backward>},
    {"leaky_relu_backward", "tensor grad_output, tensor self, number negative_slope, bool self_is_result",
     backward<leaky_relu_backward>},
    {"elu_backward",
     "tensor grad_output, number alpha, number scale, number input_scale, bool is_result, "
     "tensor self_or_result",
     backward<elu_backward>},
    {"gelu_backward", "tensor grad_output, tensor self, str approximate='none'", backward<gelu_backward>},
    {"silu_backward", kOfInput, backward<silu_backward>},
    {"sigmoid_backward", kOfOutput, backward<sigmoid_backward>},
    {"tanh_backward", kOfOutput, backward<tanh_backward>},
    {"softplus_backward", "tensor grad_output, tensor self, number beta, number threshold",
     backward<softplus_backward>},
    {"log_sigmoid_backward", "tensor grad_output, tensor self, any buffer", backward<log_sigmoid_backward>},
    {"glu_backward", "tensor grad_output, tensor self, int dim", backward<glu_backward>},
    {"mish_backward", kOfInput, backward<mish_backward>},
    {"hardsigmoid_backward", kOfInput, backward<hardsigmoid_backward>},
    {"hardswish_backward", kOfInput, backward<hardswish_backward>},
};

}  // namespace

Term log_sigmoid(Term x) {
  const Term tail = log1p(exp(-abs(x)));
  return min(x, 0.0) - tail;
}

Family activation_ops() { return {"Activations", kRows}; }

}  // namespace cutline::aten
