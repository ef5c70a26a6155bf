#include "runtime/shares.h"

#include <algorithm>

#include "runtime/shape.h"

namespace cutline {

Shares::Shares(int64_t count, int64_t length, int64_t most_workers)
    : length_(length), shares_(std::clamp<int64_t>(ceil_div(count, length), 1, most_workers)) {
  const int64_t ranges = ceil_div(count, length);
  for (int64_t worker = 0; worker < workers(); ++worker) {
    shares_[worker].next.store(ranges * worker / workers() * length, std::memory_order_relaxed);
    shares_[worker].end = std::min(count, ranges * (worker + 1) / workers() * length);
  }
}

void Shares::work(int64_t worker, const std::function<void(int64_t, int64_t)>& body) {
  for (int64_t turn = 0; turn < workers(); ++turn) {
    auto& [next, end] = shares_[(worker + turn) % workers()];
    // Looking first spares a finished share's cache line a write from every worker.
    for (int64_t begin = 0;
         next.load(std::memory_order_relaxed) < end && (begin = next.fetch_add(length_)) < end;)
      body(begin, std::min(end, begin + length_));
  }
}

int64_t range_length(int64_t count, int64_t grain, int64_t threads) {
  return std::max({grain, ceil_div(count, 8 * threads), int64_t{1}});
}

}  // namespace cutline
