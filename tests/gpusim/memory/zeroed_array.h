// An array of zeros whose pages cost nothing until they are touched.
#pragma once

#include <cstdlib>

#include <sys/mman.h>

#include "fault.h"

namespace gpusim {

template <typename T>
class ZeroedArray {
 public:
  explicit ZeroedArray(uint64_t count, bool on_pages = false)
      : bytes_(count * sizeof(T)), on_pages_(on_pages || bytes_ >= (1 << 20)) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* start = on_pages_ ? mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, kFlags, -1, 0)
                            : std::calloc(count, sizeof(T));
    if (!start || start == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", bytes_);
    data_ = static_cast<T*>(start);
  }
  ZeroedArray(const ZeroedArray&) = delete;
  ZeroedArray& operator=(const ZeroedArray&) = delete;
  ~ZeroedArray() {
    if (on_pages_) {
      munmap(data_, bytes_);
    } else {
      std::free(data_);
    }
  }

  T& operator[](uint64_t index) const { return data_[index]; }

 private:
  uint64_t bytes_;
  bool on_pages_;
  T* data_;
};

}  // namespace gpusim
