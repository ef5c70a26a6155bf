// What the reports say about chunking.
#pragma once

#include <string>
#include <string_view>

#include "passes/rewrite/chunk/notes.h"

namespace cutline {

// "scales", "recomputes" or "absent".
std::string_view name_of(Chunked::Backward backward);

// A table and a blank line, or nothing. Equal layers share a row unless `all` is set.
std::string chunked_section(const std::vector<Chunked>& chunked, bool all);

}  // namespace cutline
