// Each fault is planted in PTX that the real assembler accepts. Its nearest correct kernel must pass.
#include "gpu.h"

namespace gpusim::testing {
namespace {

struct Planted {
  std::string body;
  Shape shape;
  // Empty if the kernel is correct.
  std::string message;
  CUresult status = CUDA_ERROR_LAUNCH_FAILED;
};

// %a has 256 written bytes and %b has 256 unwritten ones.
void check_all(const std::vector<Planted>& kernels) {
  for (const Planted& kernel : kernels) {
    INFO(kernel.body);
    Gpu gpu;
    const CUresult status =
        gpu.run(kernel.body, gpu.upload(std::vector<uint32_t>(64)), gpu.allocate(256), kernel.shape);
    CHECK(status == (kernel.message.empty() ? CUDA_SUCCESS : kernel.status));
    CHECK_THAT(gpusim_last_fault(), mentions(kernel.message));
  }
}

TEST_CASE("a fault names its place, and every later call fails until the context is destroyed") {
  {
    Gpu gpu;
    const CUdeviceptr a = gpu.allocate(252);
    const std::string body = "mad.wide.u32 %at, %c, 128, %at;\nst.global.b32 [%at], %t;";
    CHECK(gpu.run(body, a, 0, {32, 2}) == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(std::string(gpusim_last_fault()) ==
          "cuLaunchKernel: kernel test, PTX line 11, block (1, 0, 0), thread (31, 0, 0): "
          "out-of-bounds write of 4 bytes at offset 252 of an allocation of 252 bytes");
    CHECK(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(cuMemFree(a) == CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  const Gpu fresh;
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
}

TEST_CASE("accesses out of bounds are caught") {
  constexpr CUresult kStatus = CUDA_ERROR_ILLEGAL_ADDRESS;
  check_all({
      {"ld.global.b32 %r0, [%at+128];"},
      {"prefetch.global.L2 [%at+4096];"},
      {"ld.global.b32 %r0, [%at+132];", {}, "out-of-bounds read of 4 bytes at offset 256", kStatus},
      {"ld.b32 %r0, [%at+-4];", {}, "offset -4", kStatus},
      {"mov.b64 %rd0, 0; st.global.b32 [%rd0], %t;", {}, "not device memory", kStatus},
      {"red.global.max.u64 [%a+256], 1;", {}, "out-of-bounds atomic update", kStatus},
      {"st.shared.b32 [%st+132], %t;", {}, "offset 256 of shared variable tile", kStatus},
      {".local .b32 one; mov.b64 %rd0, one; st.local.b32 [%rd0+4], %t;", {}, "local memory", kStatus},
  });
}

TEST_CASE("misaligned accesses are caught") {
  constexpr CUresult kStatus = CUDA_ERROR_MISALIGNED_ADDRESS;
  check_all({
      {"ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a+16];"},
      {"ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a+8];", {}, "misaligned read of 16 bytes", kStatus},
      {"st.shared.b32 [%st+2], %t;", {}, "misaligned write of 4 bytes", kStatus},
      {".shared .align 4 .b8 weak[16]; st.shared.b64 [weak], %a;", {1}, "misaligned write", kStatus},
  });
}

TEST_CASE("use after free is caught, even once the memory is allocated again") {
  Gpu gpu;
  const CUdeviceptr stale = gpu.allocate(256);
  REQUIRE(cuMemFree(stale) == CUDA_SUCCESS);
  CHECK(cuMemFree(stale) == CUDA_ERROR_INVALID_VALUE);
  CHECK(gpu.run("st.global.b32 [%at], %t;", stale, gpu.allocate(256)) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_THAT(gpusim_last_fault(), mentions("use after free"));
}

TEST_CASE("a cluster's blocks share memory only between its barriers") {
  const std::string meet = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;";
  const std::string write = "st.shared.b32 [%st], %c;";
  const std::string map = "xor.b32 %r1, %c, 1; mapa.shared::cluster.u32 %r2, %st, %r1;";
  const std::string read = map + "ld.shared::cluster.b32 %r0, [%r2];";
  const std::string report = "mad.wide.u32 %bt, %c, 128, %bt; st.global.b32 [%bt], %r0;";
  const auto fault_of = [](const std::string& body, unsigned blocks = 2) {
    Gpu gpu;
    const std::string ptx = kernel_ptx(body, ".explicitcluster .reqnctapercluster 2, 1, 1");
    require_assembles(ptx);
    const CUdeviceptr b = gpu.allocate(256);
    if (gpu.launch(gpu.load(ptx), "test", {0, b}, {32, blocks}) != CUDA_SUCCESS)
      return std::string(gpusim_last_fault());
    const std::vector<uint32_t> seen = gpu.download<uint32_t>(b, 64);
    return "read " + std::to_string(seen.front()) + " and " + std::to_string(seen.back());
  };
  CHECK(fault_of(write + meet + read + meet + report) == "read 1 and 0");
  CHECK_THAT(fault_of(write + meet + read + report), mentions("may have exited"));
  CHECK_THAT(fault_of(map + "st.shared::cluster.b32 [%r2], %c;" + meet), mentions("may not have started"));
  CHECK_THAT(fault_of(write + meet + read + "bar.sync 0;" + write + meet), mentions("of another block"));
  CHECK_THAT(fault_of("setp.eq.u32 %p0, %c, 0; @%p0 ret;" + meet), mentions("divergent cluster barrier"));
  CHECK_THAT(
      fault_of(meet + "mapa.shared::cluster.u32 %r2, %st, 2; st.shared::cluster.b32 [%r2], %c;" + meet),
      mentions("has no block 2"));
  CHECK_THAT(fault_of(meet, 3), mentions("not a whole number of clusters"));
}

TEST_CASE("reads of unwritten memory are caught") {
  check_all({
      {"st.global.b32 [%bt], %t; ld.global.b32 %r0, [%bt];"},
      {"st.global.b16 [%bt], %t; ld.global.b32 %r0, [%bt];", {}, "unwritten memory at offset 2 "},
      {"atom.global.add.u32 %r0, [%b], 1;", {}, "unwritten memory"},
      {"ld.shared.b32 %r0, [%st];", {}, "unwritten memory at offset 0 of shared variable tile"},
      {"setp.eq.u32 %p0, %c, 0; @%p0 st.shared.b32 [%st], %t; ld.shared.b32 %r0, [%st];",
       {32, 2},
       "block (1, 0, 0), thread (0, 0, 0): read of unwritten"},
  });
}

TEST_CASE("divergent shuffles and barriers are caught") {
  const std::string low_half = "setp.lt.u32 %p0, %t, 16;";
  check_all({
      {low_half + "@!%p0 bra END; shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff; END:"},
      {low_half + "@!%p0 bra END; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; END:", {}, "divergent shuffle"},
      {low_half + "@%p0 vote.sync.any.pred %p1, %p0, -1;", {}, "divergent shuffle, vote"},
      {low_half + "@%p0 shfl.sync.bfly.b32 %r0, %t, 16, 31, 0xffff;", {}, "reads lane 16"},
      {"shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;", {}, "not in its own member mask"},
      {"shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;", {16}, "reads lane 16"},
      {"bar.sync 0;", {40}},
      {low_half + "@!%p0 bra END; bar.sync 0; END:", {}, "divergent barrier"},
      {"setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0;", {64}, "warp 1 has exited"},
      {"setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0;\n@!%p0 bar.sync 0;", {64}, "warp 1 waits on line 11"},
      {"trap;", {}, "trap"},
  });
}

TEST_CASE("races in shared memory are caught") {
  const std::string write = "st.shared.b32 [%st], %t;";
  const std::string read_first = "ld.shared.b32 %r0, [tile];";
  const std::string last_overwrites = "setp.eq.u32 %p0, %t, 63; @%p0 st.shared.b32 [tile], %t;";
  check_all({
      {write + "bar.sync 0;" + read_first, {64}},
      {write + read_first, {64}, "no barrier orders this read after the write by thread 0"},
      {write + "bar.warp.sync -1;" + read_first, {32}},
      {write + "bar.warp.sync -1;" + read_first, {64}, "thread (32, 0, 0): race"},
      {write + "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;" + read_first, {32}, "race"},
      {write + "bar.sync 0;" + read_first + "bar.sync 0;" + last_overwrites, {64}},
      {write + "bar.sync 0;" + read_first + last_overwrites, {64}, "after the read by several threads"},
      {write + "bar.sync 0;" + read_first + "bar.warp.sync -1;" + last_overwrites, {64}, "race"},
      {write + "bar.sync 0;" + read_first + "bar.warp.sync -1;" + write, {32}},
  });
}

TEST_CASE("races in global memory are caught") {
  const std::string first_block = "setp.eq.u32 %p0, %c, 0;";
  check_all({
      {"ld.global.b32 %r0, [%at]; st.global.b32 [%at], %t;", {64}},
      {"st.global.b32 [%a], %t;", {}, "this write after the write by thread 0"},
      {"st.global.b32 [%at], %t; bar.sync 0;", {32, 2}, "of another block"},
      {first_block + "ld.global.b32 %r0, [%at]; bar.sync 0; @!%p0 st.global.b32 [%at], %t;",
       {32, 2},
       "after the read by thread 0 of another block"},
      {"cvt.u64.u32 %rd0, %t; add.u64 %rd0, %rd0, %a; st.global.b8 [%rd0], %t;"},
      {first_block + "@%p0 st.global.v2.b64 [%a], {%a, %b}; @!%p0 ld.global.b8 %r0, [%a+15];",
       {1, 2},
       "race at offset 15"},
      {first_block + "@%p0 st.global.b8 [%a+15], %t; @!%p0 ld.global.v2.b64 {%rd0, %rd1}, [%a];",
       {1, 2},
       "race"},
      {"red.global.max.u64 [%a], %at;", {64, 3}},
      {"red.global.max.u64 [%a], %at; ld.global.b64 %rd0, [%a];", {}, "after the atomic update"},
  });
}

TEST_CASE("ld.global.nc of memory that the kernel writes is caught") {
  const std::string message = "ld.global.nc of memory that the same kernel writes";
  check_all({
      {"ld.global.nc.b32 %r0, [%at]; st.global.b32 [%at+128], %r0;"},
      {"ld.global.nc.b32 %r0, [%at]; st.global.b32 [%at], %r0;", {}, message},
      {"st.global.b32 [%at], %t; bar.sync 0; ld.global.nc.b32 %r0, [%at];", {}, message},
      {"ld.global.nc.b32 %r0, [%at]; bar.sync 0; ld.global.b32 %r0, [%at]; st.global.b32 [%at], %r0;",
       {},
       message},
  });
}

TEST_CASE("one launch does not race with the next") {
  Gpu gpu;
  const CUdeviceptr a = gpu.allocate(128);
  CHECK(gpu.run("st.global.b32 [%at], %t;", a, 0) == CUDA_SUCCESS);
  CHECK(gpu.run("ld.global.nc.b32 %r0, [%a+64];", a, 0) == CUDA_SUCCESS);
}

TEST_CASE("valid PTX that is not simulated is refused when it is loaded") {
  const auto [body, message] = GENERATE(table<std::string, std::string>({
      {"membar.gl;", "kernel test, PTX line 10: membar.gl: unknown instruction"},
      {"prmt.b32.f4e %r0, %t, %t, %t;", "unknown modifier .f4e"},
      {"ld.acquire.gpu.global.b32 %r0, [%a];", "unknown modifier .acquire"},
      {"mov.u32 %r0, %clock;", "unknown name '%clock'"},
      {"bar.sync 1, 32;", "for the whole block"},
      {"cvt.rna.tf32.f32 %r0, %t;", "type"},
  }));
  const Gpu gpu;
  require_assembles(kernel_ptx(body));
  CUmodule module = nullptr;
  CHECK(cuModuleLoadData(&module, kernel_ptx(body).c_str()) == CUDA_ERROR_INVALID_PTX);
  CHECK_THAT(gpusim_last_fault(), mentions(message));
}

TEST_CASE("malformed PTX is refused") {
  const auto [body, message] = GENERATE(table<std::string, std::string>({
      {"add.s32 %r0, %t;", "takes 3 operands"},
      {"add.s32 %r0, %t, %a;", "'%a' is not a 32-bit register"},
      {"mov.b32 %r9, 0;", "unknown name '%r9'"},
      {"bra NOWHERE;", "unknown label"},
      {"fma.f32 %r0, %t, %t, %t;", "rounding"},
      {"add.rn.f32x2 %a, %a, %a;", "sm_100"},
      {".shared .b8 huge[49153];", "static shared memory"},
      {"{", "ends too early"},
  }));
  const Gpu gpu;
  CUmodule module = nullptr;
  CHECK(cuModuleLoadData(&module, kernel_ptx(body).c_str()) == CUDA_ERROR_INVALID_PTX);
  CHECK_THAT(gpusim_last_fault(), mentions(message));
}

}  // namespace
}  // namespace gpusim::testing
