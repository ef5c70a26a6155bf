// The runtime's entry points for memory.
#include "cudart/runtime.h"

using namespace gpusim;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return forward_to(cuMemGetInfo, free, total); }

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return forward_to(cuMemAlloc, reinterpret_cast<CUdeviceptr*>(address), bytes);
}

// PyTorch frees its cache while copies are queued, and relies on this call to wait for them.
cudaError_t cudaFree(void* address) {
  const cudaError_t status = enter_runtime(__func__, [&](Driver& state) {
    state.forbid_capture();
    if (address) state.scheduler.wait_for_all();
  });
  return status == cudaSuccess ? forward_to(cuMemFree, address_of(address)) : status;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  return forward_to(cuMemHostAlloc, address, bytes, flags);
}

cudaError_t cudaFreeHost(void* address) { return forward_to(cuMemFreeHost, address); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  return enter_runtime(__func__, [&](Driver& state) {
    void* const same = const_cast<void*>(pointer);
    out(found) = {};
    if (state.memory.device_region_at(address_of(pointer)))
      *found = {.type = cudaMemoryTypeDevice, .devicePointer = same};
    if (state.memory.pinned_at(address_of(pointer)))
      *found = {.type = cudaMemoryTypeHost, .devicePointer = same, .hostPointer = same};
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return forward_to(cuMemcpyHtoDAsync, address_of(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
      return forward_to(cuMemcpyDtoHAsync, to, address_of(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
      return forward_to(cuMemcpyDtoDAsync, address_of(to), address_of(from), bytes, stream);
    default:
      return enter_runtime(
          __func__, [](Driver&) { fail(CUDA_ERROR_NOT_SUPPORTED, "the copy's direction must be given"); });
  }
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return status == cudaSuccess && kind != cudaMemcpyDeviceToDevice ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return forward_to(cuMemsetD8Async, address_of(to), static_cast<unsigned char>(value), bytes, stream);
}
