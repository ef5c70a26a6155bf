#include <algorithm>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "compiler/aten/effects.h"
#include "compiler/aten/einsum.h"
#include "compiler/aten/op_table.h"
#include "passes/report/call_order.h"
#include "runtime/cuda/card.h"
#include "runtime/files.h"
#include "runtime/strided.h"
#include "tools/python/native/bindings.h"
#include "tools/viewer/write_report.h"

namespace cutline::python {
namespace {

namespace fs = std::filesystem;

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

void bind_trace(nb::module_& module) {
  nb::class_<Trace>(module, "Trace")
      .def_ro("name", &Trace::name)
      .def_rw("volatile_inputs", &Trace::volatile_inputs)
      .def_rw("volatile_outputs", &Trace::volatile_outputs)
      .def_rw("output_strides", &Trace::output_strides)
      .def_rw("gradient_strides", &Trace::gradient_strides)
      .def("to_json", &write_trace, WithoutGil())
      .def(
          "save", [](const Trace& trace, const fs::path& path) { write_file(path, write_trace(trace)); },
          WithoutGil());
  module.def("parse_trace", &parse_trace, WithoutGil());
  module.def("knows_op",
             [](std::string_view op) { return !aten::overloads_of(aten::plain_name(op)).empty(); });
  module.def("has_effect", [](std::string_view op) { return aten::effect_of(op) != aten::Effect::None; });
  module.def("is_collective",
             [](std::string_view op) { return aten::effect_of(op) == aten::Effect::Collective; });
  module.def("read_trace", &read_trace, WithoutGil());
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
      .def("forward", [](const Plan& plan) { return call_order(plan.graph, plan.schedule.forward); })
      .def("backward", [](const Plan& plan) { return call_order(plan.graph, plan.schedule.backward); })
      .def("stored", [](const Plan& plan, bool backward) {
        return stored_values(plan.graph, plan.step, backward ? Pass::Backward : Pass::Forward);
      });
  module.def("plan_step", &plan_step, WithoutGil());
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
}

}  // namespace cutline::python
