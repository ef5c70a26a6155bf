#include "passes/cost/cost_model.h"

#include "tests/support/catch.h"

namespace cutline {
namespace {

TEST_CASE("a GPU's kernel pays for arithmetic that memory would hide, and for a long chain") {
  const CostModel model(usual_device(Target::Cuda));
  const double copy = model.seconds_in_kernel({.bytes = 1e9});
  CHECK(copy == Approx(model.moving(1e9)));

  const double tie = copy / model.computing(1);
  CHECK(model.seconds_in_kernel({.bytes = 1e9, .scalar_ops = tie / 2}) ==
        Approx(1.0153 * copy).epsilon(1e-4));
  CHECK(model.seconds_in_kernel({.bytes = 1e9, .scalar_ops = tie}) == Approx(1.1892 * copy).epsilon(1e-4));
  CHECK(model.seconds_in_kernel({.bytes = 1e9, .serial_steps = 16}) == copy);
  CHECK(model.seconds_in_kernel({.bytes = 1e9, .serial_steps = 1e5}) ==
        Approx(model.moving(1e5 * 132 * 2048 * 4)));
}

}  // namespace
}  // namespace cutline
