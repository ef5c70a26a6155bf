#include "runtime/cuda/gpu.h"

#include <charconv>

#include "runtime/cuda/driver.h"
#include "runtime/error.h"

namespace cutline {

Gpu::Gpu(int ordinal) : cuda_(driver()), card_(read_card(ordinal)) {
  check_cuda(cuda_.cuDeviceGet(&device_, ordinal), "open the GPU");
  CUcontext context = nullptr;
  check_cuda(cuda_.cuDevicePrimaryCtxRetain(&context, device_), "open the GPU's context");
  context_ = context;
}

Gpu::~Gpu() { warn_on_failure(cuda_.cuDevicePrimaryCtxRelease(device_), "release the context"); }

int64_t Gpu::free_bytes() const {
  const ContextScope scope(*this);
  size_t free = 0;
  size_t total = 0;
  check_cuda(cuda_.cuMemGetInfo(&free, &total), "measure the GPU's memory");
  return static_cast<int64_t>(free);
}

int arch_number(std::string_view arch) {
  int number = 0;
  if (arch.starts_with("sm_")) std::from_chars(arch.data() + 3, arch.data() + arch.size(), number);
  return number;
}

bool runs_arch(int capability, std::string_view arch) {
  const int wanted = arch_number(arch);
  if (wanted <= 0 || capability < wanted) return false;
  const std::string_view suffix = arch.substr(arch.find_last_of("0123456789") + 1);
  return suffix.empty() || (suffix == "f" && capability / 10 == wanted / 10) ||
         (suffix == "a" && capability == wanted);
}

}  // namespace cutline
