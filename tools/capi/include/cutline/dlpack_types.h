// Element types as DLPack spells them.
#pragma once

#include <optional>

#include "runtime/dtype.h"

namespace cutline {

// A DLDataTypeCode.
constexpr uint8_t dlpack_code(DType dtype) {
  constexpr uint8_t kCodes[] = {2, 2, 2, 4, 0, 0, 0, 0, 1, 6, 10, 12};
  return kCodes[static_cast<int>(dtype)];
}

inline std::optional<DType> dtype_from_dlpack(int code, int bits, int lanes) {
  for (int index = 0; index <= static_cast<int>(DType::F8E5M2); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (dlpack_code(dtype) == code && size_of(dtype) * 8 == bits && lanes == 1) return dtype;
  }
  return std::nullopt;
}

}  // namespace cutline
