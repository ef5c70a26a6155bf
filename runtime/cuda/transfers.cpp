#include "runtime/cuda/transfers.h"

#include <algorithm>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/pinned_pool.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// About a millisecond, which is as long as the script's own copies then wait for the link.
constexpr size_t kLargestPiece = 64 << 20;

CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }

// It happens once the stream has done all that it has been given so far.
std::shared_ptr<void> event_after(void* stream) {
  CUevent made = nullptr;
  check_cuda(driver().cuEventCreate(&made, CU_EVENT_DISABLE_TIMING), "make an event");
  std::shared_ptr<void> event(made, [&cuda = driver()](CUevent done) {
    warn_on_failure(cuda.cuEventDestroy(done), "destroy an event");
  });
  check_cuda(driver().cuEventRecord(made, as_stream(stream)), "record an event");
  return event;
}

CUresult wait_for(void* stream, const std::shared_ptr<void>& event) {
  return driver().cuStreamWaitEvent(as_stream(stream), static_cast<CUevent>(event.get()), 0);
}

}  // namespace

Transfers::Transfers(int ordinal, void* stream) : stream_(stream), copies_(pinned_pool(ordinal).stream()) {}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver was opened before the first copy.
Transfers::~Transfers() {
  if (is_broken_off_) {
    warn_on_failure(driver().cuStreamSynchronize(as_stream(copies_)), "finish its copies");
  } else if (!in_flight_.empty()) {
    warn_on_failure(wait_for(stream_, in_flight_.back().second), "wait for a copy");
  }
}

void Transfers::to_host(BufferId buffer, const std::byte* from, const HostCopy& to) {
  copy(buffer, to, [&](std::span<std::byte> piece, size_t offset) {
    check_cuda(driver().cuMemcpyDtoHAsync(piece.data(), device_pointer(from + offset), piece.size(),
                                          as_stream(copies_)),
               "copy to the host");
  });
}

void Transfers::to_device(BufferId buffer, const HostCopy& from, std::byte* to) {
  copy(buffer, from, [&](std::span<std::byte> piece, size_t offset) {
    check_cuda(driver().cuMemcpyHtoDAsync(device_pointer(to + offset), piece.data(), piece.size(),
                                          as_stream(copies_)),
               "copy from the host");
  });
}

void Transfers::copy(BufferId buffer, const HostCopy& on_host,
                     const std::function<void(std::span<std::byte>, size_t)>& queue) {
  check_cuda(wait_for(copies_, event_after(stream_)), "order a copy");
  is_broken_off_ = true;
  size_t offset = 0;
  for (std::span<std::byte> rest : *on_host) {
    while (!rest.empty()) {
      const size_t size = std::min(rest.size(), kLargestPiece);
      queue(rest.first(size), offset);
      rest = rest.subspan(size);
      offset += size;
    }
  }
  in_flight_.emplace_back(buffer, event_after(copies_));
  is_broken_off_ = false;
}

void Transfers::wait(BufferId buffer) {
  const auto last = std::ranges::find(in_flight_, buffer, [](const auto& each) { return each.first; });
  ensure(last != in_flight_.end(), "a wait has no copy");
  check_cuda(wait_for(stream_, last->second), "wait for a copy");
  in_flight_.erase(in_flight_.begin(), last + 1);
}

}  // namespace cutline
