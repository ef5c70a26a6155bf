// What the link between the card and the host does during a step, as the model predicts it.
#pragma once

#include "passes/plan.h"

namespace cutline {

struct LinkCopy {
  ValueId value = kNone;
  // As the user knows it.
  std::string name;
  int64_t bytes = 0;
  Transfer transfer;
};

// In the order in which they have the link.
std::vector<LinkCopy> link_copies(const Plan& plan);

// The timeline, and the time that is not hidden. Empty if nothing is offloaded.
std::string link_section(const Plan& plan, bool all);

// When one value travels, and how long the card waits for it.
std::string journey_of(std::span<const LinkCopy> copies, ValueId value);

}  // namespace cutline
