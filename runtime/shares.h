// Divides the items of a parallel loop among its workers.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

namespace cutline {

// Each worker begins with its own stretch, so that from loop to loop it finds its data in its own caches.
// It then helps with the others', so that one on a busy core does not hold up the rest.
class Shares {
 public:
  // Items go out in ranges of `length`, the last of which may be shorter.
  Shares(int64_t count, int64_t length, int64_t most_workers);

  // No more than there are ranges.
  int64_t workers() const { return std::ssize(shares_); }

  // Returns when no range is left to begin. Any of the workers can do them all.
  void work(int64_t worker, const std::function<void(int64_t begin, int64_t end)>& body);

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  int64_t length_;
  std::vector<Share> shares_;
};

// The length of range that gives each thread several, and none of fewer than `grain` items.
int64_t range_length(int64_t count, int64_t grain, int64_t threads);

}  // namespace cutline
