// Tensors whose positions do not fit in 32 bits.
#include <sys/mman.h>

#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr int64_t kColumns = 128256;

// Zeros that take no memory until they are written.
Tensor sparse_tensor(const TensorType& type) {
  const int64_t bytes = type.bytes();
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  return {type, {static_cast<std::byte*>(memory), [bytes](std::byte* data) { munmap(data, bytes); }}};
}

TEST_CASE("the CPU reduces more than 2^32 elements, and writes more than 2^31") {
  constexpr int64_t kRows = 33500, kSkipped = kRows / 2;
  static_assert(kRows * kColumns > int64_t{1} << 32 && (kRows - kSkipped) * kColumns > int64_t{1} << 31);
  Tensor x = sparse_tensor({DType::U8, {kRows, kColumns}});
  x.set_integer(17000 * kColumns + 5, 3);
  x.set_integer(kRows * kColumns - 1, 7);
  TestGraph t;
  const ValueId input = t.input(x);
  t.output(t.b.map(Fn::Add, {t.b.slice(input, 0, kSkipped, kRows - kSkipped), t.b.integer(1)}));
  t.output(t.b.reduce(Combine::Max, input, {1}));
  const NamedTensors results = run_on(Target::Cpu, t.graph, t.inputs);
  CHECK(results.at("y0").integer((17000 - kSkipped) * kColumns + 5) == 4);
  CHECK(results.at("y0").integer((kRows - kSkipped) * kColumns - 2) == 1);
  CHECK(results.at("y0").integer((kRows - kSkipped) * kColumns - 1) == 8);
  Numbers maxima(kRows);
  maxima[17000] = 3;
  maxima.back() = 7;
  CHECK(numbers_of(results.at("y1")) == maxima);
}

// The simulator would take minutes over every element, so these kernels visit the far ones only.
TEST_CASE("gathers, slices and counters reach beyond 2^31 elements on both targets") {
  constexpr int64_t kRows = 16800;
  static_assert((kRows - 1) * kColumns > int64_t{1} << 31);
  Tensor x = sparse_tensor({DType::U8, {kRows, kColumns}});
  x.set_integer((kRows - 1) * kColumns + 9, 5);
  x.set_integer(kRows * kColumns - 1, 7);
  TestGraph t;
  const ValueId input = t.input(x),
                index = t.b.check_index(t.input({DType::I64, {2, 1}}, {0, kRows - 1}), kRows, false);
  t.output(t.b.reduce(Combine::Sum, t.b.gather(input, {op::kIndexed, 1}, std::span(&index, 1), {2, kColumns}),
                      {1}, DType::I64));
  const auto last_column = [&](ValueId value) { return t.b.copy(t.b.slice(value, 1, kColumns - 1, 1)); };
  t.output(last_column(input));
  t.output(last_column(t.b.iota({kRows, kColumns})));
  for (const Target target : kTargets) {
    INFO("on " << place_of(target));
    const NamedTensors results = run_on(target, t.graph, t.inputs);
    CHECK(numbers_of(results.at("y0")) == Numbers{0, 12});
    CHECK(results.at("y1").integer(kRows - 1) == 7);
    CHECK(results.at("y2").integer(kRows - 1) == kRows * kColumns - 1);
  }
}

}  // namespace
}  // namespace cutline::testing
