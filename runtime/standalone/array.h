// The caller's own arrays.
#pragma once

#include <map>
#include <string>

#include "runtime/host.h"

namespace cutline {

// Elements that lie anywhere, with any strides. Copies share them.
struct Array {
  TensorType type;
  // Empty means row-major.
  Strides strides;
  // The first element.
  Memory data;
  // The ordinal of the GPU that holds it, or kHostMemory.
  int device = kHostMemory;
  bool read_only = false;

  static constexpr int kHostMemory = -1;
};

using NamedArrays = std::map<std::string, Array>;

// An array over row-major host memory that the caller keeps alive.
Array borrow(TensorType type, void* data);

}  // namespace cutline
