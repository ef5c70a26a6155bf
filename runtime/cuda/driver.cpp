#include "runtime/cuda/driver.h"

#include <cstdio>

#include "runtime/error.h"

namespace cutline {
namespace {

const char* text_of(CUresult status, CUresult (*describe)(CUresult, const char**)) {
  const char* text = nullptr;
  return describe(status, &text) == CUDA_SUCCESS && text ? text : "unknown error";
}

std::string describe(const Driver& cuda, CUresult status) {
  return fmt::format("{} ({})", text_of(status, cuda.cuGetErrorString), text_of(status, cuda.cuGetErrorName));
}

const Driver* open_driver() {
  Driver cuda{
      SharedLibrary::open({"libcuda.so.1"}, "no CUDA driver is installed, so nothing can run on a GPU")};
  if (const CUresult status = cuda.cuInit(0); status != CUDA_SUCCESS) {
    throw SystemError("the CUDA driver finds no usable GPU: {}", describe(cuda, status));
  }
  // Never destroyed, since static objects elsewhere may free device memory as the process ends.
  return new Driver(std::move(cuda));
}

}  // namespace

const Driver& driver() {
  static const Driver* const cuda = open_driver();
  return *cuda;
}

void check_cuda(CUresult status, std::string_view action) {
  if (status != CUDA_SUCCESS) throw SystemError("CUDA failed to {}: {}", action, describe(driver(), status));
}

void warn_on_failure(CUresult status, const char* action) noexcept {
  // After an error has been thrown, releasing each buffer would only repeat it.
  if (status == CUDA_SUCCESS || status == CUDA_ERROR_DEINITIALIZED || std::uncaught_exceptions() > 0) return;
  std::fprintf(stderr, "cutline: warning: CUDA failed to %s (error %d)\n", action, static_cast<int>(status));
}

ContextScope::ContextScope(const Gpu& gpu)
    : cuda_(gpu.cuda()), pushed_(cuda_.cuCtxPushCurrent(static_cast<CUcontext>(gpu.context()))) {
  check_cuda(pushed_, "enter the context");
}

ContextScope::ContextScope(const Gpu& gpu, std::nothrow_t) noexcept
    : cuda_(gpu.cuda()), pushed_(cuda_.cuCtxPushCurrent(static_cast<CUcontext>(gpu.context()))) {
  warn_on_failure(pushed_, "enter the context");
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_ == CUDA_SUCCESS) warn_on_failure(cuda_.cuCtxPopCurrent(&popped), "leave the context");
}

}  // namespace cutline
