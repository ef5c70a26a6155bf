#include "runtime/host.h"

#include <sys/mman.h>

#include "runtime/error.h"

namespace cutline {

std::optional<MatrixLayout> matrix_layout_of(const TensorRef& tensor) {
  const Shape& shape = tensor.type.shape;
  const Strides& strides = tensor.strides;
  for (const bool transposed : {false, true}) {
    const int outer = transposed ? 2 : 1;
    const int inner = transposed ? 1 : 2;
    // The stride of a dimension of size 1 is arbitrary, but BLAS checks it all the same.
    const int64_t pitch = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && pitch >= shape[inner]) {
      return MatrixLayout{transposed, pitch, shape[0] == 1 ? 0 : strides[0]};
    }
  }
  return std::nullopt;
}

void advise_huge_pages(std::byte* data, int64_t bytes) {
  void* start = data;
  if (size_t room = bytes; std::align(kHugePageBytes, kHugePageBytes, start, room))
    ::madvise(start, room - room % kHugePageBytes, MADV_HUGEPAGE);
}

void Host::parallel_for(int64_t count, int64_t /*grain*/, const std::function<void(int64_t, int64_t)>& body) {
  body(0, count);
}

std::vector<Memory> Host::external(const action::External& call, std::span<const Memory> /*operands*/) {
  throw UserError("node '{}' calls '{}', which only a framework's own kernels can run", call.node, call.op);
}

}  // namespace cutline
