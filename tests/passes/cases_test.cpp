// cases/PASS/NAME.ir goes through that pass, for the usual GPU, and must give NAME.expected and the same
// results.
#include <filesystem>

#include "compiler/ir/text.h"
#include "passes/pipeline.h"
#include "runtime/files.h"
#include "tests/support/catch.h"
#include "tests/support/dice.h"
#include "tests/support/expectation.h"
#include "tests/support/random_graph.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

NamedTensors inputs_for(const Graph& graph) {
  Dice dice(1);
  NamedTensors inputs;
  for (const GraphInput& input : graph.inputs) {
    Tensor tensor = dice.tensor(graph.type(input.value), -3, 3);
    if (tensor.type().elements() > 1) tensor.set_real(0, -0.0);
    inputs.emplace(graph.values[input.value].name, std::move(tensor));
  }
  return inputs;
}

TEST_CASE("each pass gives the text that its cases expect") {
  int cases = 0;
  for (const auto& file :
       std::filesystem::recursive_directory_iterator(CUTLINE_SOURCE_DIR "/tests/passes/cases")) {
    std::filesystem::path path = file.path();
    if (path.extension() != ".ir") continue;
    INFO(path);
    ++cases;
    const std::string pass = path.parent_path().filename();
    GraphText text = parse_graph_text(read_file(path), path.string());
    const Graph before = text.graph;
    run_stages(text, {&pass, 1}, {});
    CHECK(to_text(text.graph) == read_file(path.replace_extension(".expected")));

    if (pass == "differentiate" || std::ranges::any_of(before.nodes, &Node::is_opaque)) continue;
    const NamedTensors inputs = inputs_for(before), results = interpret(text.graph, inputs);
    CHECK_THAT(pass == "simplify" ? difference(interpret(before, inputs), results)
                                  : Expectation(before, inputs).mismatch(results),
               Catch::Matchers::Equals(""));
  }
  CHECK(cases > 0);
}

TEST_CASE("a random graph that is printed and read back computes the same bits") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto [graph, inputs] = random_graph(seed);
    const std::string text = to_text(graph);
    INFO("seed " << seed << "\n" << text);
    const Graph read = parse_graph_text(text, "text").graph;
    CHECK(to_text(read) == text);
    CHECK_THAT(difference(interpret(graph, inputs), interpret(read, inputs)), Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace cutline::testing
