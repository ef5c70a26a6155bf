#include "runtime/cuda/pinned_pool.h"

#include <algorithm>
#include <atomic>

#include "runtime/cuda/driver.h"
#include "runtime/error.h"

namespace cutline {
namespace {

constexpr int64_t kLargestSlab = int64_t{1} << 30;

std::atomic<int64_t> process_bytes = 0;

}  // namespace

PinnedPool::PinnedPool(int ordinal) : gpu_(ordinal) {
  const ContextScope scope(gpu_);
  CUstream stream = nullptr;
  check_cuda(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream for copies");
  stream_ = stream;
}

void PinnedPool::reserve(int64_t bytes, int64_t limit) {
  const std::scoped_lock lock(mutex_);
  int64_t lacking = pinned_size(bytes) - unused_bytes();
  if (lacking <= 0) return;
  if (const int64_t total = process_bytes += lacking; total > limit) {
    process_bytes -= lacking;
    throw BudgetError("offloading needs {} bytes of pinned memory in all, and host_memory leaves it {}",
                      total, limit);
  }
  const ContextScope scope(gpu_);
  while (lacking > 0) {
    const int64_t size = std::min(lacking, kLargestSlab);
    void* memory = nullptr;
    const CUresult status = driver().cuMemHostAlloc(&memory, size, CU_MEMHOSTALLOC_PORTABLE);
    if (status != CUDA_SUCCESS) {
      process_bytes -= lacking;
      check_cuda(status, fmt::format("pin {} bytes of host memory for offloading", bytes));
    }
    auto* const start = static_cast<std::byte*>(memory);
    slabs_.push_back({{start, static_cast<size_t>(size)}, {{start, size}}});
    lacking -= size;
  }
}

std::vector<HostCopy> PinnedPool::take(std::span<const int64_t> sizes, int64_t limit) {
  const std::scoped_lock lock(mutex_);
  int64_t total = 0;
  for (const int64_t size : sizes) total += pinned_size(size);
  reserve(total, limit);
  std::vector<HostCopy> copies;
  copies.reserve(sizes.size());
  for (const int64_t size : sizes) copies.push_back(take_one(size));
  return copies;
}

HostCopy PinnedPool::take_one(int64_t bytes) {
  using Pieces = std::vector<std::span<std::byte>>;
  Pieces pieces;
  std::vector<Slab*> owners;
  for (Slab& slab : slabs_) {
    while (bytes > 0 && !slab.unused.empty()) {
      const auto [start, room] = *slab.unused.begin();
      const int64_t size = std::min(bytes, room), taken = pinned_size(size);
      slab.unused.erase(start);
      if (taken < room) slab.unused.emplace(start + taken, room - taken);
      pieces.emplace_back(start, size);
      owners.push_back(&slab);
      bytes -= size;
    }
  }
  ensure(bytes == 0, "the pinned pool has less room than it reserved");
  return {new Pieces(std::move(pieces)), [this, owners = std::move(owners)](const Pieces* done) {
            const std::unique_ptr<const Pieces> owned(done);
            const std::scoped_lock lock(mutex_);
            for (size_t i = 0; i < owners.size(); ++i)
              owners[i]->give_back((*done)[i].data(), pinned_size(std::ssize((*done)[i])));
          }};
}

void PinnedPool::Slab::give_back(std::byte* start, int64_t bytes) {
  if (const auto next = unused.extract(start + bytes)) bytes += next.mapped();
  const auto after = unused.lower_bound(start);
  if (after != unused.begin() && std::prev(after)->first + std::prev(after)->second == start) {
    std::prev(after)->second += bytes;
  } else {
    unused.emplace(start, bytes);
  }
}

void PinnedPool::trim() {
  const std::scoped_lock lock(mutex_);
  const ContextScope scope(gpu_);
  check_cuda(driver().cuStreamSynchronize(static_cast<CUstream>(stream_)), "finish its copies");
  slabs_.remove_if([](const Slab& slab) {
    if (slab.unused.empty() || slab.unused.begin()->second < std::ssize(slab.memory)) return false;
    warn_on_failure(driver().cuMemFreeHost(slab.memory.data()), "unpin host memory");
    process_bytes -= std::ssize(slab.memory);
    return true;
  });
}

int64_t PinnedPool::unused_bytes() const {
  const std::scoped_lock lock(mutex_);
  int64_t bytes = 0;
  for (const Slab& slab : slabs_) {
    for (const auto& [start, size] : slab.unused) bytes += size;
  }
  return bytes;
}

PinnedPool& pinned_pool(int ordinal) { return lasting<PinnedPool>(ordinal); }

int64_t pinned_bytes() { return process_bytes; }

}  // namespace cutline
