#include "runtime/executor.h"

#include <atomic>
#include <cstring>
#include <thread>

#include "runtime/cuda/cuda_host.h"
#include "runtime/cuda/driver.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/standalone/cpu_host.h"
#include "runtime/standalone/run_step.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

// Counts its buffers, and can be made to run out.
class CountingHost : public CpuHost {
 public:
  Memory allocate(int64_t bytes) override {
    if (allowance-- == 0) throw SystemError("no room");
    const Memory memory = CpuHost::allocate(bytes);
    ++live;
    return {memory.get(), [this, memory](std::byte*) { --live; }};
  }

  std::atomic<int> live = 0, allowance = 1 << 30;
};

Memory pair_of(float first, float second) {
  Memory memory = CpuHost().allocate(8);
  std::memcpy(memory.get(), std::array{first, second}.data(), 8);
  return memory;
}

std::vector<double> pair_in(const Memory& memory) { return values_of(Tensor({DType::F32, {2}}, memory)); }

NamedTensors fault_input(uint64_t check, int64_t index) {
  const Tensor fault({DType::I64, {}});
  const uint64_t bits = (check + 1) << kFaultValueBits | (index & ((uint64_t{1} << kFaultValueBits) - 1));
  std::memcpy(fault.data(), &bits, sizeof bits);
  return {{"fault", fault}};
}

}  // namespace

TEST_CASE("two forward passes can wait for their backward") {
  const Program program = cube_program(Target::Cpu, 1, 2);
  const Executor executor(program);
  CountingHost host;
  PassResult first = executor.forward(host, std::array{pair_of(1, 2), Memory()}, 0);
  PassResult second = executor.forward(host, std::array{pair_of(3, 4), Memory()}, 0);
  CHECK(host.live == 4);
  CHECK(first.peak_bytes == 16);

  const std::array tangents{Memory(), pair_of(10, 100)};
  const PassResult of_first = executor.backward(host, tangents, std::move(first.saved), 0);
  const PassResult of_second = executor.backward(host, tangents, std::move(second.saved), 0);
  CHECK(pair_in(second.results[0]) == std::vector<double>{27, 64});
  CHECK(pair_in(of_first.results[0]) == std::vector<double>{10, 400});
  CHECK(pair_in(of_second.results[0]) == std::vector<double>{90, 1600});
  CHECK(of_first.peak_bytes == 24);
  CHECK(host.live == 4);
}

TEST_CASE("a failed pass leaks nothing") {
  const Program program = cube_program(Target::Cpu, 1, 2);
  const Executor executor(program);
  const std::array inputs{pair_of(1, 2), pair_of(1, 1)};
  CountingHost host;
  host.allowance = GENERATE(0, 1, 2);
  CHECK_THROWS_AS(executor.backward(host, inputs, executor.forward(host, inputs, 0).saved, 0), SystemError);
  CHECK(host.live == 0);
}

TEST_CASE("threads share an executor") {
  const Program program = cube_program(Target::Cpu, 1, 2);
  const Executor executor(program);
  CountingHost host;
  std::atomic<int> right = 0;
  const auto work = [&](float x) {
    const std::array inputs{pair_of(x, 1), pair_of(2, 2)};
    for (int i = 0; i < 100; ++i) {
      const PassResult result = executor.backward(host, inputs, executor.forward(host, inputs, 0).saved, 0);
      right += pair_in(result.results[0])[0] == 2 * x * x;
    }
  };
  for (std::thread& thread : std::array{std::thread(work, 2), std::thread(work, 3), std::thread(work, 4)})
    thread.join();
  CHECK(right == 300);
  CHECK(host.live == 0);
}

TEST_CASE("missing and unaligned buffers are refused") {
  const Program program = cube_program(Target::Cpu, 1, 2);
  const Executor executor(program);
  CpuHost host;
  const Memory block = host.allocate(64);
  CHECK_THROWS_WITH(executor.forward(host, {}, 0), mentions("has 2 inputs, but 0"));
  CHECK_THROWS_WITH(executor.forward(host, std::array{Memory(), block}, 0), mentions("'x' has no memory"));
  CHECK_THROWS_WITH(executor.forward(host, std::array{Memory(block, block.get() + 4), block}, 0),
                    mentions("16-byte"));
  CHECK_THROWS_WITH(executor.backward(host, std::array{block, block}, {}, 0), mentions("needs 1 saved"));
}

TEST_CASE("an external call's results become buffers") {
  struct Negating : CpuHost {
    std::vector<Memory> external(const action::External&, std::span<const Memory> operands) override {
      const std::vector<double> x = pair_in(operands[0]);
      return {nullptr, pair_of(-x[0], -x[1])};
    }
  };
  Program program;
  const TensorRef x = add_input(program, "x", {DType::F32, {2}});
  const TensorRef y = add_tensor(program, x.type);
  program.forward = {{action::External{"minus", "custom.negate", {x}, {TensorRef{}, y}}}};
  program.outputs = {{"y", y}};
  const Executor executor(program);

  Negating host;
  const PassResult result = executor.forward(host, std::array{pair_of(1, 2)}, 0);
  CHECK(pair_in(result.results[0]) == std::vector<double>{-1, -2});
  CHECK(result.peak_bytes == 8);
  CpuHost plain;
  CHECK_THROWS_WITH(executor.forward(plain, std::array{pair_of(1, 2)}, 0),
                    mentions("'minus' calls 'custom.negate'"));
}

TEST_CASE("kernels get the seed and their scalars") {
  const Program program = echo_program(GENERATE(Target::Cpu, Target::Cuda));
  constexpr int64_t kSeed = 0x123456789abcdef0;
  const StepResult result = run_step(program, {{"fault", Tensor({DType::I64, {}})}}, kSeed);
  CHECK(result.tensors.at("echo").integer(0) == kSeed + 5);
  CHECK(result.tensors.at("grad.fault").integer(0) == kSeed + 7);
}

TEST_CASE("a GPU step runs on the host's stream") {
  const Gpu gpu;
  CUstream stream = nullptr;
  {
    const ContextScope scope(gpu);
    REQUIRE(driver().library.function<decltype(cuStreamCreate)>("cuStreamCreate")(
                &stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  }
  const Program program = cube_program(Target::Cuda, 1, 2);
  const Executor executor(program);
  CudaHost host(0, stream);
  const std::array inputs{host.upload({pair_of(3, 4).get(), 8}), host.upload({pair_of(10, 100).get(), 8})};
  const PassResult result = executor.backward(host, inputs, executor.forward(host, inputs, 0).saved, 0);
  const Memory gradient = pair_of(0, 0);
  host.download(result.results[0].get(), {gradient.get(), 8});
  CHECK(pair_in(gradient) == std::vector<double>{90, 1600});
}

TEST_CASE("a bad index is named") {
  const Program program = echo_program(GENERATE(Target::Cpu, Target::Cuda));
  const auto message = [&](uint64_t check, int64_t index) {
    return message_of<UserError>([&] { run_step(program, fault_input(check, index)); });
  };
  CHECK(message(1, 7) == "index 7 is out of range for size 5 in node 'gather'");
  CHECK(message(0, -3) == "index -3 is out of range for size 100 in node 'embedding'");
  CHECK_THAT(message(0, (int64_t{1} << 43) - 1), mentions("index 8796093022207 or more"));
}

TEST_CASE("libraries loaded together, or in turn, do not get each other's kernels") {
  const Program first = echo_program(Target::Cpu);
  Program second = first;
  second.cpu_library = read_file(SAMPLE_KERNELS_1);
  const Executor still_loaded(first);
  const NamedTensors inputs{{"fault", Tensor({DType::I64, {}})}};
  CHECK(run_step(second, inputs).tensors.at("echo").integer(0) == 6);
  CHECK(run_step(first, inputs).tensors.at("echo").integer(0) == 5);
}

TEST_CASE("kernels that the processor cannot run are refused") {
  Program cpu = echo_program(Target::Cpu);
  cpu.cpu_features = {"avx1024"};
  CHECK_THAT(message_of<UserError>([&] { Executor{cpu}; }), mentions("lacks avx1024"));
  Program cuda = echo_program(Target::Cuda);
  cuda.arch = "sm_990";
  CHECK_THAT(message_of<UserError>([&] { Executor{cuda}; }), mentions("compiled for sm_990"));
}

TEST_CASE("broken code is an error") {
  Program cpu = echo_program(Target::Cpu);
  cpu.kernels[0].name = "absent";
  CHECK_THROWS_WITH(Executor(cpu), mentions("has no function absent"));
  cpu.cpu_library = "not a library";
  CHECK_THROWS_WITH(Executor(cpu), mentions("cannot load the CPU kernels"));
  Program cuda = echo_program(Target::Cuda);
  cuda.kernels[0].ptx = "not PTX";
  CHECK_THROWS_WITH(Executor(cuda), mentions("failed to load kernel echo"));
}

TEST_CASE("an arch runs on the devices that NVIDIA promises") {
  CHECK(runs_arch(90, "sm_80"));
  CHECK(runs_arch(90, "sm_90a"));
  CHECK(runs_arch(103, "sm_100f"));
  CHECK_FALSE(runs_arch(89, "sm_90"));
  CHECK_FALSE(runs_arch(100, "sm_90a"));
  CHECK_FALSE(runs_arch(120, "sm_100f"));
  CHECK_FALSE(runs_arch(90, "sm_"));
}

}  // namespace cutline::testing
