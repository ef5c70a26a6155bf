#include "runtime/standalone/system_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

#include <sys/resource.h>

#include "runtime/error.h"

namespace cutline {
namespace {

// The number after `label` on the first line that starts with it. A limit of "max" is no number.
std::optional<int64_t> number_in(const char* path, std::string_view label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) return number;
  }
  return std::nullopt;
}

int64_t own_bytes(std::string_view label) { return 1024 * number_in("/proc/self/status", label).value_or(0); }

std::string in_gigabytes(int64_t bytes) { return fmt::format("{:.2f} GB", static_cast<double>(bytes) / 1e9); }

}  // namespace

int64_t available_memory_bytes() {
  int64_t available = std::numeric_limits<int64_t>::max();
  const int64_t swap = 1024 * number_in("/proc/meminfo", "SwapFree:").value_or(0);
  if (const auto free = number_in("/proc/meminfo", "MemAvailable:")) available = 1024 * *free;
  // A container's limit, under cgroup v2 and v1. Its usage includes caches that can be dropped, so only this
  // process's own is taken off.
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (const auto limit = number_in(path)) available = std::min(available, *limit - own_bytes("RssAnon:"));
  }
  available += std::min(swap, std::numeric_limits<int64_t>::max() - std::max<int64_t>(available, 0));
  if (rlimit limit{}; ::getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    available = std::min(available, static_cast<int64_t>(limit.rlim_cur) - own_bytes("VmSize:"));
  }
  return std::max<int64_t>(available, 0);
}

int64_t peak_resident_bytes() { return own_bytes("VmHWM:"); }

void require_memory(std::string_view who, std::string_view kind, int64_t needed, int64_t available) {
  if (needed <= available) return;
  throw SystemError("{} needs {} of {}, but only {} is available", who, in_gigabytes(needed), kind,
                    in_gigabytes(available));
}

}  // namespace cutline
