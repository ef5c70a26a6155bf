// Keeps what compilation has lately made, so that a step at a new size finds its kernels at once.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

namespace cutline {

// An `Entry` has a size() in bytes.
template <typename Entry>
class ProcessTable {
 public:
  std::optional<Entry> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = newer_.find(key); found != newer_.end()) return found->second;
    auto old = older_.extract(key);
    return old ? std::optional(add(key, std::move(old.mapped()))) : std::nullopt;
  }

  Entry put(const std::string& key, Entry entry) {
    const std::scoped_lock lock(mutex_);
    return add(key, std::move(entry));
  }

  Entry get(const std::string& key, const auto& make) {
    std::optional<Entry> known = find(key);
    return known ? *std::move(known) : put(key, make());
  }

 private:
  // It counts towards a budget on the CPU, and the disk's cache has the rest.
  static constexpr size_t kGenerationBytes = 4 << 20;

  const Entry& add(const std::string& key, Entry entry) {
    if (bytes_ > kGenerationBytes) {
      older_ = std::exchange(newer_, {});
      bytes_ = 0;
    }
    bytes_ += key.size() + entry.size();
    return newer_[key] = std::move(entry);
  }

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> newer_, older_;
  size_t bytes_ = 0;
};

}  // namespace cutline
