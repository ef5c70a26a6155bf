// CUDA's runtime API, by way of the simulated driver. The two number their statuses alike.
#pragma once

#include <cuda_runtime_api.h>

#include "driver/driver.h"

namespace gpusim {

// Keeps a failure for cudaGetLastError.
cudaError_t noted(CUresult status);

// Makes the primary context current, as the first runtime call on a thread does.
CUresult start_thread();

template <typename... Parameters, typename... Arguments>
cudaError_t forward_to(CUresult (*call)(Parameters...), Arguments... arguments) {
  const CUresult status = start_thread();
  return noted(status == CUDA_SUCCESS ? call(arguments...) : status);
}

inline cudaError_t enter_runtime(const char* name, const std::function<void(Driver&)>& body) {
  const CUresult status = start_thread();
  return noted(status == CUDA_SUCCESS ? enter(name, Needs::Context, body) : status);
}

inline CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

}  // namespace gpusim
