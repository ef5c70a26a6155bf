// The host for the CPU where no framework provides one: the system's memory, OpenMP and OpenBLAS.
#pragma once

#include "runtime/host.h"
#include "runtime/tensor.h"

namespace cutline {

class CpuHost : public Host {
 public:
  // By default OpenMP's number: OMP_NUM_THREADS, or one for each core. No result depends on it.
  explicit CpuHost(int threads = 0);

  Memory allocate(int64_t bytes) override;
  void matmul(const MatmulCall& call) override;
  void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) override;

  // A new buffer that holds the tensor as the program wants this input laid out.
  Memory lay_out(const Program& program, const Input& input, const Tensor& tensor);

 private:
  int threads() const;

  int threads_;
};

}  // namespace cutline
