#include "runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <vector>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/files.h"

namespace cutline {
namespace {

namespace fs = std::filesystem;

// An entry's first line. It names the key, so that a file under the wrong name is a miss too.
std::string header_of(std::string_view key, std::string_view bytes) {
  return fmt::format("cutline-cache 1 {} {} {}\n", key, bytes.size(), checksum_of(bytes));
}

bool is_key(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

bool is_entry(const fs::path& path) {
  std::string word;
  return std::ifstream(path) >> std::setw(16) >> word && word == "cutline-cache";
}

fs::path path_in_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

fs::path default_cache_directory() {
  if (fs::path own = path_in_environment("CUTLINE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path xdg = path_in_environment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "cutline";
  const fs::path home = path_in_environment("HOME");
  return home.empty() ? home : home / ".cache" / "cutline";
}

fs::path KernelCache::entry_path(std::string_view key) const {
  ensure(is_key(key), "a cache key must be hex digits");
  return directory_ / "kernels" / key;
}

std::optional<std::string> KernelCache::get(std::string_view key) const {
  const fs::path path = entry_path(key);
  std::error_code ignored;
  if (directory_.empty() || !fs::is_regular_file(path, ignored)) return std::nullopt;
  std::string entry;
  try {
    entry = read_file(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  const size_t start = entry.find('\n') + 1;
  std::string bytes = entry.substr(start);
  if (entry.compare(0, start, header_of(key, bytes)) != 0) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return bytes;
}

// Unlike write_file, this does not wait for the disk: the checksum catches what a power cut leaves behind.
void KernelCache::put(std::string_view key, std::string_view bytes) const {
  const fs::path path = entry_path(key);
  if (directory_.empty()) return;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path temporary = temporary_beside(path);
  // Entries are code, so only their owner may change them.
  const FileDescriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (file.get() < 0) return;
  if (!file.write(header_of(key, bytes)) || !file.write(bytes) ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    ::unlink(temporary.c_str());
  }
  // Listing the entries takes long, so a process does it at its first write, and then seldom.
  static std::atomic<int64_t> written = int64_t{1} << 62;
  written += std::ssize(bytes);
  if (written < most_bytes_ / 16) return;
  written = 0;
  evict();
}

void KernelCache::evict() const {
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error, ignored;
  for (fs::directory_iterator it(directory_ / "kernels", error), end; !error && it != end;
       it.increment(error)) {
    // The user may have pointed the cache at a folder with files of their own.
    if (!is_key(it->path().filename().string()) || !it->is_regular_file(ignored)) continue;
    const auto bytes = static_cast<int64_t>(it->file_size(ignored));
    entries.push_back({it->last_write_time(ignored), std::max<int64_t>(bytes, 0), it->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes_ && is_entry(entry.path)) fs::remove(entry.path, ignored);
  }
}

}  // namespace cutline
