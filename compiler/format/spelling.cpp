#include "compiler/format/spelling.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace cutline {
namespace {

constexpr std::pair<std::string_view, DType> kOtherNames[] = {{"float64", DType::F64},
                                                              {"double", DType::F64},
                                                              {"fp64", DType::F64},
                                                              {"float32", DType::F32},
                                                              {"float", DType::F32},
                                                              {"fp32", DType::F32},
                                                              {"float16", DType::F16},
                                                              {"half", DType::F16},
                                                              {"fp16", DType::F16},
                                                              {"bfloat16", DType::BF16},
                                                              {"int64", DType::I64},
                                                              {"long", DType::I64},
                                                              {"int32", DType::I32},
                                                              {"int", DType::I32},
                                                              {"int16", DType::I16},
                                                              {"short", DType::I16},
                                                              {"int8", DType::I8},
                                                              {"uint8", DType::U8},
                                                              {"float8_e4m3fn", DType::F8E4M3},
                                                              {"float8_e4m3", DType::F8E4M3},
                                                              {"float8_e4m3fnuz", DType::F8E4M3},
                                                              {"float8_e5m2", DType::F8E5M2},
                                                              {"float8_e5m2fnuz", DType::F8E5M2}};

char lower_case(char letter) { return static_cast<char>(std::tolower(static_cast<unsigned char>(letter))); }

// Edit distance, ignoring case, in which swapping two neighbours is one slip.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t differs = lower_case(a[i - 1]) != lower_case(b[j - 1]) ? 1 : 0;
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + differs});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion_for(std::string_view word, std::span<const std::string_view> known) {
  constexpr size_t kLongestWord = 100;
  if (word.size() > kLongestWord) return "";
  size_t fewest = std::clamp<size_t>((word.size() + 1) / 3, 1, 3) + 1;
  std::string_view nearest;
  for (const std::string_view candidate : known) {
    if (std::max(word.size(), candidate.size()) - std::min(word.size(), candidate.size()) >= fewest) continue;
    const size_t slips = slips_between(word, candidate);
    if (slips < fewest && slips < word.size()) {
      fewest = slips;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "" : fmt::format("; did you mean '{}'?", nearest);
}

std::optional<DType> dtype_spelled(std::string_view word) {
  if (const auto dtype = dtype_named(word)) return dtype;
  std::string plain(word);
  std::ranges::transform(plain, plain.begin(), lower_case);
  for (const std::string_view prefix : {"torch.", "numpy.", "np."}) {
    if (plain.starts_with(prefix)) plain.erase(0, prefix.size());
  }
  for (const auto& [name, dtype] : kOtherNames) {
    if (name == plain) return dtype;
  }
  return dtype_named(plain);
}

std::string unknown_dtype_message(std::string_view word) {
  std::vector<std::string_view> known;
  std::string list;
  for (int dtype = 0; dtype <= static_cast<int>(DType::F8E5M2); ++dtype) {
    known.push_back(name_of(static_cast<DType>(dtype)));
    list += fmt::format("{}{}", list.empty() ? "" : " ", known.back());
  }
  for (const auto& other : kOtherNames) known.push_back(other.first);
  return fmt::format("unknown type '{}' (the types are {}){}", word, list, suggestion_for(word, known));
}

std::optional<int64_t> whole_number(double number) {
  if (number != std::trunc(number) || number < -0x1p63 || number >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(number);
}

}  // namespace cutline
