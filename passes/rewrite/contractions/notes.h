// For the report: how a contraction runs, and why.
#pragma once

#include <string>
#include <vector>

namespace cutline {

struct ContractionNote {
  // The user's node, or a batch.
  std::string node;
  std::string choice;
};

using ContractionNotes = std::vector<ContractionNote>;

}  // namespace cutline
