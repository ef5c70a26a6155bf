// The CUDA driver API, opened at first use. Only the runtime's own CUDA files include this.
#pragma once

#include <map>
#include <mutex>

#include <cuda.h>

#include "runtime/cuda/gpu.h"
#include "runtime/shared_library.h"

namespace cutline {

struct Driver {
  SharedLibrary library;

  CUTLINE_IMPORT(library, cuInit);
  CUTLINE_IMPORT(library, cuDriverGetVersion);
  CUTLINE_IMPORT(library, cuGetErrorName);
  CUTLINE_IMPORT(library, cuGetErrorString);
  CUTLINE_IMPORT(library, cuDeviceGetCount);
  CUTLINE_IMPORT(library, cuDeviceGet);
  CUTLINE_IMPORT(library, cuDeviceGetName);
  CUTLINE_IMPORT(library, cuDeviceGetAttribute);
  CUTLINE_IMPORT(library, cuDevicePrimaryCtxRetain);
  CUTLINE_IMPORT(library, cuDevicePrimaryCtxRelease);
  CUTLINE_IMPORT(library, cuCtxPushCurrent);
  CUTLINE_IMPORT(library, cuCtxPopCurrent);
  CUTLINE_IMPORT(library, cuModuleLoadDataEx);
  CUTLINE_IMPORT(library, cuModuleGetFunction);
  CUTLINE_IMPORT(library, cuFuncSetAttribute);
  CUTLINE_IMPORT(library, cuLaunchKernel);
  CUTLINE_IMPORT(library, cuStreamCreate);
  CUTLINE_IMPORT(library, cuStreamDestroy);
  CUTLINE_IMPORT(library, cuStreamSynchronize);
  CUTLINE_IMPORT(library, cuStreamWaitEvent);
  CUTLINE_IMPORT(library, cuEventCreate);
  CUTLINE_IMPORT(library, cuEventRecord);
  CUTLINE_IMPORT(library, cuEventDestroy);
  CUTLINE_IMPORT(library, cuStreamBeginCapture);
  CUTLINE_IMPORT(library, cuStreamEndCapture);
  CUTLINE_IMPORT(library, cuGraphInstantiate);
  CUTLINE_IMPORT(library, cuGraphLaunch);
  CUTLINE_IMPORT(library, cuGraphDestroy);
  CUTLINE_IMPORT(library, cuGraphExecDestroy);
  CUTLINE_IMPORT(library, cuMemGetInfo);
  CUTLINE_IMPORT(library, cuMemAlloc);
  CUTLINE_IMPORT(library, cuMemFree);
  CUTLINE_IMPORT(library, cuMemPoolCreate);
  CUTLINE_IMPORT(library, cuMemPoolSetAttribute);
  CUTLINE_IMPORT(library, cuMemPoolDestroy);
  CUTLINE_IMPORT(library, cuMemAllocFromPoolAsync);
  CUTLINE_IMPORT(library, cuMemFreeAsync);
  CUTLINE_IMPORT(library, cuMemsetD32Async);
  CUTLINE_IMPORT(library, cuMemHostAlloc);
  CUTLINE_IMPORT(library, cuMemFreeHost);
  CUTLINE_IMPORT(library, cuMemcpyDtoDAsync);
  CUTLINE_IMPORT(library, cuMemcpyHtoDAsync);
  CUTLINE_IMPORT(library, cuMemcpyDtoHAsync);
};

// Initialised. A SystemError if the machine has no driver or no GPU.
const Driver& driver();

// "CUDA failed to `action`: out of memory (CUDA_ERROR_OUT_OF_MEMORY)", as a SystemError.
void check_cuda(CUresult status, std::string_view action);

// For destructors, which cannot throw. The failure goes to standard error, unless the process is ending or an
// error is already on its way up.
void warn_on_failure(CUresult status, const char* action) noexcept;

// The one T(ordinal) of a GPU, which is made at first use and never destroyed. It is for what the driver
// cannot release without waiting for the whole context, which spoils any stream capture under way there.
template <typename T>
T& lasting(int ordinal) {
  static std::mutex mutex;
  static auto* const made = new std::map<int, T>;
  const std::scoped_lock lock(mutex);
  return made->try_emplace(ordinal, ordinal).first->second;
}

inline CUdeviceptr device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// Makes a GPU's context the calling thread's own for a while, and then puts the earlier one back.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  // For destructors: warns instead of throwing.
  ContextScope(const Gpu& gpu, std::nothrow_t) noexcept;
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const Driver& cuda_;
  CUresult pushed_;
};

}  // namespace cutline
