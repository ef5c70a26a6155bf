#include "passes/legalize/legalize.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "compiler/ir/rewriter.h"
#include "passes/analysis/layout.h"
#include "passes/legalize/canonical_loops.h"
#include "passes/legalize/outputs.h"
#include "passes/legalize/spread_loops.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// A loop body, the strides of its inputs and then its outputs, and which outputs are summed.
using BodyKey = std::tuple<std::shared_ptr<const Graph>, std::vector<Strides>, std::vector<int>>;
// Equal layers share one body, and go on sharing it.
using BodyCache = std::map<BodyKey, std::shared_ptr<const Graph>>;

Graph legalize_graph(const Graph& graph, const Hardware& hardware, bool is_body, BodyCache& bodies);

// Gives each call operands that strides describe, copying where a view has none.
class CallLegalizer {
 public:
  CallLegalizer(const Graph& graph, const Hardware& hardware, BodyCache& bodies)
      : old_(graph),
        hardware_(hardware),
        bodies_(bodies),
        layouts_(plain_layouts(graph)),
        storage_(storage_of_values(graph)),
        rewriter_(graph) {}

  Graph run() {
    for (const Node& node : old_.nodes) {
      if (node.kind() == OpKind::Call) {
        legalize_call(node);
      } else {
        rewriter_.keep(node);
      }
    }
    return rewriter_.finish();
  }

 private:
  // A value of the new graph.
  struct Strided {
    ValueId value;
    Layout layout;
  };

  void legalize_call(const Node& node) {
    if (node.as<op::Attention>() || node.as<op::AttentionBackward>())
      throw UserError("node '{}' needs the pass 'attention' first", old_.origin_name(node));
    std::vector<ValueId> operands;
    std::vector<Strides> strides;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId old = node.operands[i];
      prepare_to_copy(node, old);
      Strided operand = strided(old);
      if (!can_take(old_, node, i, operand.layout.strides)) operand = copied(old);
      operands.push_back(operand.value);
      strides.push_back(std::move(operand.layout.strides));
    }
    rewriter_.keep(node, std::move(operands));
    if (!node.as<op::Loop>()) return;
    for (const ValueId result : node.results) strides.push_back(layouts_[result]->strides);
    auto& loop = std::get<op::Loop>(b_.graph().nodes.back().op);
    loop.body = legal_body({loop.body, strides, loop.result_dims});
    if (loop.tail) loop.tail = legal_body({loop.tail, strides, loop.result_dims});
  }

  // Saving a copy of what the user wants recomputed would go against the mark.
  void prepare_to_copy(const Node& user, ValueId old) {
    const Node* producer = old_.producer(storage_[old]);
    const bool wants_recomputing = producer && producer->recompute >= Recompute::Prefer;
    b_.set_origin(user.origin, wants_recomputing ? producer->recompute : Recompute::Free);
  }

  // Copies at the view where strides were lost, so that a matrix and its transpose share the copy. The old
  // views stay as they are for kernels, which need no strides.
  Strided strided(ValueId old) {
    std::vector<const Node*> views;
    for (; !layouts_[old] && old != storage_[old]; old = views.back()->operands[0])
      views.push_back(old_.producer(old));
    // A generator is copied whole, after all its views.
    if (!layouts_[old]) return copied(views.empty() ? old : views.front()->result());
    Strided current{rewriter_[old], *layouts_[old]};
    std::ranges::reverse(views);
    for (const Node* view : views) {
      if (std::optional<Layout> layout = view_layout(old_, *view, current.layout)) {
        current = {b_.add_one(view->op, {current.value}, old_.type(view->result())), *std::move(layout)};
      } else {
        current = copied(view->result());
      }
    }
    return current;
  }

  Strided copied(ValueId old) {
    const auto [entry, fresh] = copies_.try_emplace(old);
    if (fresh) entry->second = b_.copy(rewriter_[old]);
    return {entry->second, {0, row_major_strides(old_.type(old).shape)}};
  }

  std::shared_ptr<const Graph> legal_body(const BodyKey& key) {
    if (const auto known = bodies_.find(key); known != bodies_.end()) return known->second;
    const auto& [original, strides, result_dims] = key;
    Graph body = *original;
    for (size_t i = 0; i < body.inputs.size(); ++i) body.inputs[i].strides = strides[i];
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      body.outputs[i].strides = strides[body.inputs.size() + i];
      body.outputs[i].accumulated = result_dims[i] == op::kWhole;
    }
    auto legal = std::make_shared<const Graph>(legalize_graph(body, hardware_, true, bodies_));
    return bodies_.emplace(key, std::move(legal)).first->second;
  }

  const Graph& old_;
  Hardware hardware_;
  BodyCache& bodies_;
  Layouts layouts_;
  std::vector<ValueId> storage_;
  std::unordered_map<ValueId, ValueId> copies_;
  Rewriter rewriter_;
  Builder& b_ = rewriter_.builder();
};

Graph legalize_graph(const Graph& graph, const Hardware& hardware, bool is_body, BodyCache& bodies) {
  const std::optional<Graph> spread = spread_loops(graph, hardware);
  Graph canonical = canonicalize_loops(spread ? *spread : graph, hardware);
  give_outputs_storage(canonical, is_body);
  return CallLegalizer(canonical, hardware, bodies).run();
}

}  // namespace

Graph legalize(const Graph& graph, const Hardware& hardware) {
  BodyCache bodies;
  return legalize_graph(graph, hardware, false, bodies);
}

}  // namespace cutline
