#include <algorithm>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "compiler/aten/effects.h"
#include "compiler/aten/einsum.h"
#include "compiler/aten/op_table.h"
#include "compiler/format/sized_trace.h"
#include "passes/analysis/layout.h"
#include "passes/report/call_order.h"
#include "passes/search/frontier.h"
#include "runtime/cuda/card.h"
#include "runtime/files.h"
#include "runtime/strided.h"
#include "tools/python/native/bindings.h"
#include "tools/viewer/write_report.h"

namespace cutline::python {
namespace {

namespace fs = std::filesystem;

// A frontier points into itself, so it can be neither copied nor moved.
struct Search {
  Search(const Trace& trace, const CutOptions& options)
      : frontier(new Frontier(search_step(trace, options))) {}
  std::unique_ptr<Frontier> frontier;
};

aten::IndexSet index_set(const std::vector<size_t>& indices) {
  aten::IndexSet set;
  for (const size_t index : indices) set.set(index);
  return set;
}

aten::ContractionOrder order_contraction(const std::vector<std::vector<size_t>>& operands,
                                         const std::vector<size_t>& result, const Shape& sizes) {
  std::vector<aten::IndexSet> sets(operands.size());
  std::ranges::transform(operands, sets.begin(), index_set);
  return aten::order_contraction(sets, index_set(result), sizes);
}

// An integer formula's value comes as its fixed and its varying factor.
Trace& trace_at(SizedTrace& trace,
                const std::vector<std::variant<std::pair<int64_t, int64_t>, double>>& formulas,
                std::map<std::string, int64_t> flops) {
  SizedTrace::Values values{.flops = std::move(flops)};
  for (const auto& formula : formulas) {
    std::visit(Overloaded{[&](std::pair<int64_t, int64_t> it) {
                            values.formulas.emplace_back(Size(it.first, it.second));
                          },
                          [&](double real) { values.formulas.emplace_back(real); }},
               formula);
  }
  return trace.at(values);
}

void bind_trace(nb::module_& module) {
  nb::class_<Trace>(module, "Trace")
      .def_ro("name", &Trace::name)
      .def_rw("volatile_inputs", &Trace::volatile_inputs)
      .def_rw("volatile_outputs", &Trace::volatile_outputs)
      .def_rw("gradients_taken_early", &Trace::gradients_taken_early)
      .def_rw("rare_tangents", &Trace::rare_tangents)
      .def_rw("workspaces", &Trace::workspaces)
      .def_rw("workspaces_in_pieces", &Trace::workspaces_in_pieces)
      .def_rw("output_strides", &Trace::output_strides)
      .def_rw("gradient_strides", &Trace::gradient_strides)
      .def("copy", [](const Trace& trace) { return trace; })
      .def("to_json", &write_trace, WithoutGil())
      .def(
          "save", [](const Trace& trace, const fs::path& path) { write_file(path, write_trace(trace)); },
          WithoutGil());
  nb::class_<SizedTrace>(module, "SizedTrace")
      .def(nb::init<Trace, const Trace&>())
      .def("at", &trace_at, nb::rv_policy::reference_internal);
  module.def("parse_trace", &parse_trace, WithoutGil());
  module.def("knows_op",
             [](std::string_view op) { return !aten::overloads_of(aten::plain_name(op)).empty(); });
  module.def("has_effect", [](std::string_view op) { return aten::effect_of(op) != aten::Effect::None; });
  module.def("is_collective",
             [](std::string_view op) { return aten::effect_of(op) == aten::Effect::Collective; });
  module.def("read_trace", &read_trace, WithoutGil());
}

// For each opaque call, the strides in which it will be given its operands.
std::map<std::string, std::vector<Strides>> operand_strides(const Plan& plan) {
  const Layouts layouts = plain_layouts(plan.graph);
  std::map<std::string, std::vector<Strides>> calls;
  for (const Node& node : plan.graph.nodes) {
    if (!node.is_opaque()) continue;
    std::vector<Strides>& strides = calls[plan.graph.origin_name(node)];
    for (const ValueId operand : node.operands) strides.push_back(layouts[operand].value().strides);
  }
  return calls;
}

// Each buffer's bytes, its use, and the call that makes it.
std::vector<std::tuple<int64_t, std::string_view, std::string>> alive_at_peak(const Plan& plan) {
  std::vector<std::tuple<int64_t, std::string_view, std::string>> alive;
  const std::vector<int64_t>& live = plan.step.live_bytes;
  const auto moment = static_cast<TaskId>(std::ranges::max_element(live) - live.begin());
  for (const Lifetime& one : alive_at(plan.step, moment)) {
    const NodeId maker =
        one.value == kNone ? plan.step.tasks[moment].nodes.back() : plan.graph.values[one.value].producer;
    alive.emplace_back(one.bytes, name_of(one.use), plan.graph.origin_name(plan.graph.nodes[maker]));
  }
  return alive;
}

void bind_offers(nb::module_& module) {
  nb::class_<Totals>(module, "Totals")
      .def_prop_ro("forward_peak", [](const Totals& totals) { return totals.memory.forward_peak; })
      .def_prop_ro("held", [](const Totals& totals) { return totals.memory.held; })
      .def_prop_ro("backward_peak", [](const Totals& totals) { return totals.memory.backward_peak; })
      .def_prop_ro("host_bytes", [](const Totals& totals) { return totals.memory.host; })
      .def_ro("peak_bytes", &Totals::peak_bytes)
      .def_ro("saved_bytes", &Totals::saved_bytes);
  nb::class_<Frontier::Offer>(module, "Offer")
      .def_ro("totals", &Frontier::Offer::totals)
      .def_prop_ro("rank", [](const Frontier::Offer& offer) {
        return std::tuple(offer.rank.broken_marks, offer.rank.flops, offer.rank.seconds);
      });
  nb::class_<Search>(module, "Search")
      .def(nb::init<const Trace&, const CutOptions&>(), nb::keep_alive<1, 2>(), WithoutGil())
      .def(
          "offers", [](Search& search) { return search.frontier->offers(); }, WithoutGil())
      .def(
          "offers_like",
          [](Search& search, const std::vector<Frontier::Offer>& earlier) {
            return search.frontier->offers_like(earlier);
          },
          WithoutGil())
      .def(
          "plan_of",
          [](Search& search, const Frontier::Offer& offer) { return search.frontier->plan_of(offer); },
          WithoutGil());
  module.def("parse_size", &parse_size);
}

void bind_plan(nb::module_& module) {
  nb::class_<CutOptions>(module, "CutOptions")
      .def(nb::init<>())
      .def("set", nb::overload_cast<CutOptions&, std::string_view, std::string_view>(&set_option));
  nb::class_<Plan>(module, "Plan")
      .def(
          "to_json", [](const Plan& plan) { return plan_json(plan); }, WithoutGil())
      .def(
          "table", [](const Plan& plan) { return plan_table(plan); }, WithoutGil())
      .def_prop_ro("totals", [](const Plan& plan) { return plan.totals; })
      .def("operand_strides", &operand_strides, WithoutGil())
      .def("alive_at_peak", &alive_at_peak)
      .def("forward", [](const Plan& plan) { return call_order(plan.graph, plan.schedule.forward); })
      .def("backward", [](const Plan& plan) { return call_order(plan.graph, plan.schedule.backward); })
      .def("stored", [](const Plan& plan, bool backward) {
        return stored_values(plan.graph, plan.step, backward ? Pass::Backward : Pass::Forward);
      });
  module.def("plan_step", nb::overload_cast<const Trace&, const CutOptions&>(&plan_step), WithoutGil());
  module.def(
      "plan_step_again",
      [](const Trace& trace, const CutOptions& options, std::vector<std::string> copied) {
        Plan plan = plan_step(trace, options, copied);
        return std::pair(std::move(plan), std::move(copied));
      },
      WithoutGil());
  module.def("may_overlap", &may_overlap);
  module.def("card_count", &card_count, WithoutGil());
  module.def("write_report", &write_report, WithoutGil());
  module.def("order_contraction", &order_contraction);
  module.def(
      "explain",
      [](const Plan& plan, const Trace& trace, const std::string& value) {
        return explanation_text(explain(plan, value, &trace));
      },
      WithoutGil());
}

}  // namespace

void bind_planning(nb::module_& module) {
  bind_trace(module);
  bind_plan(module);
  bind_offers(module);
}

}  // namespace cutline::python
