// The runtime's entry points for the kernels that nvcc has compiled into a library. Their code is machine
// code, so only their names are read.
#include <cstdlib>
#include <utility>

#include <cxxabi.h>

#include "cudart/pytorch_kernels.h"
#include "cudart/runtime.h"

using namespace gpusim;

namespace {

// By the address of the host's function for each.
std::unordered_map<const void*, const char*>& kernel_names() {
  static auto& names = *new std::unordered_map<const void*, const char*>;
  return names;
}

std::string name_of(const void* kernel) {
  const auto found = kernel_names().find(kernel);
  if (found == kernel_names().end()) fail(CUDA_ERROR_INVALID_HANDLE, "no library has registered that kernel");
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(found->second, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : found->second;
}

// What <<<...>>> leaves for the launch that follows.
struct Configuration {
  dim3 grid, block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
thread_local std::vector<Configuration> configurations;

}  // namespace

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 /*block*/, void** parameters,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  return enter_runtime(__func__, [&](Driver& state) {
    Task task;
    if (!is_dry()) {
      task.subject = name_of(kernel);
      task.work = emulate_pytorch_kernel(task.subject, grid.x, parameters, state.memory);
    }
    state.submit(stream, std::move(task));
    ++state.counts["launches"];
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void** parameters) {
  return cudaLaunchKernel(kernel, launch->gridDim, launch->blockDim, parameters, launch->dynamicSmemBytes,
                          launch->stream);
}

// Machine code is not read, so these three answer as for a small kernel.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return enter_runtime(__func__, [&](Driver&) {
    name_of(kernel);
    out(attributes) = {};
    attributes->ptxVersion = attributes->binaryVersion = device().arch;
    attributes->maxThreadsPerBlock = kMaxBlockThreads;
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return enter_runtime(__func__, [&](Driver&) {
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize &&
        std::cmp_greater(value, device().shared_bytes))
      fail(CUDA_ERROR_INVALID_VALUE, "{} asks for more shared memory than a block has", name_of(kernel));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*kernel*/,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return enter_runtime(__func__, [&](Driver&) {
    out(blocks) =
        static_cast<int>(std::min<size_t>(device().threads_per_multiprocessor / std::max(threads, kWarpSize),
                                          device().shared_bytes / std::max<size_t>(shared_bytes, 1)));
  });
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): nvcc's code calls these by name.
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }
// No call that could reach such a variable is simulated.
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const void* kernel, const char* /*device_function*/,
                            const char* name) {
  const std::lock_guard lock(driver().mutex);
  kernel_names()[kernel] = name;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  if (configurations.empty()) return cudaErrorMissingConfiguration;
  const Configuration& last = configurations.back();
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(last.grid, last.block, last.shared_bytes, last.stream);
  configurations.pop_back();
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** parameters,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, parameters, shared_bytes, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
