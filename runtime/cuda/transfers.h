// One pass's copies between a GPU and its pinned pool. The GPU's context must be current throughout.
#pragma once

#include <deque>

#include "runtime/host.h"

namespace cutline {

class Transfers {
 public:
  // `stream` is the CUstream of the pass's other work.
  Transfers(int ordinal, void* stream);
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  // A pass that fails frees its buffers next, so the stream waits for any copy that is left.
  ~Transfers();

  void to_host(BufferId buffer, const std::byte* from, const HostCopy& to);
  void to_device(BufferId buffer, const HostCopy& from, std::byte* to);
  void wait(BufferId buffer);

 private:
  // Calls `queue(piece, its offset in the buffer)` for each piece.
  void copy(BufferId buffer, const HostCopy& on_host,
            const std::function<void(std::span<std::byte>, size_t)>& queue);

  void *stream_, *copies_;
  // In order, each with the CUevent of its end.
  std::deque<std::pair<BufferId, std::shared_ptr<void>>> in_flight_;
  // Whether a copy was begun and has no such event.
  bool is_broken_off_ = false;
};

}  // namespace cutline
