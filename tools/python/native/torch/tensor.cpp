#include "tools/python/native/torch/tensor.h"

#include "runtime/error.h"

namespace cutline::torch {
namespace {

// A Memory's deleter, from which std::get_deleter gives the tensor back.
struct Keeper {
  void operator()(std::byte* /*data*/) { tensor = {}; }
  Tensor tensor;
};

template <typename T>
T ask(Status (*getter)(Handle, T*), Handle handle) {
  T answer{};
  check(getter(handle, &answer), "describe a tensor");
  return answer;
}

Tensor allocate(int32_t dtype, std::span<const int64_t> shape, const Strides& strides, Device device) {
  Handle handle = nullptr;
  const Status status = abi().empty_strided(std::ssize(shape), shape.data(), strides.data(), dtype,
                                            device.type, device.index, &handle);
  if (status != 0 && !abi().last_error)
    throw OutOfMemory("out of memory; PyTorch has written its allocator's message to standard error");
  check(status, "allocate a tensor");
  return Tensor(handle);
}

}  // namespace

Tensor Tensor::empty(const TensorType& type, const Strides& strides, Device device) {
  return allocate(abi().code_of(type.dtype), type.shape, strides, device);
}

Tensor Tensor::over(const std::byte* data, DType dtype, std::span<const int64_t> shape,
                    std::span<const int64_t> strides, Device device, const Memory& owner) {
  const Abi::Deleter let_go = [](void* /*data*/, void* kept) { delete static_cast<Memory*>(kept); };
  Handle handle = nullptr;
  check(abi().from_blob(const_cast<std::byte*>(data), std::ssize(shape), shape.data(), strides.data(), 0,
                        abi().code_of(dtype), device.type, device.index, &handle, abi().strided_layout,
                        nullptr, 0, owner ? let_go : nullptr, owner ? new Memory(owner) : nullptr),
        "wrap memory as a tensor");
  return Tensor(handle);
}

Tensor Tensor::share() const { return Tensor(ask(abi().share_tensor, get())); }

Tensor Tensor::as_unsigned() const {
  Handle handle = nullptr;
  check(abi().from_blob(data(), std::ssize(shape()), shape().data(), strides().data(), 0, abi().unsigned_64,
                        device().type, device().index, &handle, abi().strided_layout, nullptr, 0, nullptr,
                        nullptr),
        "wrap memory as a tensor");
  return Tensor(handle);
}

Tensor Tensor::reinterpret(const Shape& shape, const Strides& strides, int64_t offset) const {
  Handle handle = nullptr;
  check(abi().reinterpret(get(), std::ssize(shape), shape.data(), strides.data(), offset, &handle),
        "view a tensor");
  return Tensor(handle);
}

std::byte* Tensor::data() const { return static_cast<std::byte*>(ask(abi().get_data, get())); }

std::span<const int64_t> Tensor::shape() const {
  return {ask(abi().get_sizes, get()), static_cast<size_t>(ask(abi().get_rank, get()))};
}

std::span<const int64_t> Tensor::strides() const {
  return {ask(abi().get_strides, get()), static_cast<size_t>(ask(abi().get_rank, get()))};
}

Device Tensor::device() const {
  const int32_t type = ask(abi().get_device_type, get());
  return {type, type == abi().cpu ? -1 : ask(abi().get_device_index, get())};
}

int64_t Tensor::element_size() const {
  return static_cast<int64_t>(abi().element_size(ask(abi().get_dtype, get())));
}

bool Tensor::has_dtype(DType dtype) const { return ask(abi().get_dtype, get()) == abi().code_of(dtype); }

bool Tensor::has_strides(const Strides& wanted) const {
  const std::span sizes = shape(), steps = strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && steps[dim] != wanted[dim]) return false;
  }
  return true;
}

void Tensor::copy_from(const Tensor& source) const {
  check(abi().copy(get(), source.get(), 0), "copy a tensor");
}

Memory memory_of(Tensor tensor) {
  std::byte* const data = tensor.data();
  return {data, Keeper{std::move(tensor)}};
}

const Tensor& owner_of(const Memory& memory) {
  const Keeper* keeper = std::get_deleter<Keeper>(memory);
  ensure(keeper != nullptr, "a buffer did not come from PyTorch");
  return keeper->tensor;
}

Tensor tensor_at(const Memory& memory, const TensorType& type, const Strides& strides, Device device) {
  if (type.elements() == 0) return Tensor::empty(type, strides, device);
  const Tensor& owner = owner_of(memory);
  // A buffer that is reused for another type has no storage of that type to share.
  if (!owner.has_dtype(type.dtype))
    return Tensor::over(memory.get(), type.dtype, type.shape, strides, device, memory);
  return owner.reinterpret(type.shape, strides, (memory.get() - owner.data()) / size_of(type.dtype));
}

bool is_usable(const Tensor& tensor, const Strides& strides, Device device) {
  return tensor.has_strides(strides) && reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0 &&
         tensor.device() == device;
}

Tensor usable_copy(const Tensor& tensor, const Strides& strides, Device device) {
  Shape shape(tensor.shape().begin(), tensor.shape().end());
  Tensor copy = allocate(ask(abi().get_dtype, tensor.get()), shape, strides, device);
  // PyTorch refuses to write along a dimension that repeats one element.
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (strides[dim] == 0) shape[dim] = std::min<int64_t>(shape[dim], 1);
  }
  copy.reinterpret(shape, strides)
      .copy_from(tensor.reinterpret(shape, {tensor.strides().begin(), tensor.strides().end()}));
  return copy;
}

}  // namespace cutline::torch
