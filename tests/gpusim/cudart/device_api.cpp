// The runtime's entry points for the device and for errors.
#include <utility>

#include <dlfcn.h>

#include "cudart/runtime.h"

using namespace gpusim;

namespace {

thread_local cudaError_t last_error = cudaSuccess;

// These need no context, so that a process may still fork after them.
cudaError_t ask_driver(const std::function<CUresult()>& call) {
  const CUresult status = cuInit(0);
  return noted(status == CUDA_SUCCESS ? call() : status);
}

int attribute(CUdevice_attribute which) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, 0);
  return value;
}

void describe(cudaDeviceProp& card) {
  card.totalGlobalMem = device().memory_bytes;
  card.major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  card.minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  card.multiProcessorCount = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  card.warpSize = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  card.l2CacheSize = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  card.memoryBusWidth = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  card.maxThreadsPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  card.maxThreadsPerMultiProcessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  card.maxBlocksPerMultiProcessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
  card.sharedMemPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
  card.sharedMemPerBlockOptin = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  card.sharedMemPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  card.regsPerBlock = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
  card.regsPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  card.unifiedAddressing = attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
  for (size_t dim = 0; dim < kMaxBlock.size(); ++dim) {
    card.maxThreadsDim[dim] = static_cast<int>(kMaxBlock[dim]);
    card.maxGridSize[dim] = static_cast<int>(kMaxGrid[dim]);
  }
}

}  // namespace

cudaError_t gpusim::noted(CUresult status) {
  const auto error = static_cast<cudaError_t>(status);
  if (error != cudaSuccess) last_error = error;
  return error;
}

CUresult gpusim::start_thread() {
  static CUcontext context = nullptr;
  static const CUresult started = [] {
    const CUresult status = cuInit(0);
    return status == CUDA_SUCCESS ? cuDevicePrimaryCtxRetain(&context, 0) : status;
  }();
  CUcontext current = nullptr;
  if (started != CUDA_SUCCESS || (cuCtxGetCurrent(&current) == CUDA_SUCCESS && current)) return started;
  return cuCtxSetCurrent(context);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  const char* name = nullptr;
  return cuGetErrorName(static_cast<CUresult>(error), &name) == CUDA_SUCCESS ? name : "cudaErrorUnknown";
}

// The simulator's own account, which PyTorch then puts in its exception.
const char* cudaGetErrorString(cudaError_t error) { return error == cudaSuccess ? "no error" : last_fault(); }

cudaError_t cudaDriverGetVersion(int* version) { return noted(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  return ask_driver([&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaGetDevice(int* number) {
  return ask_driver([&] { return cuDeviceGet(number, 0); });
}

cudaError_t cudaSetDevice(int number) { return forward_to(cuDeviceGet, &number, number); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int number) {
  return ask_driver(
      [&] { return cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(which), number); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int number) {
  return ask_driver([&] {
    if (!card) return CUDA_ERROR_INVALID_VALUE;
    describe(*card = {});
    return cuDeviceGetName(card->name, sizeof card->name, number);
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return enter_runtime(__func__, [&](Driver&) {
    out(least) = 0;
    out(greatest) = -5;
  });
}

cudaError_t cudaDeviceSynchronize() { return forward_to(cuCtxSynchronize); }

// The newest form of the call that the driver's header has, which is what a CUDA 13 program expects.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* found) {
  return noted(enter(__func__, Needs::Nothing, [&](Driver&) {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    out(function) = nullptr;
    for (const char* suffix : {"_v3", "_v2", ""}) {
      if (!*function) *function = dlsym(library, (std::string(&out(name)) + suffix).c_str());
    }
    if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }));
}
