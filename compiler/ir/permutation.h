#pragma once

#include <span>
#include <vector>

namespace cutline {

// The order that undoes a permutation by `order`.
inline std::vector<int> inverse_of(std::span<const int> order) {
  std::vector<int> inverse(order.size());
  for (int place = 0; place < std::ssize(order); ++place) inverse[order[place]] = place;
  return inverse;
}

}  // namespace cutline
