// Tensors in host memory, as the command line and the reference interpreter hold them.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "runtime/shape.h"

namespace cutline {

// Row-major and 64-byte aligned. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  // The elements start as zero.
  explicit Tensor(TensorType type);
  Tensor(TensorType type, std::shared_ptr<std::byte> data) : type_(std::move(type)), data_(std::move(data)) {}

  const TensorType& type() const { return type_; }
  std::byte* data() const { return data_.get(); }

  // Elements by flat index, converted as the Convert op does: through f32 into a 16-bit float; from a
  // float into an integer by truncating, saturating to i64 (NaN gives 0) and then wrapping.
  double real(int64_t index) const;
  int64_t integer(int64_t index) const;
  void set_real(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

 private:
  TensorType type_;
  std::shared_ptr<std::byte> data_;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace cutline
