#include "runtime/cuda/replay.h"

#include "runtime/arena.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/cuda/driver.h"
#include "runtime/error.h"
#include "runtime/kernels.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

const TensorType kPair{DType::F32, {2}}, kInteger{DType::I64, {}};

Memory upload(CudaHost& host, const Tensor& tensor) {
  return host.upload({tensor.data(), static_cast<size_t>(tensor.type().bytes())});
}

Tensor download(CudaHost& host, const Memory& memory, const TensorType& type) {
  Tensor tensor(type);
  host.download(memory.get(), {tensor.data(), static_cast<size_t>(type.bytes())});
  return tensor;
}

void overwrite(const Memory& memory, const Tensor& tensor) {
  const Gpu gpu;
  const ContextScope scope(gpu);
  REQUIRE(driver().cuMemcpyHtoDAsync(device_pointer(memory.get()), tensor.data(), tensor.type().bytes(),
                                     nullptr) == CUDA_SUCCESS);
  REQUIRE(driver().cuStreamSynchronize(nullptr) == CUDA_SUCCESS);
}

}  // namespace

TEST_CASE("each replay reads its inputs anew") {
  const Program program = cube_program(Target::Cuda, 1, 2);
  CudaHost host;
  const Memory x = upload(host, tensor_of(kPair, {0, 0}));
  Replay replay(program, {x, upload(host, tensor_of(kPair, {10, 100}))});
  for (const double first : {2.0, 3.0}) {
    overwrite(x, tensor_of(kPair, {first, 4}));
    replay.forward(0);
    replay.backward();
    replay.wait();
    CHECK(values_of(download(host, replay.outputs()[0], kPair)) ==
          std::vector<double>{first * first * first, 64});
    CHECK(values_of(download(host, replay.gradients()[0], kPair)) ==
          std::vector<double>{10 * first * first, 1600});
  }
}

TEST_CASE("both replayed passes get the latest seed") {
  const Program program = echo_program(Target::Cuda);
  CudaHost host;
  Replay replay(program, {upload(host, Tensor(kInteger))});
  for (const int64_t seed : {int64_t{0x123456789abcdef0}, int64_t{3}}) {
    replay.forward(seed);
    replay.backward();
    CHECK(download(host, replay.outputs()[0], kInteger).integer(0) == seed + 5);
    CHECK(download(host, replay.gradients()[0], kInteger).integer(0) == seed + 7);
  }
}

TEST_CASE("a bad index in any replayed step is reported by the next wait, once") {
  const Program program = echo_program(Target::Cuda);
  CudaHost host;
  Tensor bad(kInteger);
  bad.set_integer(0, int64_t{2} << kFaultValueBits | 7);
  const Memory fault = upload(host, bad);
  Replay replay(program, {fault});
  replay.forward(0);
  overwrite(fault, Tensor(kInteger));
  replay.forward(1);
  CHECK(message_of<UserError>([&] { replay.wait(); }) ==
        "index 7 is out of range for size 5 in node 'gather'");
  CHECK_NOTHROW(replay.wait());
}

TEST_CASE("a replay refuses a CPU step, missing inputs and a second backward") {
  const Program on_cpu = echo_program(Target::Cpu), program = echo_program(Target::Cuda);
  CHECK_THAT(message_of<UserError>([&] { Replay(on_cpu, {}); }), mentions("compiled for cuda"));
  CHECK_THROWS_WITH(Replay(program, {}), mentions("has 1 inputs, but 0"));
  CudaHost host;
  Replay replay(program, {upload(host, Tensor(kInteger))});
  replay.forward(0);
  replay.backward();
  CHECK_THAT(message_of<UserError>([&] { replay.backward(); }), mentions("replay forward first"));
}

TEST_CASE("an arena's tenants share room only if their lives do not meet") {
  const Tenant tenants[] = {{1000, 0, 2}, {512, 2, 3}, {1024, 3, 4}};
  const Arena arena = place_in_arena(tenants);
  CHECK(arena.offsets == std::vector<int64_t>{0, 1024, 0});
  CHECK(arena.bytes == 1536);
}

}  // namespace cutline::testing
