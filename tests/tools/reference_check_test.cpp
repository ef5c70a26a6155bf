#include "tools/cli/reference_check.h"

#include <cmath>

#include "compiler/format/graph_json.h"
#include "runtime/safetensors.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

// PyTorch's float64 answers stand in for a compiled step's results.
struct GoldenStep {
  explicit GoldenStep(const std::string& name) : stem(CUTLINE_SOURCE_DIR "/tests/data/golden/" + name) {}

  Difference worst() const { return check.compare(inputs, 0, results).front(); }

  std::string stem;
  ReferenceCheck check{read_trace(stem + ".json")};
  NamedTensors inputs = read_safetensors(stem + ".inputs.safetensors");
  NamedTensors results = read_safetensors(stem + ".expected.safetensors");
};

}  // namespace

TEST_CASE("right answers pass the check, gradients that are only rounding noise included") {
  const Difference worst = GoldenStep(GENERATE("linear_ce_f32", "bert")).worst();
  CAPTURE(worst.name, worst.error);
  CHECK(worst.passes());
}

TEST_CASE("wrong answers fail the check") {
  GoldenStep step("linear_ce_f32");
  Tensor gradient = step.results.at("grad.primals_1");
  SECTION("one element") { gradient.set_real(5, gradient.real(5) + 1e-3); }
  SECTION("one NaN") { gradient.set_real(5, NAN); }
  SECTION("one infinity") { gradient.set_real(5, INFINITY); }
  SECTION("a missing result") { step.results.erase("grad.primals_1"); }
  SECTION("every element, slightly") {
    for (int64_t i = 0; i < gradient.type().elements(); ++i) gradient.set_real(i, gradient.real(i) * 1.001);
  }
  const Difference worst = step.worst();
  CHECK(worst.name == "grad.primals_1");
  CHECK_FALSE(worst.passes());
}

}  // namespace cutline::testing
