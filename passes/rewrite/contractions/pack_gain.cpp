#include "passes/rewrite/contractions/pack_gain.h"

#include <algorithm>
#include <map>
#include <set>

#include <boost/pending/disjoint_sets.hpp>
#include <fmt/core.h>

#include "compiler/format/words.h"
#include "compiler/ir/kernel_limits.h"
#include "passes/cost/cost_model.h"

namespace cutline::contractions {
namespace {

// A smaller share of the matmuls' time is within the model's error.
constexpr double kLeastGain = 0.05;

double round_trip(const Graph& graph, ValueId value, const Device& device) {
  return CostModel(device).round_trip(static_cast<double>(graph.type(value).bytes()));
}

double matmul_seconds(const Graph& graph, const Node& node, const Device& device) {
  return CostModel(device).seconds(work_of_call(graph, node, std::span(node.operands).first(2)));
}

// A read and a write of each part.
double stack_traffic_seconds(const Graph& graph, const Source& source, const Device& device) {
  if (source.parts.empty()) return 0;
  return static_cast<double>(source.parts.size()) * round_trip(graph, source.parts[0], device);
}

struct Estimate {
  double matmul_seconds = 0, gain = 0;
  int64_t launches_spared = 0, bytes_stacked = 0;
};

class GainModel {
 public:
  GainModel(const Graph& graph, const std::vector<Pack>& packs, const Device& device)
      : graph_(graph),
        packs_(packs),
        device_(device),
        pack_of_(graph.nodes.size(), kNone),
        families_(packs.size()),
        feeds_matmul_(packs.size()),
        feeds_kernel_(packs.size()) {
    for (int32_t pack = 0; pack < std::ssize(packs); ++pack) {
      for (const NodeId member : packs[pack].members) pack_of_[member] = pack;
    }
    for (int32_t pack = 0; pack < std::ssize(packs); ++pack) link(pack);
    for (int32_t pack = 0; pack < std::ssize(packs); ++pack) add_pack(pack);
    charge_outputs();
  }

  Estimate& estimate(int32_t pack) { return estimates_[families_.find_set(pack)]; }

 private:
  const Node& first_of(int32_t pack) const { return graph_.nodes[packs_[pack].members[0]]; }

  int32_t pack_making(ValueId value) const {
    const NodeId producer = graph_.values[value].producer;
    return producer == kNone ? kNone : pack_of_[producer];
  }

  void link(int32_t pack) {
    for (const Source& source : packs_[pack].sources) {
      if (source.kind == Source::Kind::Packed) {
        const int32_t earlier = pack_making(source.map.base);
        families_.union_set(pack, earlier);
        (first_of(pack).is_matmul() ? feeds_matmul_ : feeds_kernel_)[earlier] = true;
      }
      if (source.kind == Source::Kind::Stacked)
        families_.union_set(pack, first_to_stack_.try_emplace(source.parts, pack).first->second);
    }
  }

  void spare(int32_t pack, int64_t launches, double traffic_seconds = 0) {
    estimate(pack).launches_spared += launches;
    estimate(pack).gain += CostModel(device_).launching(static_cast<double>(launches)) - traffic_seconds;
  }

  void add_pack(int32_t pack) {
    const Node& node = first_of(pack);
    const int64_t lanes = std::ssize(packs_[pack].members);
    // Other pointwise work fuses into its readers, batched or not.
    if (node.kind() != OpKind::Pointwise || feeds_matmul_[pack]) spare(pack, lanes - 1);
    for (const Source& source : packs_[pack].sources) {
      if (source.kind == Source::Kind::Stacked && stacked_.insert(source.parts).second)
        charge_stack(pack, source);
    }
    if (node.is_matmul()) add_matmul(pack, lanes);
  }

  void add_matmul(int32_t pack, int64_t lanes) {
    const Node& node = first_of(pack);
    const auto charge_copy = [&](ValueId value) {
      spare(pack, -1, static_cast<double>(lanes) * round_trip(graph_, value, device_));
    };
    estimate(pack).matmul_seconds += static_cast<double>(lanes) * matmul_seconds(graph_, node, device_);
    // A batched call takes no bias.
    if (node.operands.size() > 2 && !feeds_kernel_[pack]) charge_copy(node.result());
    // The members' own batches and the new one may not fit one stride.
    for (size_t operand = 0; operand < 2; ++operand) {
      const Shape& shape = graph_.type(node.operands[operand]).shape;
      const int64_t matrix = shape[shape.size() - 2] * shape.back();
      const auto dims = by_dimension(packs_[pack].sources[operand].map.runs,
                                     {lanes * element_count(shape) / matrix, matrix});
      if (!dims || dims->front().size() > 1) charge_copy(node.operands[operand]);
    }
  }

  void charge_stack(int32_t pack, const Source& source) {
    const int64_t parts = std::ssize(source.parts), groups = ceil_div(parts, kMostConcatParts);
    const double traffic = stack_traffic_seconds(graph_, source, device_);
    spare(pack, -groups, traffic);
    if (groups > 1) spare(pack, -1, traffic);
    estimate(pack).bytes_stacked += parts * graph_.type(source.parts[0]).bytes();
    // A matmul needed its operand in memory anyway.
    const Node* producer = graph_.producer(source.parts[0]);
    if (parts > kMostInlinedParts && producer && producer->kind() == OpKind::Pointwise &&
        !first_of(pack).is_matmul())
      spare(pack, -parts, traffic);
  }

  // An output needs memory of its own, so one that is part of a batch is copied out. Gradients may share.
  void charge_outputs() {
    for (const NamedValue& output : graph_.outputs) {
      if (graph_.type(output.value).elements() == 0) continue;
      const int32_t pack = pack_making(map_of(graph_, output.value).base);
      if (pack != kNone && first_of(pack).kind() != OpKind::Pointwise)
        spare(pack, -1, round_trip(graph_, output.value, device_));
    }
  }

  const Graph& graph_;
  const std::vector<Pack>& packs_;
  const Device& device_;
  // For each node.
  std::vector<int32_t> pack_of_;
  boost::disjoint_sets_with_storage<> families_;
  // For each pack.
  std::vector<bool> feeds_matmul_, feeds_kernel_;
  std::map<std::vector<ValueId>, int32_t> first_to_stack_;
  std::set<std::vector<ValueId>> stacked_;
  // For each family.
  std::map<size_t, Estimate> estimates_;
};

}  // namespace

bool is_small_matmul(const Graph& graph, const Node& node, const Device& device) {
  return node.is_matmul() &&
         CostModel(device).launching() >= kLeastGain * matmul_seconds(graph, node, device);
}

bool stacks_too_much(const Graph& graph, const Pack& pack, const Device& device) {
  // A stack often serves forward and both of backward's matmuls.
  constexpr double kMostUses = 3;
  double seconds = 0;
  for (const Source& source : pack.sources) seconds += stack_traffic_seconds(graph, source, device);
  return seconds > kMostUses * static_cast<double>(pack.members.size() - 1) * CostModel(device).launching();
}

std::vector<Pack> gainful_packs(const Graph& graph, std::vector<Pack> packs, const Device& device) {
  GainModel model(graph, packs, device);
  std::vector<Pack> kept;
  for (int32_t id = 0; id < std::ssize(packs); ++id) {
    const Estimate& estimate = model.estimate(id);
    if (estimate.matmul_seconds == 0 || estimate.gain < kLeastGain * estimate.matmul_seconds) continue;
    Pack& pack = kept.emplace_back(std::move(packs[id]));
    if (!graph.nodes[pack.members[0]].is_matmul()) continue;
    pack.note = fmt::format(
        "{} independent matmuls run as one batch: a predicted gain of {} with the work around them (launches "
        "spared: {}, stacked: {})",
        pack.members.size(), format_seconds(estimate.gain), estimate.launches_spared,
        format_size(estimate.bytes_stacked));
  }
  return kept;
}

}  // namespace cutline::contractions
