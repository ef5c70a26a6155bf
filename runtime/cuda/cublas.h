// Matmuls through cuBLASLt, which is opened when the first of these is made.
#pragma once

#include "runtime/host.h"

namespace cutline {

// Use it with the GPU's context current. Threads may share one. Destroying one waits for the whole GPU.
class Cublas {
 public:
  explicit Cublas(int device_ordinal);
  ~Cublas();

  // Queues the matmul on a CUstream. Returns false, having done nothing, if the library has no kernel for it.
  bool try_matmul(const MatmulCall& call, void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cutline
