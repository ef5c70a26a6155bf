// The host for a GPU where no framework provides one: the driver's stream-ordered allocator, and cuBLASLt.
#pragma once

#include <map>
#include <mutex>

#include "runtime/cuda/gpu.h"
#include "runtime/host.h"

namespace cutline {

class Cublas;

class CudaHost : public Host {
 public:
  // `stream` is a CUstream of the device's primary context, and must outlive all memory from this host.
  explicit CudaHost(int device_ordinal = 0, void* stream = nullptr);
  ~CudaHost() override;

  Memory allocate(int64_t bytes) override;
  void matmul(const MatmulCall& call) override;
  void* stream() override { return stream_; }

  // Each returns once its copy is complete.
  Memory upload(std::span<const std::byte> bytes);
  void download(const std::byte* device_memory, std::span<std::byte> destination);
  void synchronize();

  // At each wait, the pool gives the driver back what it holds beyond this, as far as that is not in use. At
  // first it gives back nothing.
  void limit_pool(uint64_t bytes);

  // Makes what the matmul will need, so that matmul() allocates nothing and can be captured.
  void prepare(const action::Matmul& matmul);

  // What matmul() falls back on where cuBLASLt has no kernel with a bias for the call's types and alignment.
  void matmul_with_separate_bias(const MatmulCall& call);

 private:
  void* pool();
  Cublas& cublas() const;
  // At least `count` of them.
  Memory ones(DType dtype, int64_t count);
  void multiply(const MatmulCall& call);

  int ordinal_;
  std::shared_ptr<const Gpu> gpu_;
  void* stream_;
  // The CUmemoryPool, if the device has them.
  std::shared_ptr<void> pool_;
  std::once_flag has_pool_;
  // Guards `ones_`.
  std::mutex mutex_;
  std::map<DType, std::pair<int64_t, Memory>> ones_;
};

}  // namespace cutline
