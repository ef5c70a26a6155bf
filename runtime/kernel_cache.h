// Compiled kernels, kept on disk between runs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cutline {

// $CUTLINE_CACHE_DIR, else $XDG_CACHE_HOME/cutline, else ~/.cache/cutline. Empty if there is no home.
std::filesystem::path default_cache_directory();

// Any number of threads and processes may share a directory. A cache only saves time, so trouble with the
// disk is never an error: a damaged entry is a miss, and an entry that cannot be written is dropped.
class KernelCache {
 public:
  // With an empty `directory`, nothing is kept. Beyond `most_bytes`, the entries unused for longest go.
  explicit KernelCache(std::filesystem::path directory, int64_t most_bytes = int64_t{1} << 30)
      : directory_(std::move(directory)), most_bytes_(most_bytes) {}

  // A key is a digest, in hex, of everything that the bytes depend on, the compiler's version included.
  std::optional<std::string> get(std::string_view key) const;
  void put(std::string_view key, std::string_view bytes) const;

 private:
  std::filesystem::path entry_path(std::string_view key) const;
  void evict() const;

  std::filesystem::path directory_;
  int64_t most_bytes_;
};

}  // namespace cutline
