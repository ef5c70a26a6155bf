// Moves arrays between the caller's memory and a program's buffers.
#pragma once

#include "runtime/cuda/cuda_host.h"
#include "runtime/standalone/array.h"
#include "runtime/standalone/cpu_host.h"

namespace cutline {

// It shares the memory where it can. The array is in host memory.
Tensor tensor_of(Array array);

class Staging {
 public:
  // `program` must outlive this.
  explicit Staging(const Program& program, int cuda_device = 0);

  Host& host() { return gpu_ ? static_cast<Host&>(*gpu_) : cpu_; }
  int device() const { return device_; }

  // A UserError unless `given` has just what `pass` takes, or with no pass what both take.
  // One buffer for each input; those of the other pass are null. An array that lies as it is wanted is used
  // in place.
  std::vector<Memory> place_all(const NamedArrays& given, std::optional<Pass> pass);

  Array fetch(const TensorRef& tensor, const Memory& buffer, int device);
  NamedArrays fetch_all(const std::vector<Output>& results, const std::vector<Memory>& buffers, int device);
  // Brings an update to the caller's array, if it was made in a copy.
  void write_back(const Input& input, const Memory& buffer, const Array& given);

  void wait();
  void release_memory();

 private:
  Memory place(const Input& input, const Array& array);

  const Program& program_;
  CpuHost cpu_;
  std::optional<CudaHost> gpu_;
  int device_ = Array::kHostMemory;
};

}  // namespace cutline
