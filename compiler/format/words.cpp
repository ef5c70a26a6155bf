#include "compiler/format/words.h"

#include <algorithm>
#include <cmath>
#include <span>

#include <fmt/core.h>

namespace cutline {
namespace {

// Each unit is a thousand of the one before.
std::string in_units(double amount, std::span<const std::string_view> units) {
  size_t unit = 0;
  for (; std::abs(amount) >= 999.5 && unit + 1 < units.size(); ++unit) amount /= 1000;
  const double size = std::abs(amount);
  return fmt::format("{:.{}f} {}", amount,
                     size == 0 || size >= 99.95 ? 0
                     : size >= 9.995            ? 1
                                                : 2,
                     units[unit]);
}

// Counts UTF-8 characters, not bytes.
size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string format_seconds(double seconds) {
  constexpr std::string_view kUnits[] = {"ns", "us", "ms", "s"};
  return in_units(seconds * 1e9, kUnits);
}

std::string format_size(int64_t bytes) {
  constexpr std::string_view kUnits[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto size = static_cast<double>(bytes);
  int unit = 0;
  for (; std::abs(size) >= 999.5; ++unit) size /= 1000;
  const int decimals = unit == 0 || std::abs(size) >= 99.95 ? 0 : std::abs(size) >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", size, decimals, kUnits[unit]);
}

std::string format_flops(double flops) {
  constexpr std::string_view kUnits[] = {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"};
  return in_units(flops, kUnits);
}

std::string printable(std::string_view text) {
  std::string safe;
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == 0x7f) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += static_cast<char>(byte);
    }
  }
  return safe;
}

void TextTable::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  cells.resize(alignment_.size());
  rows_.push_back(std::move(cells));
}

std::string TextTable::text() const {
  std::vector<size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += "  " + (alignment_[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace cutline
