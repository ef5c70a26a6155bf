#include "passes/cut/pytorch_nodes.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/aten/op_table.h"
#include "compiler/format/trace.h"

namespace cutline {
namespace {

constexpr std::string_view kViews =
    " alias as_strided expand permute prims.broadcast_in_dim select slice split squeeze t unsqueeze view ";

constexpr std::string_view kFusingRandom = " native_dropout rand_like randn_like ";

// With these, every op named special_* but for those that reduce.
constexpr std::string_view kCheap =
    " __and__ __lshift__ __or__ __rshift__ __xor__ _grad_sum_to_size _to_copy _unsafe_view abs acos acosh add"
    " addcdiv addcmul amax angle any arange argmax asin asinh atan atan2 atanh bitwise_and bitwise_left_shift"
    " bitwise_not bitwise_or bitwise_right_shift bitwise_xor broadcast_tensors ceil celu clamp clamp_max"
    " clamp_min clip clone conj_physical copysign cos cosh deg2rad digamma div elu empty empty_like eq equal"
    " erf erfc erfinv exp exp2 expm1 float_power floor fmax fmin fmod frac frexp full full_like gather gcd ge"
    " gelu gelu_backward gt hardshrink hardsigmoid hardtanh heaviside hypot i0 igamma igammac index isfinite"
    " isinf isnan isneginf isposinf lcm ldexp le leaky_relu lerp lgamma log log10 log1p log2 logaddexp"
    " logaddexp2 logical_and logical_not logical_or logical_xor logit logit_backward lt masked_fill max"
    " maximum mean min minimum mish mul mvlgamma nan_to_num native_dropout_backward ne neg new_zeros"
    " nextafter ones polygamma positive pow rad2deg reciprocal relu relu6 remainder reshape round rrelu rsqrt"
    " rsub scalar_tensor selu sgn sigmoid sigmoid_backward sign signbit silu silu_backward sin sinc sinh"
    " softplus softshrink sqrt square std sub sum sum_to_size tan tanh tanh_backward threshold"
    " threshold_backward to triu true_divide trunc type_as var var_mean where xlogy zeros zeros_like"
    " prims._low_memory_max_pool_offsets_to_indices prims.convert_element_type prims.div prims.iota"
    " prims.prepare_softmax_online prims.sum prims.var ";

TorchOp classify(std::string_view op) {
  op = aten::without_overload(aten::plain_name(op));
  const std::string word = " " + std::string(op) + " ";
  const auto among = [&](std::string_view list) { return list.find(word) != std::string_view::npos; };
  if (op == "cat") return TorchOp::Concat;
  if (op == "lift_fresh_copy") return TorchOp::Literal;
  if (op == "constant") return TorchOp::Attribute;
  if (among(kViews)) return TorchOp::View;
  if (among(kFusingRandom)) return TorchOp::FusingRandom;
  const bool special = op.starts_with("special_") && !op.ends_with("softmax") && !op.ends_with("sumexp");
  return special || among(kCheap) ? TorchOp::Cheap : TorchOp::Other;
}

TorchOp classify(const Node& node) {
  if (node.kind() == OpKind::View) return TorchOp::View;
  if (node.as<op::Concat>()) return TorchOp::Concat;
  const bool banned = node.kind() == OpKind::Call || node.as<op::Scatter>() || node.as<op::Scan>();
  if (node.as<op::Random>()) return TorchOp::FusingRandom;
  return banned ? TorchOp::Other : TorchOp::Cheap;
}

TorchNode input_node(Role role, const TensorType& type, ValueId value) {
  return {.op = role == Role::Tangent ? TorchOp::Tangent : TorchOp::Input,
          .bytes = static_cast<double>(type.bytes()),
          .is_parameter = role == Role::Parameter,
          .value = value};
}

struct Result {
  ValueId value;
  double bytes;
};

// Appends `node`, and if it gives a list, a Pick for each result.
// The last results.size() nodes are the results.
void append(std::vector<TorchNode>& nodes, TorchNode node, const std::vector<Result>& results) {
  for (const Result& result : results) node.bytes += result.bytes;
  if (!node.is_list) node.value = results[0].value;
  const int index = nodes.size();
  const bool is_list = node.is_list;
  const bool is_internal = node.is_internal;
  const Recompute mark = node.mark;
  nodes.push_back(std::move(node));
  if (!is_list) return;
  for (const Result& result : results) {
    nodes.push_back({.op = TorchOp::Pick,
                     .operands = {index},
                     .bytes = result.bytes,
                     .is_internal = is_internal,
                     .mark = mark,
                     .value = result.value});
  }
}

}  // namespace

std::vector<TorchNode> torch_nodes_of(const Trace& trace, const Graph& graph) {
  std::unordered_map<std::string_view, ValueId> lowered;
  for (ValueId value = 0; value < graph.values.size(); ++value)
    lowered.emplace(graph.values[value].name, value);
  lowered.erase("");
  const auto describe = [&](const CallResult& result) -> Result {
    if (const auto found = lowered.find(result.name); found != lowered.end())
      return {found->second, static_cast<double>(graph.type(found->second).bytes())};
    if (!result.dtype || !result.shape) return {kNone, 0};
    return {kNone, static_cast<double>(TensorType{*result.dtype, *result.shape}.bytes())};
  };
  std::vector<bool> pinned(graph.origins.size());
  for (const Node& node : graph.nodes) {
    if (node.pinned() && node.origin != kNone) pinned[node.origin] = true;
  }

  std::vector<TorchNode> nodes;
  std::unordered_map<std::string_view, int> index;
  for (const TraceInput& input : trace.inputs) {
    index[input.name] = nodes.size();
    nodes.push_back(input_node(input.role, input.type, kNone));
  }
  for (size_t i = 0; i < trace.calls.size(); ++i) {
    const Call& call = trace.calls[i];
    TorchNode node{.op = classify(call.op), .pinned = pinned[i], .mark = call.recompute};
    node.is_list = call.results.size() != 1 || call.results[0].name != call.name;
    for (const std::string_view name : references_of(call)) node.operands.push_back(index.at(name));
    for (const Argument& argument : call.args) {
      if (const auto* tensor = argument.as<Reference>())
        node.argument_bytes += nodes[index.at(tensor->name)].bytes;
    }
    std::vector<Result> results;
    results.reserve(call.results.size());
    for (const CallResult& result : call.results) results.push_back(describe(result));
    append(nodes, std::move(node), results);
    for (size_t r = 0; r < results.size(); ++r)
      index[call.results[r].name] = nodes.size() - results.size() + r;
  }
  for (const std::string& output : trace.outputs) nodes[index.at(output)].is_output = true;
  for (const InputBinding& update : trace.updates) nodes[index.at(update.value)].is_output = true;
  for (const InputBinding& gradient : trace.gradients) nodes[index.at(gradient.value)].is_gradient = true;
  return nodes;
}

std::vector<TorchNode> torch_nodes_of(const CutProblem& problem) {
  const Graph& graph = problem.graph;
  const auto is_internal = [&](ValueId value) {
    return problem.storage[value] != kNone && !problem.offered[problem.storage[value]];
  };
  std::vector<TorchNode> nodes;
  std::vector<int> index(graph.values.size());
  for (const GraphInput& input : graph.inputs) {
    index[input.value] = nodes.size();
    nodes.push_back(input_node(input.role, graph.type(input.value), kNone));
  }
  for (const Node& primitive : graph.nodes) {
    TorchNode node{.op = classify(primitive),
                   .is_list = primitive.results.size() != 1,
                   .is_internal = std::ranges::any_of(primitive.results, is_internal),
                   .pinned = primitive.pinned(),
                   .mark = primitive.recompute};
    for (const ValueId operand : primitive.operands) {
      node.operands.push_back(index[operand]);
      node.argument_bytes += nodes[index[operand]].bytes;
    }
    std::vector<Result> results;
    results.reserve(primitive.results.size());
    for (const ValueId value : primitive.results)
      results.push_back({value, static_cast<double>(graph.type(value).bytes())});
    append(nodes, std::move(node), results);
    for (size_t r = 0; r < results.size(); ++r) index[results[r].value] = nodes.size() - results.size() + r;
  }
  for (const NamedValue& output : graph.outputs) nodes[index[output.value]].is_output = true;
  for (const Update& update : graph.updates) nodes[index[update.value]].is_output = true;
  for (const NamedValue& gradient : graph.gradients) nodes[index[gradient.value]].is_gradient = true;
  return nodes;
}

}  // namespace cutline
