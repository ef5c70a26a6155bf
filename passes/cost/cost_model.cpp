#include "passes/cost/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace cutline {
namespace {

// Its own scrambling, and its share of a SplitMix64 step.
constexpr int kRandomOps = 10;
// Sixteen steps of a bisection, each of which waits for a load.
constexpr int kSearchOps = 128;
// Beside the exponential: a difference, a maximum, a choice and a sum.
constexpr int kMaxSumOps = 4;
// The share of added arithmetic that a wait for memory does not hide.
constexpr double kExposedShare = 0.25;
// The share of the shorter of traffic and arithmetic that a loop's small matmul does not hide. A guess, which
// keeps the planner from chunking for a gain that the model cannot vouch for.
constexpr double kExposedInLoops = 0.25;
// What a byte in the cache costs, as a share of one in memory. It needs no fresh page either.
constexpr double kCachedShare = 0.25;

int64_t nearest_power_of_two(double count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count * std::numbers::sqrt2)));
}

}  // namespace

double CostModel::computing_in_passing(double scalar_ops) const {
  return kExposedShare * computing(scalar_ops);
}

double CostModel::arithmetic(const Work& work) const {
  return computing(work.scalar_ops) + multiplying(work.matrix_flops, work.matrix_type);
}

double CostModel::traffic(const Work& work) const {
  return moving(work.bytes - (1 - kCachedShare) * work.cached_bytes);
}

double CostModel::seconds(const Work& work) const {
  return launching(work.launches) + std::max(arithmetic(work), traffic(work));
}

double CostModel::seconds_in_kernel(const Work& work) const {
  if (device_.target == Target::Cpu) return seconds(work);
  // A maximum with a round corner: 2% more where one takes half as long as the other, and 19% where they tie.
  const double issuing = arithmetic(work), waiting = traffic(work);
  const double busy = std::sqrt(std::hypot(issuing * issuing, waiting * waiting));
  // The bandwidth is reached when every thread has a load under way, so a step is never shorter than that.
  const double step = moving(device_.processors * device_.threads_per_processor * sizeof(float));
  return launching(work.launches) + std::max(busy, work.serial_steps * step);
}

double CostModel::seconds_in_loop(const Work& work) const {
  return seconds(work) + kExposedInLoops * std::min(arithmetic(work), traffic(work));
}

int scalar_ops_per_element(const Node& node) {
  if (const auto* elementwise = node.as<op::Elementwise>()) return std::max(1, info_of(elementwise->fn).cost);
  if (const auto* reduce = node.as<op::Reduce>())
    return reduce->combine == Combine::MaxSumExp ? info_of(Fn::Exp).cost + kMaxSumOps : 1;
  if (node.as<op::Search>()) return kSearchOps;
  return node.as<op::Random>() ? kRandomOps : 2 * static_cast<int>(node.operands.size());
}

DType matrix_type_of(const Graph& graph, const Node& call) {
  if (const auto* loop = call.as<op::Loop>()) {
    const auto inner = std::ranges::find(loop->body->nodes, OpKind::Call, &Node::kind);
    if (inner != loop->body->nodes.end()) return matrix_type_of(*loop->body, *inner);
  }
  const auto real =
      std::ranges::find_if(call.operands, [&](ValueId value) { return is_float(graph.type(value).dtype); });
  return real == call.operands.end() ? DType::F32 : graph.type(*real).dtype;
}

Work work_of_call(const Graph& graph, const Node& call, std::span<const ValueId> reads) {
  return {.launches = 1,
          .bytes = bytes_of(graph, reads) + bytes_of(graph, call.results),
          .matrix_flops = static_cast<double>(matrix_flops(graph, call)),
          .matrix_type = matrix_type_of(graph, call)};
}

double bytes_of(const Graph& graph, std::span<const ValueId> values) {
  double bytes = 0;
  for (const ValueId value : values) bytes += static_cast<double>(graph.type(value).bytes());
  return bytes;
}

Hardware::Hardware(Target target, const Device& given)
    : target(target), device(given.target == target ? given : usual_device(target)) {
  // Whatever a file says, casts must fuse and a kernel must stay small.
  constexpr double kFewestOps = 16, kMostOps = 256;
  const CostModel model(device);
  cache_bytes = device.cache_bytes;
  processors = nearest_power_of_two(device.processors);
  fewest_blocks = std::max(processors * 9 / 8, static_cast<int64_t>(device.processors));
  resident_threads = nearest_power_of_two(device.processors * device.threads_per_processor);
  scalar_ops_per_round_trip = static_cast<int>(
      std::clamp(model.round_trip(sizeof(float)) / model.computing(1), kFewestOps, kMostOps));
}

}  // namespace cutline
