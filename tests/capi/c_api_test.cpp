#include "tools/capi/include/cutline/c_api.h"

#include <future>
#include <string>
#include <vector>

#include "tests/support/catch.h"

namespace {

constexpr std::string_view kGraph = R"({"format": "cutline-graph", "version": 1, "name": "square",
  "inputs": [{"name": "x", "dtype": "f32", "shape": [2]}],
  "nodes": [{"name": "xx", "op": "mul", "args": ["%x", "%x"]}, {"name": "y", "op": "sum", "args": ["%xx"]}],
  "outputs": ["y"], "differentiate": ["x"]})";

// "KIND MESSAGE", or nothing.
std::string outcome(cutline_error* error) {
  std::string text =
      error ? std::to_string(cutline_error_kind(error)) + " " + cutline_error_message(error) : "";
  cutline_error_free(error);
  return text;
}

std::string partition(const char* option, cutline_plan** plan) {
  cutline_graph* graph = nullptr;
  std::string failure = outcome(cutline_graph_parse(kGraph.data(), kGraph.size(), &graph));
  failure += outcome(cutline_partition(graph, &option, 1, plan));
  cutline_graph_free(graph);
  return failure;
}

// The loss and the gradient at (x, 1), or nothing if any call fails.
std::vector<float> run(const cutline_step* step, float x) {
  float values[] = {0, x, 1};
  cutline_named_tensor input = *cutline_step_signature(step, CUTLINE_INPUTS, nullptr);
  input.tensor.device_type = CUTLINE_HOST;
  input.tensor.data = values;
  input.tensor.byte_offset = sizeof(float);
  cutline_results *outputs = nullptr, *gradients = nullptr;
  if (!outcome(cutline_forward(step, &input, 1, 0, &outputs)).empty()) return {};
  if (!outcome(cutline_backward(step, outputs, nullptr, 0, &gradients)).empty()) return {};
  const auto* loss = static_cast<float*>(cutline_results_tensors(outputs, nullptr)->tensor.data);
  const auto* gradient = static_cast<float*>(cutline_results_tensors(gradients, nullptr)->tensor.data);
  std::vector numbers{*loss, gradient[0], gradient[1]};
  cutline_results_free(outputs);
  cutline_results_free(gradients);
  return numbers;
}

}  // namespace

TEST_CASE("errors are values that name the function and the cause") {
  using Catch::StartsWith;
  cutline_plan* plan = nullptr;
  cutline_graph* graph = nullptr;
  CHECK_THAT(partition("peak-memory=1", &plan), StartsWith("3 cutline_partition: no plan fits"));
  CHECK_THAT(partition("colour=red", &plan), StartsWith("2 cutline_partition: there is no option 'colour'"));
  CHECK_THAT(partition("min", &plan), StartsWith("2 cutline_partition: an option is NAME=VALUE"));
  CHECK_THAT(outcome(cutline_graph_parse("{", 1, &graph)), StartsWith("2 cutline_graph_parse: graph"));
  CHECK(outcome(cutline_graph_load(nullptr, &graph)) == "2 cutline_graph_load: 'path' is NULL");
  CHECK(outcome(cutline_partition(nullptr, nullptr, 0, &plan)) == "2 cutline_partition: 'graph' is NULL");
  CHECK(plan == nullptr);
  CHECK(graph == nullptr);
}

TEST_CASE("a plan outlives its graph") {
  cutline_plan* plan = nullptr;
  REQUIRE(partition("no-rewrite", &plan).empty());
  size_t count = 0;
  const char* const* names = cutline_plan_names(plan, CUTLINE_FORWARD_ORDER, &count);
  CHECK(std::vector<std::string>(names, names + count) == std::vector<std::string>{"xx", "y"});
  CHECK(cutline_plan_names(plan, 9, &count) == nullptr);
  CHECK(count == 0);
  cutline_plan_free(plan);
}

TEST_CASE("threads compile one plan and run one step at once") {
  cutline_plan* plan = nullptr;
  REQUIRE(partition(GENERATE("target=cpu", "target=cuda"), &plan).empty());
  cutline_step* shared = nullptr;
  REQUIRE(outcome(cutline_compile(plan, nullptr, 0, &shared)).empty());
  std::vector<std::future<bool>> threads;
  for (const float x : {2.0F, 3.0F, 4.0F}) {
    threads.push_back(std::async(std::launch::async, [=] {
      cutline_step* own = nullptr;
      const bool right = outcome(cutline_compile(plan, nullptr, 0, &own)).empty() &&
                         run(own, x) == std::vector{x * x + 1, 2 * x, 2.0F} && run(shared, x) == run(own, x);
      cutline_step_free(own);
      return right;
    }));
  }
  for (std::future<bool>& thread : threads) CHECK(thread.get());
  cutline_step_free(shared);
  cutline_plan_free(plan);
}
