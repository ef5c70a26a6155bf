#include <bit>
#include <thread>

#include "gpu.h"

namespace gpusim::testing {
namespace {

TEST_CASE("a thread needs a current context of its own") {
  const Gpu gpu;
  CUdeviceptr address = 0;
  CUresult status = CUDA_SUCCESS;
  std::thread([&] { status = cuMemAlloc(&address, 4); }).join();
  CHECK(status == CUDA_ERROR_INVALID_CONTEXT);

  CUcontext context = nullptr;
  REQUIRE(cuCtxPopCurrent(&context) == CUDA_SUCCESS);
  CHECK(cuCtxSynchronize() == CUDA_ERROR_INVALID_CONTEXT);
  CHECK_THAT(gpusim_last_fault(), mentions("no current context"));
  REQUIRE(cuCtxPushCurrent(context) == CUDA_SUCCESS);
  CHECK(cuCtxSynchronize() == CUDA_SUCCESS);
}

TEST_CASE("the architecture comes from the environment, and newer PTX does not load") {
  const Gpu gpu("sm_80");
  int value = 0;
  CHECK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0) == CUDA_SUCCESS);
  CHECK(value == 8);
  CHECK(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0) == CUDA_ERROR_INVALID_VALUE);

  CUmodule module = nullptr;
  std::string log(200, 'x');
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), std::bit_cast<void*>(log.size())};
  CHECK(cuModuleLoadDataEx(&module, kernel_ptx("").c_str(), 2, options, values) == CUDA_ERROR_INVALID_PTX);
  CHECK_THAT(log.c_str(), mentions(".target sm_90 does not run on this sm_80 device"));

  const ScopedVariable unknown("CUTLINE_GPUSIM_ARCH", "volta");
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
}

TEST_CASE("a launch beyond a limit is refused, and the context stays usable") {
  const auto [directives, shape, message] = GENERATE(table<std::string, Shape, std::string>({
      {".maxntid 64", {65}, "exceeds .maxntid (64, 1, 1)"},
      {".reqntid 64", {32}, "differs from .reqntid"},
      {"", {1025}, "the largest block"},
      {"", {32, 0}, "a dimension is zero"},
      {"", {32, 1U << 31}, "the largest grid"},
      {"", {32, 1, 48 * 1024}, "dynamic shared memory"},
  }));
  Gpu gpu;
  require_assembles(kernel_ptx("", directives));
  CUmodule module = gpu.load(kernel_ptx("", directives));
  CHECK(gpu.launch(module, "test", {0, 0}, shape) == CUDA_ERROR_INVALID_VALUE);
  CHECK_THAT(gpusim_last_fault(), mentions(message));
  CHECK(gpu.launch(module, "test", {0, 0}, {64}) == CUDA_SUCCESS);
}

TEST_CASE("dynamic shared memory has the size that the launch gives") {
  std::string ptx = kernel_ptx("st.shared.b32 [extra+64], %t;");
  ptx.insert(ptx.find(".visible"), ".extern .shared .align 16 .b8 extra[];");
  require_assembles(ptx);
  Gpu gpu;
  CHECK(gpu.launch(gpu.load(ptx), "test", {0, 0}, {1, 1, 68}) == CUDA_SUCCESS);
  CHECK(gpu.launch(gpu.load(ptx), "test", {0, 0}, {1, 1, 64}) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE("stale handles are refused") {
  Gpu gpu;
  CUmodule module = gpu.load(kernel_ptx(""));
  CUfunction function = nullptr;
  CHECK(cuModuleGetFunction(&function, module, "other") == CUDA_ERROR_NOT_FOUND);
  REQUIRE(cuModuleGetFunction(&function, module, "test") == CUDA_SUCCESS);
  REQUIRE(cuModuleUnload(module) == CUDA_SUCCESS);
  CHECK(cuModuleUnload(module) == CUDA_ERROR_INVALID_HANDLE);
  CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr) ==
        CUDA_ERROR_INVALID_HANDLE);

  CUstream stream = nullptr;
  REQUIRE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  REQUIRE(cuStreamDestroy(stream) == CUDA_SUCCESS);
  CHECK(cuStreamSynchronize(stream) == CUDA_ERROR_INVALID_HANDLE);
}

TEST_CASE("copies are checked, and keep track of what was written") {
  Gpu gpu;
  const CUdeviceptr a = gpu.allocate(4), b = gpu.upload<uint8_t>({1, 2, 3, 4});
  CHECK(cuMemsetD8(a + 1, 7, 4) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyDtoD(b + 1, b, 2) == CUDA_ERROR_INVALID_VALUE);
  REQUIRE(cuMemsetD8(a + 1, 7, 2) == CUDA_SUCCESS);
  REQUIRE(cuMemcpyDtoD(b, a, 4) == CUDA_SUCCESS);
  CHECK(gpu.download<uint8_t>(b, 4) == std::vector<uint8_t>{0xff, 7, 7, 0xff});
  uint8_t byte = 0;
  CHECK(cuMemcpyDtoH(&byte, b, 1) == CUDA_ERROR_LAUNCH_FAILED);
  CHECK_THAT(gpusim_last_fault(), mentions("unwritten"));
}

TEST_CASE("huge allocations work, up to the device's memory") {
  constexpr uint64_t kBytes = uint64_t{48} << 30;
  Gpu gpu;
  const CUdeviceptr last_words = gpu.allocate(kBytes) + kBytes - 128;
  REQUIRE(gpu.run("st.global.b32 [%at], %t;", last_words, 0) == CUDA_SUCCESS);
  CHECK(gpu.download<uint32_t>(last_words, 32).back() == 31);
  CUdeviceptr second = 0;
  CHECK(cuMemAlloc(&second, kBytes) == CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_CASE("pinning past the limit fails, and the context stays usable") {
  const Gpu gpu;
  const ScopedVariable limit("CUTLINE_GPUSIM_PINNED_MIB", "3");
  void *first = nullptr, *second = nullptr;
  REQUIRE(cuMemHostAlloc(&first, 2 << 20, CU_MEMHOSTALLOC_PORTABLE) == CUDA_SUCCESS);
  CHECK_THAT(dry_card_counts(), mentions(R"("pinned_bytes": 2097152)"));
  CHECK(cuMemHostAlloc(&second, 2 << 20, 0) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_THAT(gpusim_last_fault(), mentions("out of pinned memory"));
  REQUIRE(cuMemFreeHost(first) == CUDA_SUCCESS);
  REQUIRE(cuMemHostAlloc(&second, 3 << 20, 0) == CUDA_SUCCESS);
  CHECK(cuMemFreeHost(second) == CUDA_SUCCESS);

  const ScopedVariable mistyped("CUTLINE_GPUSIM_PINNED_MIB", "3G");
  CHECK(cuInit(0) == CUDA_ERROR_NO_DEVICE);
  CHECK_THAT(gpusim_last_fault(), mentions("CUTLINE_GPUSIM_PINNED_MIB is '3G'"));
}

TEST_CASE("an allocation counts as live until it is freed") {
  const int64_t before = gpusim_live_allocations();
  {
    Gpu gpu;
    gpu.allocate(8);
    const CUdeviceptr freed = gpu.allocate(8);
    CHECK(gpusim_live_allocations() == before + 2);
    CHECK(cuMemFree(freed + 4) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cuMemFreeAsync(freed, nullptr) == CUDA_SUCCESS);
  }
  CHECK(gpusim_live_allocations() == before + 1);
}

TEST_CASE("captured work runs only when its graph is launched") {
  Gpu gpu;
  const CUdeviceptr counter = gpu.upload<uint32_t>({0});
  CUmodule module = gpu.load(kernel_ptx("red.global.add.u32 [%a], 1;"));
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  REQUIRE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  REQUIRE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
  REQUIRE(gpu.queue(module, "test", {counter, 0}, {}, stream) == CUDA_SUCCESS);
  CHECK(cuStreamSynchronize(stream) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS);
  REQUIRE(cuGraphInstantiate(&executable, graph, 0) == CUDA_SUCCESS);
  for (int i = 0; i < 2; ++i) REQUIRE(cuGraphLaunch(executable, stream) == CUDA_SUCCESS);
  REQUIRE(cuStreamSynchronize(stream) == CUDA_SUCCESS);
  CHECK(gpu.download<uint32_t>(counter, 1)[0] == 64);
}

TEST_CASE("the report counts instructions, sectors and bank conflicts") {
  const std::string column = ".shared .align 16 .b8 big[4224]; mov.u32 %r0, big;";
  const auto [body, counts] = GENERATE_COPY(table<std::string, std::string>({
      // The kernel's preamble and its return are 9 instructions.
      {"setp.lt.u32 %p0, %t, 8; @%p0 bra END; add.u32 %t, %t, 1; END:",
       R"("warp_instructions": 12, "thread_instructions": 376,)"},
      {"ld.global.b32 %r0, [%at];", R"("bytes_read": 128, "sectors_read": 4, "distinct_sectors_read": 4,)"},
      {"ld.global.b32 %r0, [%at]; ld.global.b32 %r0, [%at+4];",
       R"("sectors_read": 9, "distinct_sectors_read": 5,)"},
      {"mad.wide.u32 %a, %t, 64, %a; st.global.b8 [%a], %t;",
       R"("bytes_written": 32, "sectors_written": 32,)"},
      {"st.shared.b32 [%st], %t; bar.sync 0; ld.shared.b32 %r0, [tile];",
       R"("shared_requests": 2, "bank_conflicts": 0,)"},
      {column + "mad.lo.u32 %r0, %t, 128, %r0; st.shared.b32 [%r0], %t;", R"("bank_conflicts": 31,)"},
      {column + "mad.lo.u32 %r0, %t, 132, %r0; st.shared.b32 [%r0], %t;", R"("bank_conflicts": 0,)"},
      {column + "mad.lo.u32 %r0, %t, 16, %r0; st.shared.v2.b64 [%r0], {%a, %b};", R"("bank_conflicts": 0,)"},
      {column + "mad.lo.u32 %r0, %t, 32, %r0; st.shared.v2.b64 [%r0], {%a, %b};", R"("bank_conflicts": 4,)"},
  }));
  const TemporaryFile report(".jsonl");
  const ScopedVariable path("CUTLINE_GPUSIM_REPORT", report.path());
  Gpu gpu;
  REQUIRE(gpu.run(body, gpu.upload(std::vector<uint32_t>(512)), 0) == CUDA_SUCCESS);
  CHECK_THAT(read_file(report.path()),
             mentions(R"({"event": "launch", "kernel": "test", "grid": [1, 1, 1],)") && mentions(counts));
}

}  // namespace
}  // namespace gpusim::testing
