#include "runtime/cuda/control.h"

#include <cstddef>

namespace cutline {
namespace {

// A copy from pageable memory may wait for the stream. Setting words never does.
void set_words(const Memory& control, size_t offset, uint32_t word, size_t count, CUstream stream) {
  check_cuda(driver().cuMemsetD32Async(device_pointer(control.get()) + offset, word, count, stream),
             "prepare a pass");
}

}  // namespace

void set_seed(const Memory& control, uint64_t seed, CUstream stream) {
  set_words(control, offsetof(Control, seed), seed, 1, stream);
  set_words(control, offsetof(Control, seed) + 4, seed >> 32, 1, stream);
}

void clear_fault(const Memory& control, CUstream stream) {
  set_words(control, offsetof(Control, fault), 0, 2, stream);
}

uint64_t read_fault(const Memory& control, CUstream stream) {
  uint64_t fault = 0;
  const CUdeviceptr source = device_pointer(control.get()) + offsetof(Control, fault);
  check_cuda(driver().cuMemcpyDtoHAsync(&fault, source, sizeof fault, stream), "read the index checks");
  check_cuda(driver().cuStreamSynchronize(stream), "finish the pass");
  return fault;
}

}  // namespace cutline
