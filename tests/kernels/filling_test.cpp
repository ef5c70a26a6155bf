// Launches of over a million elements, at random shapes whose sizes may vary. They are compiled, not run.
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <regex>

#include "passes/legalize/legalize.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr int64_t kH100 = 132, kMillion = 1000000;

// The name has the fixed factors, and the first scalars are those that vary.
int64_t elements_of(const KernelCode& kernel, const action::Launch& launch) {
  static const std::regex in_name(R"(_(\d+)(n?)x(\d+)(n?)_)");
  std::smatch sizes;
  REQUIRE(std::regex_search(kernel.name, sizes, in_name));
  int64_t elements = std::stoll(sizes[1]) * std::stoll(sizes[3]);
  for (int64_t i = 0; i < sizes.length(2) + sizes.length(4); ++i) elements *= launch.scalars.at(i);
  return elements;
}

struct Step : TestGraph {
  Step(Size rows, Size columns, DType dtype, const Dice& dice)
      : dice(dice), dtype(dtype), rows(rows), columns(columns) {
    graph.origins.push_back({.varies = rows.varies() || columns.varies() ? Varies::Shapes : Varies::Nothing});
    b.set_origin(0);
    x = tensor_of({rows, columns}, dtype);
  }

  ValueId tensor_of(const Sizes& sizes, DType type) {
    const ValueId value =
        b.input("x" + std::to_string(graph.inputs.size()), {type, {sizes[0].value(), sizes[1].value()}});
    graph.values[value].sizes = std::make_shared<const Sizes>(sizes);
    return value;
  }

  void scatter(int dim, const Sizes& indices) {
    Sizes base{rows, columns};
    base[dim] = dice.pick<int64_t>({1, 7, 1000, 50000});
    std::vector<int> from{0, 1};
    from[dim] = op::kIndexed;
    const ValueId index = b.check_index(tensor_of(indices, DType::I64), base[dim].value(), false);
    output(b.scatter(Combine::Sum, tensor_of(base, dtype), x, from, std::array{index}));
  }

  Dice dice;
  DType dtype;
  Size rows, columns;
  ValueId x;
};

// Most are just over a million elements, where blocks are fewest.
Step random_step(uint64_t seed) {
  Dice dice(seed);
  const double elements = kMillion * dice.uniform(1, dice.one_in(3) ? 8 : 1.2);
  const auto unit = dice.pick<int64_t>({1, 8, 8});
  const int64_t columns = round_up(static_cast<int64_t>(std::pow(elements, dice.uniform(0, 1))), unit);
  const Size rows = Size::opaque(ceil_div(static_cast<int64_t>(elements) + 1, columns), dice.one_in(2));
  return {rows, dice.one_in(3) ? Size(unit, columns / unit) : Size(columns),
          dice.one_in(3) ? DType::F32 : DType::BF16, dice};
}

const std::map<std::string, std::function<void(Step&)>>& works() {
  static const std::map<std::string, std::function<void(Step&)>> all{
      {"map", [](Step& s) { s.output(s.b.map(Fn::Add, {s.x, s.tensor_of({s.rows, 1}, s.dtype)})); }},
      {"transpose", [](Step& s) { s.output(s.b.copy(s.b.transpose(s.x))); }},
      {"row sums", [](Step& s) { s.output(s.b.reduce(Combine::Sum, s.x, {1})); }},
      {"column sums", [](Step& s) { s.output(s.b.reduce(Combine::Sum, s.x, {0})); }},
      {"both sums",
       [](Step& s) {
         const ValueId centred = s.b.map(Fn::Sub, {s.x, s.b.reduce(Combine::Sum, s.x, {1})}, s.dtype);
         s.output(centred);
         s.output(s.b.reduce(Combine::Sum, centred, {0}));
       }},
      {"softmax", [](Step& s) { s.output(s.b.max_sum_exp(s.b.convert(s.x, DType::F32), {1}).second); }},
      {"row scan", [](Step& s) { s.output(s.b.scan(Combine::Sum, s.x, 1)); }},
      {"column scan", [](Step& s) { s.output(s.b.scan(Combine::Sum, s.x, 0)); }},
      {"scatter of rows", [](Step& s) { s.scatter(0, {s.rows, 1}); }},
      {"scatter of columns", [](Step& s) { s.scatter(1, {1, s.columns}); }},
      {"scatter down columns", [](Step& s) { s.scatter(0, {s.rows, s.columns}); }},
      {"scatter along rows", [](Step& s) { s.scatter(1, {s.rows, s.columns}); }}};
  return all;
}

// A step that is compiled for the usual device may run on an H100.
Hardware card_with(int64_t processors) {
  Device device = usual_device(Target::Cuda);
  if (processors != kH100) device.processors = static_cast<double>(processors);
  return {Target::Cuda, device};
}

void check_blocks(Step& step, const std::string& work, int64_t processors) {
  works().at(work)(step);
  const Hardware hardware = card_with(processors);
  const Graph legal = legalize(step.graph, hardware);
  const Program program = compile(legal, saving_everything(legal),
                                  {.hardware = hardware, .arch = step.dice.pick({"sm_80", "sm_90"})});
  CAPTURE(work, step.b.shape(step.x));
  int large = 0;
  for (const Action& action : program.forward) {
    const auto* launch = std::get_if<action::Launch>(&action.what);
    if (!launch || elements_of(program.kernels[launch->kernel], *launch) <= kMillion) continue;
    const KernelCode& kernel = program.kernels[launch->kernel];
    ++large;
    CAPTURE(kernel.name);
    CHECK(kernel.grid[0] >= processors);
  }
  CHECK(large > 0);
}

TEST_CASE("a launch over a million elements has a block for each processor, at any shape") {
  const std::string work = GENERATE(from_range(works())).first;
  for (const uint64_t seed : seeds(8)) {
    CAPTURE(seed);
    Step step = random_step(seed);
    check_blocks(step, work, step.dice.pick<int64_t>({kH100, kH100, 148, 170, 188}));
  }
}

TEST_CASE("sums and scans fill the card where their rows are few or short") {
  const std::string work =
      GENERATE("row sums", "column sums", "both sums", "softmax", "row scan", "column scan");
  const auto [rows, columns] = GENERATE(table<int64_t, int64_t>({{1, 1 << 20},
                                                                 {8, 1 << 17},
                                                                 {32, 31256},
                                                                 {64, 15632},
                                                                 {100, 12000},
                                                                 {227, 4896},
                                                                 {300, 4096},
                                                                 {1024, 1024},
                                                                 {3968, 256},
                                                                 {7936, 128},
                                                                 {1 << 16, 16}}));
  const bool varies = GENERATE(false, true);
  Step step(Size::opaque(rows, varies), columns, DType::BF16, Dice(0));
  check_blocks(step, work, kH100);
}

}  // namespace
}  // namespace cutline::testing
