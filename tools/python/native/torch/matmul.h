// Matmuls on PyTorch's threads and by its own kernels, but for f32 on processors where its BLAS is slow.
#pragma once

#include "runtime/host.h"
#include "tools/python/native/torch/abi.h"

namespace cutline::torch {

// The operands and the result have one type.
void multiply(const MatmulCall& call, Device device);

// For f32 and f64. Where there are enough tiles, each thread takes whole ones, so that a result is cleared,
// given its bias and summed while it is in the cache. PyTorch's BLAS does better alone on a batch, a
// transposed `lhs` or a thin product.
void multiply_on_cpu(const MatmulCall& call, Device device);

// For 16-bit operands on the CPU: converts them to f32 a piece at a time, in the call's workspace.
void multiply_widened(const MatmulCall& call, Device device);

// Shows a matmul in PyTorch's profiler under the op's usual name, since the C ABI goes round the dispatcher.
class MatmulRecord {
 public:
  explicit MatmulRecord(const MatmulCall& call);
  MatmulRecord(const MatmulRecord&) = delete;
  MatmulRecord& operator=(const MatmulRecord&) = delete;
  ~MatmulRecord() { abi().end_record(record_); }

 private:
  void* record_ = nullptr;
};

// Runs `work` once on each of at most `most` of PyTorch's threads, giving it the thread's number.
void on_threads(int64_t most, const std::function<void(int64_t)>& work);

int64_t thread_count();

}  // namespace cutline::torch
