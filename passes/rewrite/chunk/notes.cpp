#include "passes/rewrite/chunk/notes.h"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/format/words.h"

namespace cutline {

std::string kept_whole_lines(const std::vector<KeptWhole>& kept) {
  constexpr size_t kMostKeptLines = 4;
  std::string text;
  for (size_t i = 0; i < std::min(kept.size(), kMostKeptLines); ++i) {
    const KeptWhole& each = kept[i];
    text += fmt::format("'{}' ({}, {}) cannot be chunked: the {} '{}' keeps it whole.\n",
                        printable(each.value), to_string(each.type), format_size(each.type.bytes()),
                        each.cause == KeptWhole::Cause::Output ? "output" : "recompute mark on",
                        printable(each.culprit));
  }
  if (kept.size() > kMostKeptLines) text += fmt::format("Nor can {} more.\n", kept.size() - kMostKeptLines);
  return text;
}

}  // namespace cutline
