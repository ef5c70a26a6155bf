// The op table's cases, with PyTorch's answers and gradients, through the whole pipeline.
#include "tests/support/op_cases.h"

#include <cstdlib>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/planned_steps.h"

namespace cutline::testing {
namespace {

// The interpreter's tests check every case, and the random graphs every primitive. So a sample will do here,
// unless CUTLINE_ALL_OP_CASES is set.
TEST_CASE("compiled ops give PyTorch's values and gradients", "[ops]") {
  const size_t stride = std::getenv("CUTLINE_ALL_OP_CASES") ? 1 : 5;
  for (size_t i = 0; i < op_cases().size(); i += stride) {
    const OpCase& one = op_cases()[i];
    for (const Target target : kTargets) {
      INFO(one.name << " on " << place_of(target));
      const Plan plan = plan_for(one.trace, target);
      CHECK_THAT(first_difference(run_schedule(plan.graph, plan.schedule, target, one.inputs), one.expected,
                                  one.tolerance),
                 Catch::Matchers::Equals(""));
    }
  }
}

}  // namespace
}  // namespace cutline::testing
