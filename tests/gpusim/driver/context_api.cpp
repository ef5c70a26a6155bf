// The driver's entry points for the device, contexts and error names.
#include <cstdio>

#include "driver/driver.h"

using namespace gpusim;

namespace {

void check_device(CUdevice number) {
  if (number != 0) fail(CUDA_ERROR_INVALID_DEVICE, "there is no device {}", number);
}

void check_context(Driver& state, CUcontext context) {
  if (context != state.context()) fail(CUDA_ERROR_INVALID_CONTEXT, "that is not a context");
}

int attribute_value(CUdevice_attribute attribute) {
  const Device card = device();
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return card.arch / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return card.arch % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return card.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return kWarpSize;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kMaxBlockThreads;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return card.threads_per_multiprocessor;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return kMaxBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return kMaxGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return kDefaultSharedLimit;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return card.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return card.shared_bytes + 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return 65536;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return card.l2_bytes;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return card.clock_khz;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return card.memory_clock_khz;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return card.bus_bits;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return 32;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return 0;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return 1;
    default:
      fail(CUDA_ERROR_INVALID_VALUE, "unknown attribute {}", static_cast<int>(attribute));
  }
}

struct StatusText {
  CUresult status;
  const char *name, *meaning;
};

#define GPUSIM_STATUS(status, meaning) {status, #status, meaning}
constexpr StatusText kStatusTexts[] = {
    GPUSIM_STATUS(CUDA_SUCCESS, "no error"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    GPUSIM_STATUS(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    GPUSIM_STATUS(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialised"),
    GPUSIM_STATUS(CUDA_ERROR_NO_DEVICE, "no device"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_DEVICE, "invalid device number"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_IMAGE, "invalid kernel image"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_PTX, "the PTX could not be compiled"),
    GPUSIM_STATUS(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    GPUSIM_STATUS(CUDA_ERROR_OPERATING_SYSTEM, "an operating system call failed"),
    GPUSIM_STATUS(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    GPUSIM_STATUS(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    GPUSIM_STATUS(CUDA_ERROR_NOT_FOUND, "no such symbol"),
    GPUSIM_STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    GPUSIM_STATUS(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    GPUSIM_STATUS(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    GPUSIM_STATUS(CUDA_ERROR_LAUNCH_FAILED, "the launch failed"),
    GPUSIM_STATUS(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    GPUSIM_STATUS(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed while a stream is capturing"),
};

CUresult describe(CUresult status, const char* StatusText::* field, const char** text) {
  if (!text) return CUDA_ERROR_INVALID_VALUE;
  *text = nullptr;
  for (const StatusText& known : kStatusTexts) {
    if (known.status == status) *text = known.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuGetErrorName(CUresult status, const char** text) {
  return describe(status, &StatusText::name, text);
}
CUresult cuGetErrorString(CUresult status, const char** text) {
  return describe(status, &StatusText::meaning, text);
}

CUresult cuLogsRegisterCallback(CUlogsCallback reader, void* data, CUlogsCallbackHandle* handle) {
  return enter(__func__, Needs::Nothing, [&](Driver& state) {
    if (!reader) fail(CUDA_ERROR_INVALID_VALUE, "the callback is null");
    const auto fresh = std::bit_cast<CUlogsCallbackHandle>(next_handle());
    state.log_readers[fresh] = {reader, data};
    if (handle) *handle = fresh;
  });
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle handle) {
  return enter(__func__, Needs::Nothing, [&](Driver& state) {
    if (!state.log_readers.erase(handle)) fail(CUDA_ERROR_INVALID_VALUE, "there is no such callback");
  });
}

CUresult cuInit(unsigned flags) {
  return enter(__func__, Needs::Nothing, [&](Driver& state) {
    if (flags != 0) fail(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    device();
    pinned_limit();
    state.initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return enter(__func__, Needs::Nothing, [&](Driver&) { out(version) = 13000; });
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) { out(count) = 1; });
}

CUresult cuDeviceGet(CUdevice* result, int number) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    check_device(number);
    out(result) = number;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    check_device(number);
    if (length <= 0) fail(CUDA_ERROR_INVALID_VALUE, "the length must be positive");
    std::snprintf(&out(name), length, "Simulated GPU (sm_%d)", device().arch);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    check_device(number);
    out(value) = attribute_value(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    check_device(number);
    out(bytes) = device().memory_bytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_device(number);
    out(context) = state.context();
    ++state.context_references;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice number, unsigned* flags, int* active) {
  return enter(__func__, Needs::Nothing, [&](Driver& state) {
    check_device(number);
    out(flags) = 0;
    out(active) = state.context_references > 0;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_device(number);
    if (state.context_references == 0) fail(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--state.context_references == 0) state.destroy_context();
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice number) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_device(number);
    state.destroy_context();
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return enter(__func__, Needs::Initialisation,
               [&](Driver&) { out(context) = context_stack().empty() ? nullptr : context_stack().back(); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    if (context) check_context(state, context);
    if (!context_stack().empty()) context_stack().pop_back();
    if (context) context_stack().push_back(context);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_context(state, context);
    context_stack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    if (context_stack().empty()) fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    if (context) *context = context_stack().back();
    context_stack().pop_back();
  });
}

CUresult cuCtxGetDevice(CUdevice* number) {
  return enter(__func__, Needs::Context, [&](Driver&) { out(number) = 0; });
}

CUresult cuCtxSynchronize() {
  return enter(__func__, Needs::Context, [](Driver& state) {
    state.forbid_capture();
    state.count_wait();
    state.scheduler.wait_for_all();
  });
}
