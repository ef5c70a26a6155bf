// The pinned host memory in which one GPU's offloaded buffers wait. Pinning is several times slower than
// copying, so the pool keeps what it has pinned.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "runtime/cuda/gpu.h"
#include "runtime/host.h"

namespace cutline {

class PinnedPool {
 public:
  explicit PinnedPool(int ordinal);

  // The CUstream for every copy to or from the pool. Its order is what lets memory be reused with no wait.
  void* stream() const { return stream_; }

  // Pins what it lacks of that many unused bytes. A BudgetError if that would take the process's pools past
  // `limit`, and a SystemError if the system refuses.
  void reserve(int64_t bytes, int64_t limit);
  // Room for buffers of these sizes, with the same errors.
  std::vector<HostCopy> take(std::span<const int64_t> sizes, int64_t limit);
  // Unpins what nothing uses.
  void trim();

  int64_t unused_bytes() const;

 private:
  // One copy cannot span two of them.
  struct Slab {
    void give_back(std::byte* start, int64_t bytes);

    std::span<std::byte> memory;
    // The stretches that nothing uses, by their starts. No two touch.
    std::map<std::byte*, int64_t> unused;
  };

  HostCopy take_one(int64_t bytes);

  Gpu gpu_;
  void* stream_ = nullptr;
  mutable std::recursive_mutex mutex_;
  std::list<Slab> slabs_;
};

PinnedPool& pinned_pool(int ordinal);

// By all of the process's pools.
int64_t pinned_bytes();

}  // namespace cutline
