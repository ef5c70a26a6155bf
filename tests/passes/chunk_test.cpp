// Every region that is found, in both forms and at several heights, against the unchunked graph in float64.
#include <cmath>
#include <functional>

#include "compiler/ir/text.h"
#include "passes/legalize/legalize.h"
#include "passes/rewrite/autodiff/autodiff.h"
#include "passes/rewrite/chunk/gathers.h"
#include "passes/rewrite/chunk/rewrite.h"
#include "passes/rewrite/for_cut/for_cut.h"
#include "passes/rewrite/simplify/simplify.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr int64_t kBatch = 3, kTime = 5, kRows = kBatch * kTime, kDepth = 2, kWidth = 24;

// A step that starts with z = x w, of [kBatch, kTime, kWidth].
struct Step : TestGraph {
  explicit Step(uint64_t seed = 0) : dice(seed) {
    const ValueId x = parameter({kRows, kDepth});
    z = b.reshape(named("z", b.matmul(x, parameter({kDepth, kWidth}))), {kBatch, kTime, kWidth});
  }

  ValueId parameter(const Shape& shape) {
    graph.differentiate.push_back(input(dice.tensor({DType::F32, shape}, -1, 1)));
    return graph.differentiate.back();
  }
  ValueId indices(const Shape& shape, int64_t size) {
    return b.check_index(input(dice.tensor({DType::I64, shape}, 0, static_cast<double>(size - 1))), size,
                         false);
  }
  ValueId total(ValueId value) { return b.reduce(Combine::Sum, value, {0, 1, 2}); }

  // The joint graph that gives `result`, as the pass would meet it.
  Graph joint(ValueId result) {
    output(result);
    Graph made = rewrite_for_cut(simplify(differentiate(graph)));
    for (const GraphInput& each : made.inputs) {
      if (each.role == Role::Tangent)
        inputs[made.values[each.value].name] = dice.tensor(made.type(each.value), 0.5, 2);
    }
    return made;
  }

  Dice dice;
  ValueId z = kNone;
};

void check_same_results(const Graph& chunked, const NamedTensors& inputs, const NamedTensors& expected) {
  verify(chunked, "chunk");
  const Graph legal = legalize(chunked, Target::Cpu);
  verify(legal, "legalize");
  const NamedTensors results = interpret(legal, inputs, {.float64 = true});
  for (const auto& [name, tensor] : expected) {
    const Numbers wanted = numbers_of(tensor), found = numbers_of(results.at(name));
    double worst = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double error = std::abs(found.at(i) - wanted[i]) / (1 + std::abs(wanted[i]));
      if (std::isnan(error) || error > worst) worst = error;
    }
    INFO(name);
    CHECK(worst < 1e-10);
  }
}

struct Outcome {
  int regions = 0, joint = 0;
  // The most elements in one value outside the loops, in any form.
  int64_t largest = 0;
};

Outcome check_every_form(const Graph& graph, const NamedTensors& inputs) {
  const NamedTensors expected = interpret(graph, inputs, {.float64 = true});
  const Graph source = chunk::simplify_gathers(graph, 0).value_or(graph);
  Outcome outcome;
  for (const chunk::Region& region : chunk::find_regions(source, 0).found) {
    ++outcome.regions;
    outcome.joint += region.joint.has_value();
    for (int form = 0; form < (region.joint ? 4 : 2); ++form) {
      const chunk::Chunking chunking{&region, form % 2 == 0 ? 1 : region.rows / 2 + 1, form >= 2};
      const Graph chunked = chunk::chunk_regions(source, {&chunking, 1}).value_or(Graph{});
      INFO(to_text(chunked));
      REQUIRE(count_ops(chunked, "loop") > 0);
      check_same_results(chunked, inputs, expected);
      for (const Node& node : chunked.nodes) {
        if (node.kind() >= OpKind::Looped)
          outcome.largest = std::max(outcome.largest, chunked.type(node.result()).elements());
      }
    }
  }
  return outcome;
}

Outcome check_step(const std::function<ValueId(Step&)>& finish) {
  Step step;
  const Graph graph = step.joint(finish(step));
  return check_every_form(graph, step.inputs);
}

// Some of these mix rows, and so must stop a region.
ValueId random_layer(Step& s, ValueId value) {
  Builder& b = s.b;
  const Shape shape = b.shape(value);
  const int dim = s.dice.one_in(3) ? static_cast<int>(s.dice.below(2)) : 2;
  Shape other = shape;
  switch (s.dice.below(11)) {
    case 0:
      return b.map(Fn::Tanh, {value});
    case 1:
      for (int64_t& size : other) size = s.dice.one_in(2) ? 1 : size;
      return b.map(s.dice.pick({Fn::Add, Fn::Mul}), {value, s.parameter(other)});
    case 2:
      return b.map(Fn::Sub, {value, b.reduce(s.dice.pick({Combine::Sum, Combine::Max}), value, {dim})});
    case 3: {
      const int along = static_cast<int>(s.dice.below(3));
      return shape[along] < 2 ? value : b.slice(value, along, s.dice.below(2), shape[along] - 1);
    }
    case 4:
      return b.map(Fn::Mul, {value, b.random(s.dice.below(100), b.iota(shape))});
    case 5:
      return b.map(Fn::Sin, {b.scan(Combine::Sum, value, dim)});
    case 6:
      return b.concat({value, b.map(Fn::Cos, {value})}, dim);
    case 7: {
      std::vector from{0, 1, 2};
      from[dim] = op::kIndexed;
      other[dim] = s.dice.pick<int64_t>({1, 2});
      const ValueId index = s.indices(other, shape[dim]);
      return b.map(Fn::Mul,
                   {value, b.reduce(Combine::Sum, b.gather(value, from, {&index, 1}, other), {dim})});
    }
    case 8:
      return b.permute(b.map(Fn::Sin, {b.permute(value, {2, 0, 1})}), {1, 2, 0});
    case 9:
      return b.reshape(
          b.matmul(b.reshape(value, {shape[0] * shape[1], shape[2]}), s.parameter({shape[2], shape[2]})),
          shape);
    default:
      return shape[1] < 4 ? value : b.slice(value, 1, 0, (shape[1] + 1) / 2, 2);
  }
}

TEST_CASE("chunking a random row-wise step changes no result", "[chunk]") {
  const char* asked = std::getenv("CUTLINE_RANDOM_GRAPHS");
  const int count = asked ? std::stoi(asked) : 120;
  Outcome all;
  for (int seed = 0; seed < count; ++seed) {
    Step step(seed);
    ValueId value = step.z;
    for (int64_t layers = step.dice.between(1, 4); layers > 0; --layers) value = random_layer(step, value);
    value = step.b.map(Fn::Sin, {value});
    value = step.b.reduce(Combine::Sum, value,
                          step.dice.pick<std::vector<int>>({{0, 1, 2}, {0, 1, 2}, {2}, {1, 2}, {0, 1}}));
    const Graph graph = step.joint(step.dice.one_in(2) ? value : step.b.map(Fn::Sin, {value}));
    INFO("seed " << seed << "\n" << to_text(graph));
    const Outcome outcome = check_every_form(graph, step.inputs);
    all.regions += outcome.regions;
    all.joint += outcome.joint;
  }
  CHECK(all.regions > count / 2);
  CHECK(all.joint > count / 8);
}

TEST_CASE("a shifted, dropped-out loss never holds its logits", "[chunk]") {
  const Outcome outcome = check_step([](Step& s) {
    const ValueId kept = s.b.slice(s.z, 1, 1, kTime - 1);
    const ValueId noisy = s.b.map(Fn::Mul, {kept, s.b.random(0, s.b.iota(s.b.shape(kept)))});
    return s.total(s.b.map(Fn::Log, {s.b.reduce(Combine::Sum, s.b.map(Fn::Exp, {noisy}), {2})}));
  });
  CHECK(outcome.joint == 1);
  CHECK(outcome.largest <= kDepth * kWidth);
}

TEST_CASE("an index that counts rows does not mix them", "[chunk]") {
  const Outcome outcome = check_step([](Step& s) {
    const std::vector indices{s.b.check_index(s.b.iota({kRows}), kRows, true), s.indices({kRows}, kWidth)};
    const ValueId rows = s.b.reshape(s.b.map(Fn::Tanh, {s.z}), {kRows, kWidth});
    return s.b.reduce(Combine::Sum, s.b.gather(rows, {op::kIndexed, op::kIndexed}, indices, {kRows}), {0});
  });
  CHECK(outcome.joint == 1);
  CHECK(outcome.largest <= kDepth * kWidth);
}

TEST_CASE("gradients that depend on every row are not made in forward", "[chunk]") {
  const Outcome outcome = check_step([](Step& s) {
    const ValueId each = s.b.reduce(Combine::Sum, s.b.map(Fn::Sin, {s.z}), {2});
    return s.total(s.b.map(Fn::Mul, {each, s.b.reduce(Combine::Sum, each, {1})}));
  });
  CHECK(outcome.regions == 1);
  CHECK(outcome.joint == 0);
}

TEST_CASE("a value that is normalised over all its elements is not chunked", "[chunk]") {
  const Outcome outcome = check_step([](Step& s) {
    return s.total(s.b.map(Fn::Exp, {s.b.map(Fn::Sub, {s.z, s.b.reduce(Combine::Max, s.z, {0, 1, 2})})}));
  });
  CHECK(outcome.regions == 0);
}

TEST_CASE("attention written by hand is chunked by heads", "[chunk]") {
  Step s;
  const ValueId scores = s.b.matmul(s.parameter({2, 3, 12, 2}), s.b.transpose(s.parameter({2, 3, 12, 2})));
  const ValueId weights = s.b.map(Fn::Exp, {scores});
  const ValueId shares = s.b.map(Fn::Div, {weights, s.b.reduce(Combine::Sum, weights, {3})});
  const Graph graph = s.joint(s.b.matmul(shares, s.parameter({2, 3, 12, 2})));
  const Outcome outcome = check_every_form(graph, s.inputs);
  CHECK(outcome.regions == 1);
  CHECK(outcome.largest == 2 * 3 * 12 * 2);
}

TEST_CASE("a backward pass that is not linear in its tangent stays in backward", "[chunk]") {
  Step s;
  const ValueId tangent = s.input(s.dice.tensor({DType::F32, {}}, 1, 2), Role::Tangent);
  s.output(s.total(s.b.map(Fn::Sin, {s.z})));
  const ValueId scaled = s.b.map(Fn::Mul, {s.z, tangent});
  const Fn fn = GENERATE(Fn::Min, Fn::Add);
  const ValueId gradient = s.b.reshape(s.b.map(fn, {scaled, s.b.real(0.25)}), {kRows, kWidth});
  s.graph.gradients.push_back({"x0", s.b.matmul(gradient, s.b.transpose(s.graph.differentiate[1]))});
  s.graph.differentiate.clear();
  const Outcome outcome = check_every_form(s.graph, s.inputs);
  CHECK(outcome.regions == 1);
  CHECK(outcome.joint == 0);
}

}  // namespace
}  // namespace cutline::testing
