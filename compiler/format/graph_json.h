// Reads and writes graph files, as docs/graph-format.md describes them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "compiler/format/trace.h"

namespace cutline {

constexpr int kGraphFormatVersion = 1;

constexpr int64_t kMostGraphFileBytes = int64_t{1} << 30;
constexpr int64_t kMostGraphNodes = 4'000'000;
constexpr int kMostRank = 32;

// A UserError starts with `where` and the line. Ops are checked later, by lower().
Trace parse_trace(std::string_view text, std::string_view where);

// "-" is standard input.
Trace read_trace(const std::filesystem::path& path);

struct GraphFile {
  std::string bytes;
  // What messages call it.
  std::string where;
};

GraphFile read_graph_file(const std::filesystem::path& path);

// One input or node a line.
std::string write_trace(const Trace& trace);

// As JSON: ["%x", 2.0].
std::string to_string(const Argument& argument);

}  // namespace cutline
