#include "compiler/aten/opaque.h"

#include <algorithm>

#include "compiler/aten/effects.h"

namespace cutline::aten {
namespace {

// An op with no result is there only for its effect.
bool is_pinned(std::string_view name, const Call& call) {
  return effect_of(name) != Effect::None ||
         std::ranges::all_of(call.results, &std::string::empty, &CallResult::name);
}

bool is_true(const Argument& argument) { return argument.as<bool>() && *argument.as<bool>(); }

int64_t multiply_adds(int64_t elements, int64_t each) {
  constexpr double kMostFlops = 0x1p61;
  const bool fits = 2 * static_cast<double>(elements) * static_cast<double>(each) < kMostFlops;
  return fits ? 2 * elements * each : static_cast<int64_t>(kMostFlops);
}

// Each element of `side` meets one filter: weight[i], for its channel i.
int64_t convolution_flops(const TensorType& side, const TensorType& weight) {
  return weight.rank() == 0
             ? 0
             : multiply_adds(side.elements(), element_count(std::span(weight.shape).subspan(1)));
}

std::optional<int64_t> estimate_flops(const Graph& graph, const Call& call, const Node& node) {
  const std::string_view kind = without_overload(name_of(node.op));
  if (node.results.empty() || node.operands.size() < 2) return std::nullopt;
  const auto operand = [&](size_t index) -> const TensorType& { return graph.type(node.operands[index]); };
  const TensorType& result = graph.type(node.result());
  if (kind == "convolution" || kind == "_convolution" || kind == "conv1d" || kind == "conv2d" ||
      kind == "conv3d")
    return convolution_flops(result, operand(1));
  if (kind == "convolution_backward" && node.operands.size() >= 3) {
    // The mask is for the input, the weight and the bias. Each of the first two gradients costs a forward.
    const auto* mask = call.args.empty() ? nullptr : call.args.back().as<Argument::List>();
    const bool masked = mask && mask->size() == 3;
    const int64_t passes = masked ? std::count_if(mask->begin(), mask->begin() + 2, is_true) : 2;
    return passes * convolution_flops(operand(0), operand(2));
  }
  if (kind.starts_with("_scaled_dot_product") && kind.find("backward") == kind.npos && operand(1).rank() >= 2)
    return multiply_adds(2 * result.elements(), operand(1).shape[operand(1).rank() - 2]);
  const size_t left = kind == "addmm" || kind == "baddbmm" ? node.operands.size() - 2 : 0;
  const bool is_product =
      kind == "mm" || kind == "bmm" || kind == "_scaled_mm" || kind == "_grouped_mm" || left > 0;
  if (is_product && operand(left).rank() > 0)
    return multiply_adds(result.elements(), operand(left).shape.back());
  return std::nullopt;
}

}  // namespace

bool has_result_types(const Call& call) {
  return std::ranges::all_of(call.results, [](const CallResult& result) {
    return result.name.empty() || (result.dtype && result.shape);
  });
}

Results lower_as_opaque(Graph& graph, const Scope& scope, const Call& call, int index) {
  const std::string_view name = plain_name(call.op);
  op::LibraryCall opaque{
      .routine = Routine::External, .name = graph.origins[index].op, .pinned = is_pinned(name, call)};
  std::vector<TensorType> types;
  for (const CallResult& result : call.results) {
    if (result.name.empty()) continue;
    types.push_back({*result.dtype, *result.shape});
    opaque.result_strides.push_back(result.strides.empty() ? row_major_strides(*result.shape)
                                                           : result.strides);
  }
  std::vector<ValueId> operands;
  for (const std::string_view reference : references_of(call))
    operands.push_back(scope.value_named(reference));

  Builder builder(graph);
  // A firm mark from the user stands: they may know that the op is seeded.
  const bool once = looks_random(name) && call.recompute != Recompute::Always;
  builder.set_origin(index, once ? Recompute::Never : call.recompute);
  const std::vector<ValueId> values = builder.add(std::move(opaque), std::move(operands), std::move(types));
  if (!call.flops) graph.origins.edit(index).flops = estimate_flops(graph, call, graph.nodes.back());

  Results results;
  auto next = values.begin();
  for (const CallResult& result : call.results) results.push_back(result.name.empty() ? kNone : *next++);
  return results;
}

}  // namespace cutline::aten
