// What a StepRunner asks of the driver between steps, and as it goes.
#include <utility>

#include "runtime/cuda/driver.h"
#include "tests/support/catch.h"
#include "tools/capi/include/cutline/cutline.h"

namespace cutline {
namespace {

// Notes calls on their way to the driver, for as long as it lives.
class Watch {
 public:
  Watch() {
    Driver& cuda = const_cast<Driver&>(driver());
    original.emplace(cuda);
    limits_at_waits.clear();
    modules_loaded = 0;
    cuda.cuMemPoolSetAttribute = [](CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
      if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) limit = *static_cast<uint64_t*>(value);
      return original->cuMemPoolSetAttribute(pool, attribute, value);
    };
    cuda.cuStreamSynchronize = [](CUstream stream) {
      limits_at_waits.push_back(limit);
      return original->cuStreamSynchronize(stream);
    };
    cuda.cuModuleLoadDataEx = [](auto... arguments) {
      ++modules_loaded;
      return original->cuModuleLoadDataEx(arguments...);
    };
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { const_cast<Driver&>(driver()) = *original; }

  static inline std::optional<Driver> original;
  // The driver trims a pool to its limit at each wait.
  static inline uint64_t limit = 0;
  static inline std::vector<uint64_t> limits_at_waits;
  static inline int modules_loaded = 0;
};

Program classifier() {
  const Trace graph = read_trace(CUTLINE_SOURCE_DIR "/docs/examples/api/classifier.json");
  return compile(plan_step(graph, {.target = Target::Cuda}));
}

float first_gradient(const StepRunner& runner, bool release_midway = false) {
  float x[] = {1, 2, 3, 4, 5, 6, 7, 8};
  float w[12] = {};
  int64_t target[] = {0, 2};
  ForwardResult result = runner.forward({{"x", borrow({DType::F32, {2, 4}}, x)},
                                         {"w", borrow({DType::F32, {3, 4}}, w)},
                                         {"target", borrow({DType::I64, {2}}, target)}});
  if (release_midway) runner.release_memory();
  return *reinterpret_cast<float*>(runner.backward(result.tape).at("w").data.get());
}

TEST_CASE("A step's pool keeps what one step takes, and gives that up on request") {
  const Watch watch;
  const StepRunner runner(classifier());
  const float gradient = first_gradient(runner);
  const uint64_t kept = Watch::limit;
  CHECK(std::cmp_greater(kept, runner.program().peak_bytes));
  CHECK(kept < 64 << 20);
  CHECK(std::ranges::count(Watch::limits_at_waits, kept) == std::ssize(Watch::limits_at_waits));

  CHECK(first_gradient(runner, /*release_midway=*/true) == gradient);
  CHECK(std::ranges::count(Watch::limits_at_waits, 0) == 1);
  CHECK(Watch::limit == kept);
}

TEST_CASE("Dropping a step waits for nothing, and its kernels serve the next one") {
  auto runner = std::make_unique<StepRunner>(classifier());
  const float gradient = first_gradient(*runner);
  const auto last_fault = [] {
    return std::string(driver().library.function<const char*()>("gpusim_last_fault")());
  };
  const Gpu gpu;
  const ContextScope scope(gpu);
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  REQUIRE(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  const Watch watch;
  const std::string earlier_fault = last_fault();

  // A wait for the whole context is a fault while any stream captures.
  REQUIRE(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED) == CUDA_SUCCESS);
  runner.reset();
  REQUIRE(driver().cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS);
  CHECK(last_fault() == earlier_fault);
  CHECK(Watch::limits_at_waits.empty());
  CHECK(driver().cuGraphDestroy(graph) == CUDA_SUCCESS);
  CHECK(driver().cuStreamDestroy(stream) == CUDA_SUCCESS);

  CHECK(first_gradient(StepRunner(classifier())) == gradient);
  CHECK(Watch::modules_loaded == 0);
}

}  // namespace
}  // namespace cutline
