#include "tools/cli/progress.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <string>

#include <fmt/core.h>
#include <unistd.h>

namespace cutline {
namespace {

void tick(const std::stop_token& stop, std::string_view activity) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  std::string line;
  for (int seconds = 1;; ++seconds) {
    if (sleeper.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) break;
    line = fmt::format("cutline: {}, {} s", activity, seconds);
    std::fprintf(stderr, "\r%s", line.c_str());
  }
  if (!line.empty()) std::fprintf(stderr, "\r%*s\r", static_cast<int>(line.size()), "");
}

}  // namespace

Progress::Progress(std::string_view activity) {
  if (::isatty(STDERR_FILENO)) ticker_ = std::jthread(tick, activity);
}

}  // namespace cutline
