// How reports and messages write figures and names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace cutline {

// "3.29 GB", to three digits.
std::string format_size(int64_t bytes);

// "12.3 ms", to three digits.
std::string format_seconds(double seconds);

// "2.53 TFLOP", to three digits.
std::string format_flops(double flops);

// `text` with its control characters written as \xNN, so that a name cannot drive the terminal.
std::string printable(std::string_view text);

// Lines of cells, in columns as wide as their widest cell.
class TextTable {
 public:
  // One letter for each column: 'l' or 'r', the side to align to.
  explicit TextTable(std::string alignment) : alignment_(std::move(alignment)) {}

  void add(std::vector<std::string> cells);
  // Each line is indented by two spaces.
  std::string text() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace cutline
