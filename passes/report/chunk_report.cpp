#include "passes/report/chunk_report.h"

#include <algorithm>

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "passes/options.h"

namespace cutline {
namespace {

std::string_view described(Chunked::Backward backward) {
  constexpr std::string_view kTexts[] = {"forward only", "gradients made in forward",
                                         "recomputed in backward"};
  return kTexts[static_cast<int>(backward)];
}

}  // namespace

std::string_view name_of(Chunked::Backward backward) {
  constexpr std::string_view kNames[] = {"absent", "scales", "recomputes"};
  return kNames[static_cast<int>(backward)];
}

std::string chunked_section(const std::vector<Chunked>& chunked, bool all) {
  if (chunked.empty()) return "";
  TextTable table("rllll");
  for (auto first = chunked.begin(); first != chunked.end();) {
    const auto last = std::find_if(first + 1, chunked.end(), [&](const Chunked& each) {
      return all || each.type != first->type || each.chunk_rows != first->chunk_rows ||
             each.backward != first->backward;
    });
    table.add(
        {format_size(first->type.bytes()),
         last - first == 1 ? first->value : fmt::format("{} and {} more", first->value, last - first - 1),
         to_string(first->type), fmt::format("{} of {} rows at a time", first->chunk_rows, first->rows),
         std::string(described(first->backward))});
    first = last;
  }
  return fmt::format("Chunked, so never held whole:\n{}\n", table.text());
}

}  // namespace cutline
