// A map from names that live elsewhere. It is one flat array, because on a large graph std::unordered_map's
// pointer chasing took a sixth of the time to read and lower it.
#pragma once

#include <bit>
#include <functional>
#include <string_view>
#include <vector>

#include "runtime/error.h"

namespace cutline {

template <typename T>
class NameTable {
 public:
  struct Entry {
    std::string_view name;
    T value;
  };

  explicit NameTable(size_t most_names) : slots_(std::bit_ceil(2 * most_names + 1)) {
    entries_.reserve(most_names);
  }

  // Null if there is no such name.
  const T* find(std::string_view name) const {
    const uint32_t slot = slots_[position_of(name)];
    return slot == 0 ? nullptr : &entries_[slot - 1].value;
  }

  // False, with nothing changed, if the name is there already.
  bool add(std::string_view name, T value) {
    uint32_t& slot = slots_[position_of(name)];
    if (slot != 0) return false;
    ensure(2 * entries_.size() < slots_.size(), "a name table is over its capacity");
    entries_.push_back({name, value});
    slot = entries_.size();
    return true;
  }

  void replace(std::string_view name, T value) { entries_.at(slots_[position_of(name)] - 1).value = value; }

  // In the order in which they were added.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  size_t position_of(std::string_view name) const {
    for (size_t position = std::hash<std::string_view>()(name);; ++position) {
      position &= slots_.size() - 1;
      if (slots_[position] == 0 || entries_[slots_[position] - 1].name == name) return position;
    }
  }

  std::vector<Entry> entries_;
  // 0, or one more than a position in `entries_`.
  std::vector<uint32_t> slots_;
};

}  // namespace cutline
