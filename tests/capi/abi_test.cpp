// What programs built against earlier releases rely on. Add to this file; change nothing in it.
#include <cstddef>
#include <type_traits>

#include "tests/support/catch.h"
#include "tools/capi/include/cutline/c_api.h"

namespace {

using Error = cutline_error*;
using Named = const cutline_named_tensor*;
using Text = const char*;

// Compiles only if the function has this type, and links only if the library exports it.
template <typename Signature>
bool exists(std::type_identity_t<Signature*> function) {
  Signature* volatile kept = function;
  return kept != nullptr;
}

static_assert(sizeof(cutline_tensor) == 48 && offsetof(cutline_named_tensor, tensor) == 8);
static_assert(offsetof(cutline_tensor, device_type) == 8 && offsetof(cutline_tensor, device_id) == 12);
static_assert(offsetof(cutline_tensor, rank) == 16 && offsetof(cutline_tensor, type_code) == 20);
static_assert(offsetof(cutline_tensor, type_bits) == 21 && offsetof(cutline_tensor, type_lanes) == 22);
static_assert(offsetof(cutline_tensor, shape) == 24 && offsetof(cutline_tensor, strides) == 32);
static_assert(CUTLINE_INTERNAL_ERROR == 1 && CUTLINE_USER_ERROR == 2 && CUTLINE_BUDGET_ERROR == 3 &&
              CUTLINE_SYSTEM_ERROR == 4);
static_assert(CUTLINE_SAVED == 0 && CUTLINE_RECOMPUTED == 1 && CUTLINE_FORWARD_ORDER == 2 &&
              CUTLINE_BACKWARD_ORDER == 3);
static_assert(CUTLINE_INPUTS == 0 && CUTLINE_TANGENTS == 1 && CUTLINE_OUTPUTS == 2 && CUTLINE_GRADIENTS == 3);
static_assert(CUTLINE_HOST == 1 && CUTLINE_CUDA == 2);
static_assert(CUTLINE_INT == 0 && CUTLINE_UINT == 1 && CUTLINE_FLOAT == 2 && CUTLINE_BFLOAT == 4 &&
              CUTLINE_BOOL == 6);

}  // namespace

TEST_CASE("the C functions keep their names and types") {
  CHECK(exists<Text()>(cutline_version));
  CHECK(exists<int32_t(const cutline_error*)>(cutline_error_kind));
  CHECK(exists<Text(const cutline_error*)>(cutline_error_message));
  CHECK(exists<void(Error)>(cutline_error_free));
  CHECK(exists<Error(Text, cutline_graph**)>(cutline_graph_load));
  CHECK(exists<Error(Text, size_t, cutline_graph**)>(cutline_graph_parse));
  CHECK(exists<Error(const cutline_graph*, Text)>(cutline_graph_save));
  CHECK(exists<void(cutline_graph*)>(cutline_graph_free));
  CHECK(exists<Error(const cutline_graph*, const Text*, size_t, cutline_plan**)>(cutline_partition));
  CHECK(exists<int64_t(const cutline_plan*)>(cutline_plan_saved_bytes));
  CHECK(exists<int64_t(const cutline_plan*)>(cutline_plan_peak_bytes));
  CHECK(exists<Text(const cutline_plan*)>(cutline_plan_json));
  CHECK(exists<const Text*(const cutline_plan*, int32_t, size_t*)>(cutline_plan_names));
  CHECK(exists<void(cutline_plan*)>(cutline_plan_free));
  CHECK(exists<Error(const cutline_plan*, Text, int32_t, cutline_step**)>(cutline_compile));
  CHECK(exists<Error(Text, int32_t, cutline_step**)>(cutline_step_load));
  CHECK(exists<Error(const cutline_step*, Text)>(cutline_step_save));
  CHECK(exists<Named(const cutline_step*, int32_t, size_t*)>(cutline_step_signature));
  CHECK(exists<Error(const cutline_step*, Named, size_t, uint64_t, cutline_results**)>(cutline_forward));
  CHECK(exists<Error(const cutline_step*, cutline_results*, Named, size_t, cutline_results**)>(
      cutline_backward));
  CHECK(exists<void(cutline_step*)>(cutline_step_free));
  CHECK(exists<Named(const cutline_results*, size_t*)>(cutline_results_tensors));
  CHECK(exists<void(cutline_results*)>(cutline_results_free));
}
