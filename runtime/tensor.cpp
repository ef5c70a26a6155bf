#include "runtime/tensor.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "runtime/error.h"

namespace cutline {
namespace {

template <typename T>
T& element(const Tensor& tensor, int64_t index) {
  return reinterpret_cast<T*>(tensor.data())[index];
}

int64_t saturate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return value <= -0x1p63 ? std::numeric_limits<int64_t>::min() : static_cast<int64_t>(value);
}

[[noreturn]] void refuse(DType dtype) {
  throw UserError("{} tensors can be planned for, but not computed on", name_of(dtype));
}

}  // namespace

Tensor::Tensor(TensorType type) : type_(std::move(type)) {
  constexpr int64_t kAlignment = 64;
  const int64_t bytes = round_up(type_.bytes() + 1, kAlignment);
  void* memory = std::aligned_alloc(kAlignment, bytes);
  if (!memory) throw SystemError("out of memory for a tensor of type {}", to_string(type_));
  data_.reset(static_cast<std::byte*>(std::memset(memory, 0, bytes)), std::free);
}

double Tensor::real(int64_t index) const {
  switch (type_.dtype) {
    case DType::F64:
      return element<double>(*this, index);
    case DType::F32:
      return element<float>(*this, index);
    case DType::F16:
      return from_f16(element<uint16_t>(*this, index));
    case DType::BF16:
      return from_bf16(element<uint16_t>(*this, index));
    default:
      return static_cast<double>(integer(index));
  }
}

int64_t Tensor::integer(int64_t index) const {
  if (is_float8(type_.dtype)) refuse(type_.dtype);
  switch (type_.dtype) {
    case DType::I64:
      return element<int64_t>(*this, index);
    case DType::I32:
      return element<int32_t>(*this, index);
    case DType::I16:
      return element<int16_t>(*this, index);
    case DType::I8:
      return element<int8_t>(*this, index);
    case DType::U8:
      return element<uint8_t>(*this, index);
    case DType::Bool:
      return element<uint8_t>(*this, index) != 0;
    default:
      return saturate(real(index));
  }
}

void Tensor::set_real(int64_t index, double value) {
  if (is_float8(type_.dtype)) refuse(type_.dtype);
  switch (type_.dtype) {
    case DType::F64:
      element<double>(*this, index) = value;
      break;
    case DType::F32:
      element<float>(*this, index) = static_cast<float>(value);
      break;
    case DType::F16:
      element<uint16_t>(*this, index) = to_f16(static_cast<float>(value));
      break;
    case DType::BF16:
      element<uint16_t>(*this, index) = to_bf16(static_cast<float>(value));
      break;
    case DType::Bool:
      element<uint8_t>(*this, index) = value != 0;
      break;
    default:
      set_integer(index, saturate(value));
  }
}

void Tensor::set_integer(int64_t index, int64_t value) {
  switch (type_.dtype) {
    case DType::I64:
      element<int64_t>(*this, index) = value;
      break;
    case DType::I32:
      element<uint32_t>(*this, index) = value;
      break;
    case DType::I16:
      element<uint16_t>(*this, index) = value;
      break;
    case DType::I8:
    case DType::U8:
      element<uint8_t>(*this, index) = value;
      break;
    case DType::Bool:
      element<uint8_t>(*this, index) = value != 0;
      break;
    case DType::F64:
      set_real(index, static_cast<double>(value));
      break;
    default:
      set_real(index, static_cast<float>(value));
  }
}

}  // namespace cutline
