#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "passes/cut/partitioner.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/step_writer.h"

namespace cutline {
namespace {

using testing::mentions;
using testing::message_of;
using testing::StepWriter;

constexpr int64_t kUnit = StepWriter::kUnit;

// Each returns the loss.
const std::map<std::string, std::function<std::string(StepWriter&)>> kModels = {
    {"stack", [](StepWriter& step) { return step.loss(step.blocks(step.input(), 12)); }},
    {"shared weights",
     [](StepWriter& step) {
       const StepWriter::Weights weights = step.weights();
       std::string x = step.input();
       for (int i = 0; i < 12; ++i) x = step.block(x, weights);
       return step.loss(x);
     }},
    {"encoder and decoder",
     [](StepWriter& step) {
       const std::string memory = step.blocks(step.input(), 6);
       std::string x = step.input();
       for (int i = 0; i < 6; ++i) x = step.block(step.call("mul", {x, step.linear(memory)}));
       return step.loss(x);
     }},
    {"skip connections",
     [](StepWriter& step) {
       std::vector<std::string> skips{step.input()};
       for (int i = 0; i < 6; ++i) skips.push_back(step.block(skips.back()));
       std::string x = skips.back();
       for (int i = 5; i >= 0; --i) x = step.block(step.call("add", {x, skips[i]}));
       return step.loss(x);
     }},
    {"interleaved towers",
     [](StepWriter& step) {
       std::string left = step.input(), right = step.input();
       for (int i = 0; i < 6; ++i) {
         left = step.block(left);
         right = step.block(right);
       }
       return step.loss(step.call("mul", {left, right}));
     }},
};

// One prepared graph, planned under many options.
class Subject {
 public:
  explicit Subject(const Trace& trace) : graph_(prepare_graph(trace, {.target = Target::Cpu})) {}

  Totals under(CutOptions options) const {
    options.target = Target::Cpu;
    options.device = "h100";
    return plan_graph(graph_, options).totals;
  }
  std::vector<Choice> frontier() const { return partitioner({}).frontier(); }

  Totals saving(const std::vector<std::string>& names) const {
    std::vector<ValueId> values;
    for (ValueId value = 0; value < graph_.values.size(); ++value) {
      if (std::ranges::count(names, graph_.values[value].name)) values.push_back(value);
    }
    return partitioner({}).saving(values).totals;
  }

 private:
  Partitioner partitioner(const CutOptions& options) const {
    return {graph_, Target::Cpu, load_device("h100"), options};
  }

  Graph graph_;
};

TEST_CASE("A peak budget does as well as checkpointing every block") {
  const auto& [name, write] = GENERATE(from_range(kModels));
  CAPTURE(name);
  StepWriter step;
  const Subject subject(step.trace(write(step)));
  const Totals hand = subject.saving(step.block_outputs());
  CHECK(subject.under({.peak_memory = kSmallestPeak}).peak_bytes <= hand.peak_bytes);
  CHECK(subject.under({.peak_memory = hand.peak_bytes}).seconds <= hand.seconds);
  CHECK(subject.under({.objective = Objective::Flops, .peak_memory = 2 * hand.peak_bytes}).recomputed_flops <=
        hand.recomputed_flops * 8 / 10);
}

TEST_CASE("A budget is kept, and a larger one is never slower") {
  StepWriter step;
  const Subject subject(step.trace(kModels.at(GENERATE("stack", "skip connections"))(step)));
  const Totals lowest = subject.under({.peak_memory = kSmallestPeak}), usual = subject.under({});
  constexpr int kSteps = 7;
  double by_peak = lowest.seconds, by_saved = kInfinite;
  for (int i = 0; i <= kSteps; ++i) {
    const int64_t peak = lowest.peak_bytes + (usual.peak_bytes - lowest.peak_bytes) * i / kSteps;
    const Totals first = subject.under({.peak_memory = peak});
    CHECK(first.peak_bytes <= peak);
    CHECK(first.seconds <= std::exchange(by_peak, first.seconds));
    const int64_t saved = usual.saved_bytes * i / kSteps;
    const Totals second = subject.under({.saved_bytes = saved});
    CHECK(second.saved_bytes <= saved);
    CHECK(second.seconds <= std::exchange(by_saved, second.seconds));
  }
  CHECK(by_peak <= usual.seconds);
  CHECK(by_saved <= usual.seconds);
}

TEST_CASE("The smallest peak of a long chain recomputes more than once") {
  StepWriter step;
  std::string x = step.input();
  for (int i = 0; i < 48; ++i) x = step.call("tanh", {step.linear(x)});
  const Subject subject(step.trace(step.loss(x)));
  const Totals lowest = subject.under({.peak_memory = kSmallestPeak});
  // With each layer run at most twice, about sqrt(2 x 48) activations are the least.
  CHECK(lowest.peak_bytes < 8 * kUnit);
  CHECK(lowest.recomputed_flops > lowest.forward_flops);

  SECTION("and one byte less is refused, with that peak and its tensors") {
    const std::string message =
        message_of<BudgetError>([&] { subject.under({.peak_memory = lowest.peak_bytes - 1}); });
    CHECK_THAT(message, mentions(fmt::format("The smallest peak found is {} bytes", lowest.peak_bytes)));
    CHECK_THAT(message, mentions("f32[4096, 64]"));
  }
}

TEST_CASE("Both budgets hold together") {
  StepWriter step;
  const Subject subject(step.trace(kModels.at("stack")(step)));
  const int64_t saved = GENERATE(0, 3) * kUnit, peak = 24 * kUnit;
  CHECK(subject.under({.saved_bytes = saved}).peak_bytes > peak);
  const Totals both = subject.under({.saved_bytes = saved, .peak_memory = peak});
  CHECK(both.saved_bytes <= saved);
  CHECK(both.peak_bytes <= peak);
}

TEST_CASE("Each plan of the frontier is the one for its peak") {
  StepWriter step;
  const Subject subject(step.trace(step.loss(step.blocks(step.input(), 4))));
  const std::vector<Choice> frontier = subject.frontier();
  REQUIRE(frontier.size() > 5);
  for (size_t i = 1; i < frontier.size(); ++i) {
    CHECK(frontier[i].totals.peak_bytes > frontier[i - 1].totals.peak_bytes);
    CHECK(frontier[i].totals.seconds < frontier[i - 1].totals.seconds);
  }
  const Totals& middle = frontier[frontier.size() / 2].totals;
  CHECK(subject.under({.peak_memory = middle.peak_bytes}).seconds == middle.seconds);
}

TEST_CASE("Checkpointed blocks that two streams share are alive one at a time") {
  StepWriter step;
  std::vector<StepWriter::Weights> weights(8);
  for (StepWriter::Weights& layer : weights) layer = step.weights();
  std::vector<std::string> losses;
  for (int stream = 0; stream < 2; ++stream) {
    std::string x = step.input();
    for (const StepWriter::Weights& layer : weights) {
      step.mark("prefer");
      const std::string update = step.mlp(x, layer);
      step.mark("");
      x = step.call("add", {x, update});
    }
    losses.push_back(step.loss(x));
  }
  // Sixteen inputs, and the fourteen or so activations and gradients of one block.
  CHECK(Subject(step.trace(step.call("add", losses))).under({}).peak_bytes < 32 * kUnit);
}

TEST_CASE("A budget splits an outer checkpoint without saving what it marks") {
  StepWriter step;
  std::string x = step.input();
  for (int outer = 0; outer < 2; ++outer) {
    step.mark("always");
    x = step.blocks(x, 6);
    step.mark("");
    x = step.call("tanh", {x});
  }
  const Subject subject(step.trace(step.loss(x)));
  const Totals usual = subject.under({}), tight = subject.under({.peak_memory = usual.peak_bytes / 2});
  CHECK(tight.saved_bytes <= usual.saved_bytes);
}

TEST_CASE("Soft marks yield to a budget, one at a time, and binding ones do not") {
  const auto chain = [](const char* mark) {
    StepWriter step;
    std::string x = step.input();
    for (int i = 0; i < 6; ++i) {
      const std::string product = step.linear(x);
      step.mark(i < 4 ? mark : "");
      x = step.call("tanh", {product});
      step.mark("");
    }
    return step.trace(step.loss(x));
  };
  const auto kept_marked = [](const Plan& plan) {
    return std::ranges::count_if(
        plan.saved, [&](ValueId value) { return plan.graph.producer(value)->recompute != Recompute::Free; });
  };
  CHECK(kept_marked(plan_step(chain("avoid"), {.saved_bytes = 4 * kUnit})) == 4);
  CHECK(kept_marked(plan_step(chain("avoid"), {.saved_bytes = 3 * kUnit})) == 3);
  CHECK(kept_marked(plan_step(chain("never"), {.peak_memory = kSmallestPeak})) == 4);
  CHECK_THAT(message_of<BudgetError>([&] { plan_step(chain("never"), {.saved_bytes = 3 * kUnit}); }),
             mentions(fmt::format("The smallest found saves {} bytes", 4 * kUnit)));
}

TEST_CASE("A small shortfall does not recompute the one tensor that dwarfs the rest") {
  StepWriter step;
  std::string x = step.input();
  for (int i = 0; i < 8; ++i) x = step.call("tanh", {step.linear(x)});
  const Trace trace = step.trace(step.loss(step.linear(x, StepWriter::kWidth, 16 * StepWriter::kWidth)));
  const int64_t layer_flops = 2 * StepWriter::kRows * StepWriter::kWidth * StepWriter::kWidth;
  // Of 24 units, each costs one layer's FLOPs to drop, and the last 16 go together.
  for (const auto& [budget, dropped] : {std::pair{21, 3}, {16, 8}, {15, 16}, {6, 18}}) {
    const Plan plan =
        plan_step(trace, {.objective = Objective::Flops, .saved_bytes = budget * kUnit, .chunk = false});
    CHECK(plan.totals.recomputed_flops == dropped * layer_flops);
    CHECK(plan.gap->cost == plan.totals.recomputed_flops);
    CHECK(std::abs(plan.gap->lower_bound / layer_flops - (24 - budget)) < 0.01);
  }
}

}  // namespace
}  // namespace cutline
