// What the executor asks of the program that it runs in. The command line answers with malloc, OpenMP and
// OpenBLAS; a framework answers with its own allocator, threads, kernels and stream.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/program.h"

namespace cutline {

// Memory on the program's target. Dropping the last reference frees it, so nothing leaks on an error. On a
// GPU the kernels that use it may then still be queued: the deleter must free in the stream's order.
using Memory = std::shared_ptr<std::byte>;

// A buffer's contents in pinned host memory, piece by piece. Dropping the last reference frees them for
// reuse.
using HostCopy = std::shared_ptr<const std::vector<std::span<std::byte>>>;

// A batch of row-major matrices, or of their transposes, as BLAS describes them. Strides count elements.
struct MatrixLayout {
  bool transposed = false;
  int64_t pitch = 0, batch_stride = 0;

  int64_t offset_of(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_stride + (transposed ? column * pitch + row : row * pitch + column);
  }
};

// The layout of a [batch, rows, columns] tensor, if BLAS can describe it.
std::optional<MatrixLayout> matrix_layout_of(const TensorRef& tensor);

// An action::Matmul with its addresses worked out. The result is never transposed.
struct MatmulCall {
  struct Matrix : MatrixLayout {
    std::byte* data = nullptr;
  };

  MatmulSize size;
  DType result_type = DType::F32;
  Matrix lhs, rhs, result;
  const std::byte* bias = nullptr;
  bool accumulate = false;
  std::span<std::byte> workspace;
};

// Asks the system to back the whole huge pages inside a CPU buffer as such, which saves most of the time that
// first touches take. It is advice: nothing else changes, and the system may decline it.
void advise_huge_pages(std::byte* data, int64_t bytes);
constexpr int64_t kHugePageBytes = 2 << 20;

class Host {
 public:
  virtual ~Host() = default;

  // Uninitialised, and aligned to 16 bytes or more. Throws if there is no room.
  virtual Memory allocate(int64_t bytes) = 0;

  // The same for one of the program's buffers, for a host that cares what it will hold.
  virtual Memory allocate_buffer(BufferId /*buffer*/, int64_t bytes) { return allocate(bytes); }

  virtual void matmul(const MatmulCall& call) = 0;

  // Whether to call take_gradients().
  virtual bool takes_gradients_early() { return false; }

  // Backward is done with a buffer that holds gradients. If the host says that it has taken them, the buffer
  // is freed and their results are null.
  virtual bool take_gradients(BufferId /*buffer*/, const Memory& /*memory*/) { return false; }

  // CPU. Calls `body(begin, end)` on ranges that together cover [0, count) once. Ranges shorter than `grain`
  // are not worth a thread. `body` does not throw.
  virtual void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

  // `operands` point at their first elements. Returns one buffer for each of the call's results, null where
  // it is not wanted. By default a UserError that names the op.
  virtual std::vector<Memory> external(const action::External& call, std::span<const Memory> operands);

  // CUDA. The CUstream for all work; null is the default stream.
  virtual void* stream() { return nullptr; }

  // CUDA. A Control in the GPU's memory, if the host sets its seed and reads its fault itself. A pass then
  // does nothing but queue work, so it can be captured.
  virtual Memory control() { return nullptr; }

  // CUDA. A forward pass that would take the process's pinned memory past this is a BudgetError.
  virtual int64_t most_pinned_bytes() { return INT64_MAX; }
};

}  // namespace cutline
