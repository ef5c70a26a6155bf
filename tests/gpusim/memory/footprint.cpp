#include "memory/footprint.h"

#include <algorithm>

namespace gpusim {

const char* verb_for(Use use) {
  constexpr const char* kVerbs[] = {"reads", "atomically updates", "writes", "allocates", "frees"};
  return kVerbs[static_cast<size_t>(use)];
}

Footprint::Footprint(std::initializer_list<Touch> touches) {
  for (const Touch& touch : touches) add(touch);
  tidy();
}

void Footprint::add(const Touch& touch) {
  const Range range{touch.address, touch.address + touch.bytes};
  if (range.end <= range.start) return;
  std::vector<Range>& ranges = ranges_[static_cast<size_t>(touch.use)];
  if (!ranges.empty() && ranges.back().start <= range.start && range.start <= ranges.back().end) {
    ranges.back().end = std::max(ranges.back().end, range.end);
    return;
  }
  ranges.push_back(range);
  if (--additions_until_tidy_ == 0) tidy();
}

void Footprint::tidy() {
  additions_until_tidy_ = kFewRanges;
  for (std::vector<Range>& ranges : ranges_) {
    std::ranges::sort(ranges, {}, &Range::start);
    std::vector<Range> joined;
    for (const Range& range : ranges) {
      if (joined.empty() || joined.back().end < range.start) joined.push_back(range);
      joined.back().end = std::max(joined.back().end, range.end);
    }
    ranges = std::move(joined);
    additions_until_tidy_ += ranges.size();
  }
}

std::optional<uint64_t> Footprint::first_shared(const std::vector<Range>& few,
                                                const std::vector<Range>& many) {
  if (few.size() > many.size()) return first_shared(many, few);
  for (const Range& range : few) {
    const auto next = std::ranges::upper_bound(many, range.start, {}, &Range::end);
    if (next != many.end() && next->start < range.end) return std::max(range.start, next->start);
  }
  return std::nullopt;
}

std::optional<Clash> Footprint::clash_with(const Footprint& other) const {
  for (size_t i = 0; i < kUses; ++i) {
    for (size_t j = 0; j < kUses && !ranges_[i].empty(); ++j) {
      const auto ours = static_cast<Use>(i), theirs = static_cast<Use>(j);
      if (ours == theirs && ours <= Use::Atomic) continue;
      if (const auto address = first_shared(ranges_[i], other.ranges_[j]))
        return Clash{*address, ours, theirs};
    }
  }
  return std::nullopt;
}

}  // namespace gpusim
