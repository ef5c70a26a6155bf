// Work waits in its stream's queue, and a wait that is missing is a fault.
#include <numeric>

#include "gpu.h"

namespace gpusim::testing {
namespace {

// A word for each thread of a warp.
constexpr size_t kWords = 32, kBytes = kWords * sizeof(uint32_t);

void ok(CUresult status) { REQUIRE(status == CUDA_SUCCESS); }

CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent record(CUstream stream, unsigned flags = CU_EVENT_DISABLE_TIMING) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, flags));
  ok(cuEventRecord(event, stream));
  return event;
}

void order(CUstream earlier, CUstream later) {
  CUevent event = record(earlier);
  ok(cuStreamWaitEvent(later, event, 0));
  ok(cuEventDestroy(event));
}

std::vector<uint32_t> counting_from(uint32_t first) {
  std::vector<uint32_t> words(kWords);
  std::iota(words.begin(), words.end(), first);
  return words;
}

// A context with pinned memory, a stream for copies, and two kernels.
class Rig {
 public:
  Rig() { ok(cuMemHostAlloc(&pinned_, kBytes, CU_MEMHOSTALLOC_PORTABLE)); }
  // A context that has faulted frees nothing.
  ~Rig() {
    cuDevicePrimaryCtxReset(0);
    if (pinned_) cuMemFreeHost(pinned_);
  }

  uint32_t* pinned() const { return static_cast<uint32_t*>(pinned_); }
  std::vector<uint32_t> on_host() const { return {pinned(), pinned() + kWords}; }
  CUresult unpin() {
    const CUresult status = cuMemFreeHost(pinned_);
    if (status == CUDA_SUCCESS) pinned_ = nullptr;
    return status;
  }

  // to[i] = i
  CUresult count(CUdeviceptr to, CUstream stream) { return gpu.queue(count_, "test", {to, 0}, {}, stream); }
  // to[i] = from[i] + 1
  CUresult increment(CUdeviceptr to, CUdeviceptr from, CUstream stream) {
    return gpu.queue(increment_, "test", {to, from}, {}, stream);
  }

  Gpu gpu;
  CUstream copies = make_stream();

 private:
  CUmodule count_ = gpu.load(kernel_ptx("st.global.b32 [%at], %t;"));
  CUmodule increment_ =
      gpu.load(kernel_ptx("ld.global.b32 %r0, [%bt]; add.u32 %r0, %r0, 1; st.global.b32 [%at], %r0;"));
  void* pinned_ = nullptr;
};

TEST_CASE("work runs only when something waits for it") {
  using Wait = void (*)(CUstream);
  const Wait wait = GENERATE(
      as<Wait>(), [](CUstream stream) { ok(cuStreamSynchronize(stream)); },
      [](CUstream stream) { ok(cuStreamQuery(stream)); },
      [](CUstream stream) { ok(cuEventSynchronize(record(stream))); },
      [](CUstream stream) { ok(cuEventQuery(record(stream))); },
      [](CUstream stream) { order(stream, nullptr), ok(cuStreamSynchronize(nullptr)); },
      [](CUstream stream) { ok(cuStreamDestroy(stream)), ok(cuCtxSynchronize()); },
      [](CUstream) { ok(cuDevicePrimaryCtxReset(0)); }, [](CUstream) { gpusim_last_fault(); });
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(kBytes);
  bool was_called = false;
  ok(rig.count(buffer, rig.copies));
  ok(cuMemcpyDtoHAsync(rig.pinned(), buffer, kBytes, rig.copies));
  ok(cuLaunchHostFunc(rig.copies, [](void* flag) { *static_cast<bool*>(flag) = true; }, &was_called));
  ok(cuStreamSynchronize(nullptr));
  CHECK(rig.on_host() == std::vector<uint32_t>(kWords));
  CHECK(!was_called);
  wait(rig.copies);
  CHECK(rig.on_host() == counting_from(0));
  CHECK(was_called);
}

TEST_CASE("a copy reads pinned memory when it runs, and pageable memory when it is issued") {
  Rig rig;
  const CUdeviceptr late = rig.gpu.allocate(4), early = rig.gpu.allocate(4);
  uint32_t pageable = *rig.pinned() = 1;
  ok(cuMemcpyHtoDAsync(late, rig.pinned(), 4, rig.copies));
  ok(cuMemcpyHtoDAsync(early, &pageable, 4, rig.copies));
  pageable = *rig.pinned() = 2;
  ok(cuMemcpyDtoHAsync(&pageable, early, 4, rig.copies));
  CHECK(pageable == 1);
  CHECK(rig.gpu.download<uint32_t>(late, 1)[0] == 2);
  CHECK(cuMemcpyHtoDAsync(late, rig.pinned() + kWords - 1, 8, rig.copies) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemcpyDtoHAsync(rig.pinned() + 1, rig.gpu.allocate(kBytes), kBytes, rig.copies) ==
        CUDA_ERROR_INVALID_VALUE);
  CHECK_THAT(gpusim_last_fault(), mentions("offset 4 of pinned memory"));
}

TEST_CASE("a kernel that is given pinned memory runs at once, since the host may poll it") {
  Rig rig;
  ok(rig.count(reinterpret_cast<CUdeviceptr>(rig.pinned()), nullptr));
  CHECK(rig.on_host() == counting_from(0));
  CHECK(cuMemcpyHtoDAsync(rig.gpu.allocate(kBytes), rig.pinned(), kBytes, rig.copies) ==
        CUDA_ERROR_LAUNCH_FAILED);
  CHECK_THAT(gpusim_last_fault(), mentions("missing wait") && mentions("pinned memory"));
}

TEST_CASE("the default stream is ordered with blocking streams only") {
  const unsigned flags = GENERATE(CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING);
  const bool default_first = GENERATE(false, true);
  Rig rig;
  CUstream first = nullptr, second = make_stream(flags);
  if (!default_first) std::swap(first, second);
  const CUdeviceptr a = rig.gpu.allocate(kBytes), b = rig.gpu.allocate(kBytes);
  ok(rig.count(a, first));
  ok(rig.increment(b, a, second));
  if (flags == CU_STREAM_NON_BLOCKING) {
    CHECK(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
    CHECK_THAT(gpusim_last_fault(), mentions("missing wait"));
  } else {
    CHECK(rig.gpu.download<uint32_t>(b, kWords) == counting_from(1));
  }
}

enum class Omitted { None, BeforeOffload, AfterOffload, BeforeReload, AfterReload };

// Sends a buffer to the host in pieces and brings it back. Gives the first status that is not a success.
CUresult offload(Rig& rig, CUstream main, bool carves, Omitted omitted, CUdeviceptr result) {
  CUresult status = CUDA_SUCCESS;
  const auto step = [&](CUresult next) { status = status == CUDA_SUCCESS ? next : status; };
  // One event serves every wait.
  CUevent event = record(main);
  const auto wait = [&](Omitted which, CUstream earlier, CUstream later) {
    step(cuEventRecord(event, earlier));
    if (which != omitted) step(cuStreamWaitEvent(later, event, 0));
  };
  // As PyTorch's allocator does, this gives the same part of a block to one tensor after another.
  const CUdeviceptr part = rig.gpu.allocate(3 * kBytes) + kBytes;
  CUdeviceptr buffer = part;

  if (!carves) step(cuMemAllocAsync(&buffer, kBytes, main));
  step(rig.count(buffer, main));
  wait(Omitted::BeforeOffload, main, rig.copies);
  for (const size_t word : {size_t{0}, kWords / 2})
    step(cuMemcpyDtoHAsync(rig.pinned() + word, buffer + word * 4, kBytes / 2, rig.copies));
  // Meanwhile the buffer may be read, and its neighbours written.
  step(rig.increment(part - kBytes, buffer, main));
  step(rig.count(part + kBytes, main));
  wait(Omitted::AfterOffload, rig.copies, main);
  step(carves ? rig.increment(part, part - kBytes, main) : cuMemFreeAsync(buffer, main));

  if (!carves) step(cuMemAllocAsync(&buffer, kBytes, main));
  wait(Omitted::BeforeReload, main, rig.copies);
  for (const size_t word : {size_t{0}, kWords / 2})
    step(cuMemcpyHtoDAsync(buffer + word * 4, rig.pinned() + word, kBytes / 2, rig.copies));
  wait(Omitted::AfterReload, rig.copies, main);
  step(rig.increment(result, buffer, main));
  step(cuStreamSynchronize(main));
  return status;
}

TEST_CASE("an offload needs each of its four waits") {
  const auto [omitted, copy] = GENERATE(table<Omitted, std::string>({{Omitted::None, ""},
                                                                     {Omitted::BeforeOffload, "DtoH"},
                                                                     {Omitted::AfterOffload, "DtoH"},
                                                                     {Omitted::BeforeReload, "HtoD"},
                                                                     {Omitted::AfterReload, "HtoD"}}));
  const bool on_default_stream = GENERATE(false, true), carves = GENERATE(false, true);
  CAPTURE(omitted, on_default_stream, carves);
  Rig rig;
  const CUdeviceptr result = rig.gpu.allocate(kBytes);
  const CUresult status = offload(rig, on_default_stream ? nullptr : make_stream(), carves, omitted, result);
  if (omitted == Omitted::None) {
    ok(status);
    CHECK(rig.gpu.download<uint32_t>(result, kWords) == counting_from(1));
    ok(rig.unpin());
    return;
  }
  CHECK(status == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
  CHECK_THAT(gpusim_last_fault(), mentions("missing wait") && mentions(copy + "Async_v2 on stream 1") &&
                                      mentions(on_default_stream ? "on the default stream" : "on stream 2"));
}

TEST_CASE("a missing wait is the same fault whichever stream runs first") {
  const bool copy_runs_first = GENERATE(false, true);
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(kBytes);
  ok(rig.increment(rig.gpu.allocate(kBytes), buffer, nullptr));
  ok(cuMemcpyHtoDAsync(buffer, rig.pinned(), kBytes, rig.copies));
  if (copy_runs_first) ok(cuStreamSynchronize(rig.copies));
  CHECK(cuStreamSynchronize(nullptr) == CUDA_ERROR_LAUNCH_FAILED);
  CHECK(std::string(gpusim_last_fault()) ==
        "cuLaunchKernel: missing wait: cuLaunchKernel of test on the default stream reads offset 0 of an "
        "allocation of 128 bytes, which cuMemcpyHtoDAsync_v2 on stream 1 writes, and neither waits for the "
        "other");
}

TEST_CASE("only the bytes that a kernel touches count, however scattered") {
  const auto [offset, clashes] =
      GENERATE(table<size_t, bool>({{8000, true}, {8001, false}, {8007, false}, {8008, true}}));
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(8 * 32 * 256);
  CUmodule module = rig.gpu.load(
      kernel_ptx("mad.lo.u32 %r0, %t, 256, %c; mad.wide.u32 %a, %r0, 8, %a; st.global.b8 [%a], %t;"));
  ok(rig.gpu.queue(module, "test", {buffer, 0}, {32, 256}, nullptr));
  ok(cuMemcpyHtoDAsync(buffer + offset, rig.pinned(), 1, rig.copies));
  CHECK((cuCtxSynchronize() != CUDA_SUCCESS) == clashes);
}

TEST_CASE("two streams may update a word atomically") {
  Rig rig;
  const CUdeviceptr counter = rig.gpu.upload<uint32_t>({0});
  CUmodule module = rig.gpu.load(kernel_ptx("red.global.add.u32 [%a], 1;"));
  for (CUstream stream : {rig.copies, make_stream()})
    ok(rig.gpu.queue(module, "test", {counter, 0}, {}, stream));
  ok(cuCtxSynchronize());
  CHECK(rig.gpu.download<uint32_t>(counter, 1)[0] == 64);
}

TEST_CASE("the host must wait for a copy before it frees either end") {
  const bool frees_pinned = GENERATE(false, true), waits = GENERATE(false, true);
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.upload(counting_from(0));
  ok(cuMemcpyDtoHAsync(rig.pinned(), buffer, kBytes, rig.copies));
  if (waits) ok(cuEventSynchronize(record(rig.copies)));
  CHECK((frees_pinned ? rig.unpin() : cuMemFree(buffer)) ==
        (waits ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED));
  if (!waits)
    CHECK_THAT(gpusim_last_fault(), mentions("missing wait: cuMemFree") && mentions("cuMemcpyDtoHAsync"));
}

TEST_CASE("queued work outlives the release of its module and its memory") {
  Rig rig;
  const CUdeviceptr result = rig.gpu.allocate(kBytes), source = rig.gpu.upload(counting_from(0));
  CUmodule module = rig.gpu.load(kernel_ptx("st.global.b32 [%at], %t;"));
  CUdeviceptr passing = 0;
  ok(cuMemAllocAsync(&passing, kBytes, nullptr));
  ok(rig.gpu.queue(module, "test", {passing, 0}, {}, nullptr));
  ok(cuModuleUnload(module));
  ok(rig.increment(source, passing, nullptr));
  ok(cuMemFreeAsync(passing, nullptr));
  CHECK(cuMemsetD8Async(passing, 0, 1, nullptr) == CUDA_ERROR_INVALID_VALUE);
  ok(rig.increment(result, source, nullptr));
  ok(cuMemFree(source));
  CHECK(rig.gpu.download<uint32_t>(result, kWords) == counting_from(2));
}

TEST_CASE("memory that a stream frees may be allocated again before the stream runs") {
  const ScopedVariable memory("DRY_CARD_MIB", "3");
  const Gpu gpu;
  for (int round = 0; round < 3; ++round) {
    CUdeviceptr buffer = 0;
    ok(cuMemAllocAsync(&buffer, 2 << 20, nullptr));
    ok(cuMemFreeAsync(buffer, nullptr));
  }
  ok(cuCtxSynchronize());
  size_t free = 0, total = 0;
  ok(cuMemGetInfo(&free, &total));
  CHECK(free == total);
}

TEST_CASE("a piece that is all padding survives the way through pinned memory") {
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(kBytes);
  ok(cuMemcpyDtoHAsync(rig.pinned(), buffer, kBytes, rig.copies));
  ok(cuMemcpyHtoDAsync(buffer, rig.pinned(), kBytes, rig.copies));
  ok(cuStreamSynchronize(rig.copies));
  CHECK(rig.on_host() == std::vector<uint32_t>(kWords, UINT32_MAX));
}

TEST_CASE("a graph's work is checked in the stream that launches it") {
  const bool waits = GENERATE(false, true);
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(kBytes);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  ok(cuStreamBeginCapture(rig.copies, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ok(rig.count(buffer, rig.copies));
  ok(cuStreamEndCapture(rig.copies, &graph));
  ok(cuGraphInstantiate(&executable, graph, 0));
  ok(cuGraphLaunch(executable, nullptr));
  ok(cuGraphExecDestroy(executable));
  if (waits) order(nullptr, rig.copies);
  ok(cuMemcpyDtoHAsync(rig.pinned(), buffer, kBytes, rig.copies));
  CHECK((cuCtxSynchronize() == CUDA_SUCCESS) == waits);
  if (waits) CHECK(rig.on_host() == counting_from(0));
  if (!waits) CHECK_THAT(gpusim_last_fault(), mentions("missing wait: cuGraphLaunch of test"));
}

TEST_CASE("an event takes its time when its stream gets there") {
  Rig rig;
  CUevent issued_first = record(rig.copies, CU_EVENT_DEFAULT),
          issued_last = record(nullptr, CU_EVENT_DEFAULT);
  ok(rig.count(rig.gpu.allocate(kBytes), nullptr));
  ok(cuStreamSynchronize(nullptr));
  float milliseconds = 0;
  ok(cuEventElapsedTime(&milliseconds, issued_last, issued_first));
  CHECK(milliseconds > 0);
}

TEST_CASE("copies are counted, and a wait between streams is not the host's") {
  Rig rig;
  const CUdeviceptr buffer = rig.gpu.allocate(kBytes);
  dry_card_counts();
  ok(cuMemcpyHtoDAsync(buffer, rig.pinned(), kBytes, rig.copies));
  order(rig.copies, nullptr);
  ok(cuMemcpyDtoHAsync(rig.pinned(), buffer, 4, nullptr));
  CHECK(std::string(dry_card_counts()) ==
        R"({"pinned_bytes": 128, "bytes_to_device": 128, "bytes_to_host": 4})");
}

}  // namespace
}  // namespace gpusim::testing
