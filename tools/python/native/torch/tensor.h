// PyTorch's tensors, and their memory as the executor holds it.
#pragma once

#include "runtime/host.h"
#include "tools/python/native/torch/abi.h"

namespace cutline::torch {

// Owns one reference.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(Handle handle) : handle_(handle) {}

  // Throws std::bad_alloc if there is no room.
  static Tensor empty(const TensorType& type, const Strides& strides, Device device);
  // Over memory that something else keeps alive, or else `owner` does.
  static Tensor over(const std::byte* data, DType dtype, std::span<const int64_t> shape,
                     std::span<const int64_t> strides, Device device, const Memory& owner = nullptr);

  Handle get() const { return handle_.get(); }
  Handle release() { return handle_.release(); }
  Tensor share() const;
  // The same i64 elements as uint64, a type that only seeds have. This tensor must outlive the result.
  Tensor as_unsigned() const;
  // Another tensor on the same storage, starting `offset` elements further on.
  Tensor reinterpret(const Shape& shape, const Strides& strides, int64_t offset = 0) const;

  std::byte* data() const;
  std::span<const int64_t> shape() const;
  std::span<const int64_t> strides() const;
  Device device() const;
  int64_t element_size() const;
  bool has_dtype(DType dtype) const;
  // Strides of size-1 dimensions do not matter.
  bool has_strides(const Strides& wanted) const;

  void copy_from(const Tensor& source) const;

 private:
  struct Delete {
    void operator()(Handle handle) const { abi().delete_tensor(handle); }
  };
  std::unique_ptr<OpaqueTensor, Delete> handle_;
};

// Memory that starts at the tensor's first element, and keeps the tensor alive.
Memory memory_of(Tensor tensor);

// The tensor behind any Memory that came from memory_of.
const Tensor& owner_of(const Memory& memory);

// The tensor whose first element `memory` points at.
Tensor tensor_at(const Memory& memory, const TensorType& type, const Strides& strides, Device device);

// Whether kernels can use the tensor as it is.
bool is_usable(const Tensor& tensor, const Strides& strides, Device device);

// A copy, of the same element type and shape, that they can.
Tensor usable_copy(const Tensor& tensor, const Strides& strides, Device device);

}  // namespace cutline::torch
