#include "runtime/standalone/run_step.h"

#include <cstring>
#include <numeric>

#include "runtime/error.h"
#include "runtime/standalone/cpu_host.h"
#include "runtime/standalone/system_memory.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

using Values = std::vector<double>;

Tensor two_by_three(const Values& values = {1, 2, 3, 4, 5, 6}) {
  return tensor_of({DType::F32, {2, 3}}, values);
}

}  // namespace

TEST_CASE("a step gives outputs, gradients and its peak") {
  const Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 2, 3);
  const StepResult result =
      run_step(program, {{"x", two_by_three()}, {"dy", two_by_three({1, 1, 1, 2, 2, 2})}});
  CHECK(values_of(result.tensors.at("y")) == Values{1, 8, 27, 64, 125, 216});
  CHECK(values_of(result.tensors.at("grad.x")) == Values{1, 4, 9, 32, 50, 72});
  CHECK(result.peak_bytes == program.peak_bytes);
  CHECK(values_of(run_step(program, {{"x", two_by_three()}}).tensors.at("grad.x")) ==
        Values{1, 4, 9, 16, 25, 36});
}

TEST_CASE("a large kernel's tasks are each done") {
  constexpr int64_t kColumns = 600'001;
  const TensorType type{DType::F32, {1, kColumns}};
  const StepResult result =
      run_step(cube_program(Target::Cpu, 1, kColumns), {{"x", tensor_of(type, Values(kColumns, 2))}});
  CHECK((values_of(result.tensors.at("y")) == Values(kColumns, 8)));
}

TEST_CASE("strides are honoured going in and coming out") {
  Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 2, 3);
  // The kernels walk memory in order, so only the reading of their buffers changes.
  program.inputs[0].tensor.strides = {1, 2};
  program.outputs[0].tensor.strides = {1, 2};
  const StepResult result = run_step(program, {{"x", two_by_three()}});
  CHECK(values_of(result.tensors.at("y")) == Values{1, 8, 27, 64, 125, 216});
  CHECK(values_of(result.tensors.at("grad.x")) == Values{1, 16, 4, 25, 9, 36});
}

TEST_CASE("elements that share memory must agree") {
  Program program = cube_program(Target::Cpu, 2, 3);
  program.inputs[0].tensor.strides = {0, 1};
  CHECK(run_step(program, {{"x", two_by_three({1, 2, 3, 1, 2, 3})}}).tensors.at("y").real(2) == 27);
  CHECK_THROWS_WITH(run_step(program, {{"x", two_by_three()}}), mentions("share memory"));
}

TEST_CASE("an updated input comes back, and the caller's tensor is untouched") {
  Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 2, 3);
  program.inputs[0].updated = true;
  Action square_in_place = program.forward[1];
  auto& launch = std::get<action::Launch>(std::get<action::Loop>(square_in_place.what).body[0].what);
  launch.arguments[2] = launch.arguments[0];
  program.forward.push_back(square_in_place);

  const Tensor x = two_by_three();
  CHECK(values_of(run_step(program, {{"x", x}}).tensors.at("x")) == Values{1, 4, 9, 16, 25, 36});
  CHECK(values_of(x) == Values{1, 2, 3, 4, 5, 6});
}

TEST_CASE("empty tensors run") {
  const TensorType type{DType::F32, {0, 3}};
  Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 0, 3);
  const StepResult result = run_step(program, {{"x", Tensor(type)}});
  CHECK(result.tensors.at("grad.x").type() == type);
  CHECK(result.peak_bytes == 0);
}

TEST_CASE("wrong inputs are named") {
  const Program program = cube_program(Target::Cpu, 2, 3);
  const auto message = [&](const NamedTensors& inputs) {
    return message_of<UserError>([&] { run_step(program, inputs); });
  };
  CHECK(message({}) == "input 'x', of type f32[2, 3], is missing");
  CHECK(message({{"x", Tensor({DType::BF16, {3, 2}})}}) == "input 'x' must be f32[2, 3], but is bf16[3, 2]");
  CHECK(message({{"x", two_by_three()}, {"dz", two_by_three()}}) == "the step has no input named 'dz'");
}

TEST_CASE("a step that cannot fit is refused before it starts") {
  Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 2, 3);
  program.peak_bytes = 1'000'000'000'000'000;
  CHECK_THAT(message_of<SystemError>([&] { check_step_fits(program); }), mentions("needs 1000000.00 GB"));
  CHECK_THROWS_AS(run_step(program, {{"x", two_by_three()}}), SystemError);
}

TEST_CASE("freed buffers leave the process") {
  constexpr int64_t kBytes = 24 << 20;
  CpuHost host;
  const int64_t before = peak_resident_bytes();
  // Each size is new, and a small block after each would pin it in malloc's heap.
  std::vector<Memory> pins;
  for (int64_t i = 0; i < 8; ++i) {
    const Memory buffer = host.allocate(kBytes + i * 4096);
    std::memset(buffer.get(), 1, kBytes);
    pins.push_back(host.allocate(64));
  }
  CHECK(peak_resident_bytes() - before < 2 * kBytes);
}

}  // namespace cutline::testing
