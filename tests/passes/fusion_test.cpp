// What fusion and buffer placement promise, read off the plan's traffic and peak.
#include <numeric>

#include "passes/analysis/layout.h"
#include "passes/legalize/legalize.h"
#include "tests/support/catch.h"
#include "tests/support/planned_steps.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

StepPlan forward_plan(const Graph& graph, Target target = Target::Cuda) {
  const Graph legal = legalize(graph, target);
  Schedule schedule{.forward = std::vector<NodeId>(legal.nodes.size())};
  std::iota(schedule.forward.begin(), schedule.forward.end(), 0);
  return StepPlanner(legal, target).plan(schedule);
}

// The bytes that a pass's fused kernels move, in units of `tensor_bytes`.
double fused_traffic(const StepPlan& step, Pass pass, int64_t tensor_bytes) {
  int64_t bytes = 0;
  for (const Task& task : step.tasks) {
    if (task.kind == TaskKind::Fused && task.pass == pass) bytes += task.bytes_read + task.bytes_written;
  }
  return static_cast<double>(bytes) / static_cast<double>(tensor_bytes);
}

TEST_CASE("a layer norm reads and writes each tensor once in each pass") {
  for (const Target target : {Target::Cpu, Target::Cuda}) {
    const StepPlan step = plan_for(layer_norm_step(32768, 768, "f32"), target).step;
    const int64_t tensor = int64_t{32768} * 768 * 4;
    CHECK(fused_traffic(step, Pass::Forward, tensor) < 2.01);
    // The rest is the partial sums of the weight's and the bias's gradients.
    CHECK(fused_traffic(step, Pass::Backward, tensor) < 3.1);
  }
}

TEST_CASE("a layer norm's backward is one launch over its rows, and one for each level of both column sums") {
  for (const int64_t columns : {64, 768, 1031, 50257}) {
    INFO(columns << " columns");
    const StepPlan step = plan_for(layer_norm_step(256, columns, "bf16"), Target::Cuda).step;
    CHECK(std::ranges::count(step.tasks, Pass::Backward, &Task::pass) == 2);
  }
}

TEST_CASE("cross-entropy reads the logits once in each pass, and its gradient takes their place") {
  for (const bool shifted : {false, true}) {
    INFO("shifted " << shifted);
    const StepPlan step = plan_for(linear_cross_entropy_step(8, 512, 50257, shifted), Target::Cuda).step;
    const int64_t logits = int64_t{8} * 512 * 50257 * 2;
    CHECK(fused_traffic(step, Pass::Forward, logits) < 1.01);
    CHECK(fused_traffic(step, Pass::Backward, logits) < 2.01);
    CHECK(step.peak_bytes < logits + logits / 8);
  }
}

TEST_CASE("sibling reductions share a pass, along rows and down columns") {
  TestGraph t;
  const ValueId x = t.b.input("x", {DType::F32, {4096, 512}});
  t.output(t.b.reduce(Combine::Max, x, {1}));
  t.output(t.b.reduce(Combine::Sum, x, {0}));
  t.output(t.b.reduce(Combine::Sum, t.b.map(Fn::Mul, {x, x}), {1}));
  const StepPlan step = forward_plan(t.graph);
  CHECK(step.tasks[0].bytes_read == 4096 * 512 * 4);
  CHECK(fused_traffic(step, Pass::Forward, 4096 * 512 * 4) < 1.15);
}

TEST_CASE("a gather computes and reads only the elements that it takes") {
  TestGraph t;
  const ValueId x = t.b.input("x", {DType::F32, {100, 5000}});
  const ValueId index = t.b.check_index(t.b.input("index", {DType::I64, {100, 1}}), 5000, false);
  t.output(t.b.gather(t.b.map(Fn::Exp, {x}), {0, op::kIndexed}, std::span(&index, 1), {100, 1}));
  const StepPlan step = forward_plan(t.graph);
  REQUIRE(step.tasks.size() == 1);
  CHECK(step.tasks[0].bytes_read == 100 * (4 + 8));
}

TEST_CASE("a row too long to stay on a GPU is counted each time that it is read") {
  const auto softmax_reads = [](int64_t columns) {
    TestGraph t;
    const ValueId x = t.b.input("x", {DType::F32, {512, columns}});
    const auto [max, sum] = t.b.max_sum_exp(x, {1});
    t.output(t.b.map(Fn::Div, {t.b.map(Fn::Exp, {t.b.map(Fn::Sub, {x, max})}), sum}));
    return forward_plan(t.graph).tasks.at(0).bytes_read / (512 * columns * 4);
  };
  CHECK(softmax_reads(4096) == 1);
  CHECK(softmax_reads(1 << 20) == 2);
}

TEST_CASE("a reduction with few rows is split") {
  TestGraph t;
  t.output(t.b.reduce(Combine::Sum, t.b.input("x", {DType::F32, {2, 1000003}}), {1}));
  const StepPlan step = forward_plan(t.graph);
  REQUIRE(step.tasks.size() == 2);
  CHECK(step.tasks[0].bytes_written > 200 * 4);
}

TEST_CASE("a dead tensor is overwritten only where each element is read where it is written") {
  const auto tensors_at_peak = [](bool transposed) {
    TestGraph t;
    const ValueId x = t.b.input("x", {DType::F32, {256, 256}}), product = t.b.matmul(x, x);
    t.output(t.b.map(Fn::Add, {product, transposed ? t.b.transpose(product) : x}));
    return forward_plan(t.graph, Target::Cpu).live_bytes.back() / (256 * 256 * 4);
  };
  CHECK(tensors_at_peak(false) == 1);
  CHECK(tensors_at_peak(true) == 2);
}

TEST_CASE("a running sum does not keep its terms alive across matmuls") {
  TestGraph t;
  const ValueId x = t.b.input("x", {DType::F32, {256, 256}});
  ValueId sum = t.b.matmul(x, x);
  for (int term = 0; term < 10; ++term) sum = t.b.map(Fn::Add, {sum, t.b.matmul(x, x)});
  t.output(sum);
  CHECK(forward_plan(t.graph, Target::Cpu).peak_bytes == 2 * 256 * 256 * 4);
}

TEST_CASE("long odd rows are padded for a matmul, unless the caller or a flat view needs them dense") {
  TestGraph t;
  const ValueId x = t.b.input("x", {DType::BF16, {8, 50257}});
  const ValueId other = t.b.input("other", {DType::BF16, {8, 1031}}), unrelated = t.b.map(Fn::Exp, {other});
  const ValueId inner = t.b.matmul(t.b.input("left", {DType::BF16, {8, 8}}), x),
                flattened = t.b.map(Fn::Log, {x}), output = t.b.map(Fn::Neg, {inner});
  t.output(output);
  t.output(t.b.copy(t.b.reshape(flattened, {8 * 50257})));
  const Layouts layouts = padded_layouts(t.graph);
  CHECK(layouts[inner]->strides == Strides{50304, 1});
  CHECK(layouts[unrelated]->strides == Strides{1031, 1});
  CHECK(layouts[flattened]->strides == Strides{50257, 1});
  CHECK(layouts[output]->strides == Strides{50257, 1});
}

TEST_CASE("a matmul takes transposes as strides, in its operands and its result") {
  TestGraph t;
  const ValueId a = t.b.input("a", {DType::F32, {8, 5}}), b = t.b.input("b", {DType::F32, {8, 7}});
  t.output(t.b.transpose(t.b.matmul(t.b.transpose(a), b)));
  const StepPlan step = forward_plan(t.graph);
  REQUIRE(step.tasks.size() == 1);
  CHECK(step.tasks[0].kind == TaskKind::Matmul);
}

}  // namespace
}  // namespace cutline::testing
