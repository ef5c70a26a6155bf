// Makes sense of the words that people type.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/dtype.h"

namespace cutline {

// "; did you mean 'shape'?" if one of `known` is a few slips away from `word`, and otherwise "".
std::string suggestion_for(std::string_view word, std::span<const std::string_view> known);

// Our names, and PyTorch's and NumPy's: "f32", "float32", "torch.bfloat16", "long".
std::optional<DType> dtype_spelled(std::string_view word);

// Says that `word` is no type, and which ones there are.
std::string unknown_dtype_message(std::string_view word);

// `number` as an integer, if it is a whole number that fits: 768.0.
std::optional<int64_t> whole_number(double number);

}  // namespace cutline
