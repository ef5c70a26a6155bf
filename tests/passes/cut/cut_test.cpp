// The cut without a budget: the two models, marks, and the order of the schedule.
#include <algorithm>
#include <set>

#include "passes/cut/scheduler.h"
#include "passes/report/summary.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/step_writer.h"

namespace cutline {
namespace {

using testing::joint_trace;
using testing::mentions;
using testing::message_of;
using testing::options_of;
using testing::StepWriter;
using testing::trace_in;
using Names = std::set<std::string>;
using Order = std::vector<std::string>;

const CutOptions kOwnValues{.rewrite = false};

Names saved(const Plan& plan, int64_t least_bytes = 0) {
  Names names;
  for (const SavedValue& value : summarize(plan).saved) {
    if (value.bytes >= least_bytes) names.insert(value.name);
  }
  return names;
}

Order order_of(const Plan& plan, const std::vector<NodeId>& pass) {
  Order names;
  for (const NodeId id : pass) names.push_back(plan.graph.origin_name(plan.graph.nodes[id]));
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

// y = sin(x w), whose gradient reads h = x w through a view. The arguments are spliced into h and the view.
Trace sine_of_product(std::string_view on_product, std::string_view on_view = "") {
  return joint_trace(fmt::format(R"(
      {{"name": "h", "op": "mm", "args": ["%x", "%w"]{}}},
      {{"name": "v", "op": "alias", "args": ["%h"]{}}},
      {{"name": "y", "op": "sin", "args": ["%v"]}},
      {{"name": "dx", "op": "mul", "args": ["%dy", "%v"]}})",
                                 on_product, on_view));
}

TEST_CASE("A loss keeps its logits and row statistics, not its softmax") {
  const std::string path =
      GENERATE("docs/examples/linear_ce.json", "tests/data/traced/linear_ce_shifted.json");
  const CutOptions options{.device = GENERATE("h100", "a100", "cpu"), .rewrite = GENERATE(true, false)};
  const Plan plan = plan_step(trace_in(path), options);
  CHECK(saved(plan, 1'000'000) == Names{"mm"});
  CHECK(saved(plan).contains("amax"));
  CHECK(plan.totals.recomputed_flops == 0);
}

TEST_CASE("A steep distance weight brings back the softmax and its traffic") {
  const Plan plan = plan_step(trace_in("tests/data/traced/linear_ce_shifted.json"), {.distance_base = 1.5});
  CHECK(saved(plan, 1'000'000) == Names{"convert_element_type_3"});
  CHECK(plan.totals.traffic_bytes - plan.default_cut->traffic_bytes >= 3'200'000'000);
}

TEST_CASE("The pytorch model saves what PyTorch 2.14.1 does") {
  const Trace shifted = trace_in("tests/data/traced/linear_ce_shifted.json");
  CHECK(saved(plan_step(shifted, {.model = CutModel::Pytorch})) ==
        Names{"convert_element_type_3", "convert_element_type_4", "ne_3", "where_2"});
  CHECK(saved(plan_step(shifted, {.model = CutModel::Pytorch, .distance_base = 1.01})) ==
        Names{"mm", "amax", "log", "convert_element_type_4"});
  CHECK(plan_step(trace_in("tests/data/traced/mlp_block.json"), {.model = CutModel::Pytorch})
            .totals.saved_bytes == 119'570'432);

  SECTION("and refuses a budget that its one cut misses") {
    CHECK_THAT(message_of<BudgetError>(
                   [&] { plan_step(shifted, options_of({{"model", "pytorch"}, {"saved-bytes", "1GB"}})); }),
               mentions("has only this one cut"));
  }
  SECTION("and recomputes no matmul of a graph that we differentiate") {
    StepWriter step;
    CHECK(plan_step(step.trace(step.loss(step.blocks(step.input(), 3))), {.model = CutModel::Pytorch})
              .totals.recomputed_flops == 0);
  }
}

TEST_CASE("One sum is saved in place of reading its four terms again") {
  CHECK(saved(plan_step(trace_in("tests/data/golden/cos_cos.json"), {})) == Names{"add_2"});
}

TEST_CASE("A dropout mask is drawn again") {
  const Plan plan =
      plan_step(trace_in("tests/data/traced/mlp_block.json"), {.device = GENERATE("h100", "a100", "cpu")});
  CHECK(saved(plan, 1'000'000) == Names{"addmm", "convert_element_type_1", "convert_element_type_8"});
}

TEST_CASE("The residual stream is saved, not summed again from the start") {
  StepWriter step;
  const Names kept = saved(plan_step(step.trace(step.loss(step.blocks(step.input(), 4))), {}));
  for (int block = 0; block < 3; ++block) CHECK(kept.contains(step.block_outputs()[block]));
}

TEST_CASE("Marks decide the cut") {
  CHECK(saved(plan_step(sine_of_product(""), kOwnValues)) == Names{"h"});
  for (const char* model : {"traffic", "pytorch"}) {
    const CutOptions options = options_of({{"model", model}});
    CHECK(saved(plan_step(sine_of_product(R"(, "recompute": "always")"), options)).empty());
    CHECK(saved(plan_step(sine_of_product(R"(, "recompute": "prefer")"), options)).empty());
  }
  SECTION("A soft mark yields to a binding one") {
    const Plan plan =
        plan_step(sine_of_product(R"(, "recompute": "prefer")", R"(, "recompute": "never")"), kOwnValues);
    CHECK(saved(plan) == Names{"h"});
    CHECK(summarize(plan).saved_views == Order{"v"});
  }
  SECTION("Binding marks that conflict give the path") {
    const Trace trace = sine_of_product(R"(, "recompute": "always")", R"(, "recompute": "never")");
    CHECK(message_of<UserError>([&] { plan_step(trace, {}); }) ==
          "the recompute marks conflict: 'v', a view of 'h', is marked recompute=never, but 'h' is marked "
          "recompute=always, and backward needs it along h -> dx");
  }
}

TEST_CASE("What backward makes of a checkpointed value is not saved in its place") {
  const Trace trace = joint_trace(R"(
      {"name": "h", "op": "mm", "args": ["%x", "%w"], "recompute": "prefer"},
      {"name": "y", "op": "relu", "args": ["%h"]},
      {"name": "mask", "op": "gt", "args": ["%h", 0]},
      {"name": "dx", "op": "mul", "args": ["%dy", "%mask"]})");
  CHECK(!saved(plan_step(trace, kOwnValues)).contains("mask"));
}

TEST_CASE("Work that only backward needs stays there unless that keeps more bytes") {
  const Trace rebuilt = joint_trace(R"(
      {"name": "y", "op": "mm", "args": ["%x", "%w"]},
      {"name": "square", "op": "mm", "args": ["%w", "%w"]},
      {"name": "mask", "op": "gt", "args": ["%square", 0]},
      {"name": "dx", "op": "mul", "args": ["%dy", "%mask"]})");
  CHECK(saved(plan_step(rebuilt, {})).empty());
  const Trace narrowed = joint_trace(R"(
      {"name": "h", "op": "mm", "args": ["%x", "%w"]},
      {"name": "y", "op": "relu", "args": ["%h"]},
      {"name": "mask", "op": "gt", "args": ["%h", 0]},
      {"name": "dx", "op": "mul", "args": ["%dy", "%mask"]})");
  CHECK(saved(plan_step(narrowed, {})) == Names{"mask"});
}

TEST_CASE("Collectives run once, in their order and in their pass") {
  const auto gather = [](std::string_view name, std::string_view operand) {
    return fmt::format(R"({{"name": "{}", "op": "_c10d_functional.all_reduce", "args": ["%{}", "sum", "0"],
                            "dtype": "f32", "shape": [256, 256]}},)",
                       name, operand);
  };
  const Trace trace =
      joint_trace(gather("unread", "x") + gather("early", "w") +
                  R"({"name": "y", "op": "mm", "args": ["%x", "%early"]},)" + gather("late", "w") +
                  R"({"name": "g", "op": "mm", "args": ["%dy", "%early"]},)" + gather("summed", "g") +
                  gather("last", "x") + R"({"name": "dx", "op": "mm", "args": ["%summed", "%late"]})");
  const Plan plan = plan_step(trace, GENERATE(CutOptions{}, CutOptions{.peak_memory = kSmallestPeak},
                                              CutOptions{.model = CutModel::Pytorch}));
  CHECK(order_of(plan, plan.schedule.forward) == Order{"unread", "early", "y"});
  CHECK(order_of(plan, plan.schedule.backward) == Order{"late", "g", "summed", "last", "dx"});
  CHECK_THAT(message_of<BudgetError>([&] { plan_step(trace, {.saved_bytes = 0}); }),
             mentions("early: f32[256, 256], cannot be recomputed"));
}

TEST_CASE("The old contents of an updated input are saved, at a cost") {
  const Trace trace = joint_trace(R"(
      {"name": "y", "op": "mul", "args": ["%x", "%w"]},
      {"name": "next", "op": "add", "args": ["%w", 1]},
      {"name": "dx", "op": "mul", "args": ["%dy", "%w"]})",
                                  R"(, "updates": {"w": "next"})");
  const Plan plan = plan_step(trace, {.rewrite = GENERATE(true, false)});
  CHECK(saved(plan) == Names{"w"});
  CHECK(plan.totals.saved_bytes == 256 * 256 * 4);
}

TEST_CASE("Without rewrites, calls need what a framework's would") {
  SECTION("rand_like needs its tensor") {
    const Trace trace = joint_trace(R"(
        {"name": "h", "op": "mm", "args": ["%x", "%w"]},
        {"name": "noise", "op": "rand_like", "args": ["%h"]},
        {"name": "y", "op": "mul", "args": ["%h", "%noise"]},
        {"name": "dx", "op": "mul", "args": ["%dy", "%noise"]})");
    CHECK(saved(plan_step(trace, {})).empty());
    CHECK(saved(plan_step(trace, kOwnValues)).size() == 1);
  }
  SECTION("a constant that is marked never is saved") {
    const Trace trace = joint_trace(R"(
        {"name": "twos", "op": "full", "args": [[256, 256], 2.0], "recompute": "never"},
        {"name": "y", "op": "mul", "args": ["%x", "%twos"]},
        {"name": "dx", "op": "mul", "args": ["%dy", "%twos"]})");
    CHECK(saved(plan_step(trace, kOwnValues)) == Names{"twos"});
  }
}

TEST_CASE("Weight gradients that a file leaves to the end are made promptly") {
  constexpr int kLayers = 12;
  std::string inputs, forward, backward, late, gradients;
  for (int i = 0; i < kLayers; ++i) {
    const int back = kLayers - 1 - i;
    inputs += fmt::format(R"(, {{"name": "w{}", "dtype": "f32", "shape": [8, 8]}})", i);
    forward += fmt::format(R"({{"name": "x{}", "op": "mm", "args": ["%x{}", "%w{}"]}},)", i + 1, i, i);
    backward +=
        fmt::format(R"({{"name": "g{}", "op": "mm", "args": ["%g{}", "%w{}"]}},)", back, back + 1, back);
    late += fmt::format(R"({0}{{"name": "t{1}", "op": "t", "args": ["%x{1}"]}},
                           {{"name": "dw{1}", "op": "mm", "args": ["%t{1}", "%g{2}"]}})",
                        i > 0 ? "," : "", i, i + 1);
    gradients += fmt::format(R"(, "w{0}": "dw{0}")", i);
  }
  const Trace trace = parse_trace(fmt::format(R"({{"format": "cutline-graph", "version": 1,
      "inputs": [{{"name": "x0", "dtype": "f32", "shape": [4096, 8]}},
                 {{"name": "g{0}", "role": "tangent", "dtype": "f32", "shape": [4096, 8]}}{1}],
      "nodes": [{2}{3}{4}], "outputs": ["x{0}"], "gradients": {{"x0": "g0"{5}}}}})",
                                              kLayers, inputs, forward, backward, late, gradients),
                                  "test");
  // In the file's order, every activation and every one of their gradients would be alive at once.
  CHECK(plan_step(trace, {.target = Target::Cpu}).totals.peak_bytes < (kLayers + 4) * 4096 * 8 * 4);
}

TEST_CASE("Any saved set becomes a schedule") {
  const Plan plan = plan_step(sine_of_product(""), kOwnValues);
  CHECK(order_of(plan, schedule_saving(plan.graph, {}).backward) == Order{"h", "dx"});
  const auto view = std::ranges::find(plan.graph.values, "v", &Value::name) - plan.graph.values.begin();
  CHECK(order_of(plan, schedule_saving(plan.graph, {static_cast<ValueId>(view)}).backward) == Order{"dx"});
}

}  // namespace
}  // namespace cutline
