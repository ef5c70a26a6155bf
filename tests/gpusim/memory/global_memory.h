// The device's address space. Each allocation lies in the middle of a huge window that is never used again,
// so a stray or stale pointer cannot land in another allocation, and the host cannot dereference one.
#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "memory/footprint.h"
#include "memory/region.h"

namespace gpusim {

constexpr int kWindowShift = 40;
// Where generic addresses see the block's shared memory and the thread's local memory.
constexpr uint64_t kSharedWindow = uint64_t{1} << kWindowShift;
constexpr uint64_t kLocalWindow = uint64_t{2} << kWindowShift;

class GlobalMemory {
 public:
  // The base has the 256-byte alignment that the driver promises, and no more.
  Region& allocate(std::string name, uint64_t bytes);
  // Addresses alone, aligned to a granule.
  Region& reserve(uint64_t bytes);
  // Its bytes count as free from now on, though queued work may use them until free().
  void retire(Region& region);
  void free(const Region& region);
  void free_all();
  uint64_t used_bytes() const { return used_bytes_; }
  // Memory that has no addresses of its own.
  void take(uint64_t bytes);
  void give_back(uint64_t bytes) { used_bytes_ -= bytes; }

  Region& pin(uint64_t bytes);
  // Fails unless the address is the start of pinned memory.
  const Region& pinned_from(uint64_t address) const;
  void unpin(const Region& region) { pinned_.erase(region.base()); }
  uint64_t pinned_bytes() const;
  // Null if the address is in no such memory.
  Region* pinned_at(uint64_t address) const;
  Region* device_region_at(uint64_t address) const {
    return index_of(address) < regions_.size() ? regions_[index_of(address)].get() : nullptr;
  }

  // The allocation that holds the whole range. `action`, such as "read", goes into the fault if none does.
  Region& find(uint64_t address, uint64_t bytes, const char* action) const {
    const uint64_t index = index_of(address);
    if (index < regions_.size() && regions_[index] && regions_[index]->holds(address, bytes))
      return *regions_[index];
    return find_pinned(address, bytes, action);
  }

  // As Region::describe, for any address.
  std::string describe(uint64_t address) const;

  // Running work tells of each access before it checks it.
  void touch(const Touch& touch) const {
    if (footprint_) footprint_->add(touch);
  }
  void note_touches_in(Footprint* footprint) { footprint_ = footprint; }

 private:
  static constexpr uint64_t kFirstWindow = 256;
  static uint64_t index_of(uint64_t address) { return (address >> kWindowShift) - kFirstWindow; }
  Region& find_pinned(uint64_t address, uint64_t bytes, const char* action) const;
  Region& add(std::string name, uint64_t offset, uint64_t bytes);

  // Null once freed.
  std::vector<std::unique_ptr<Region>> regions_;
  std::map<uint64_t, std::unique_ptr<Region>> pinned_;
  uint64_t used_bytes_ = 0;
  Footprint* footprint_ = nullptr;
};

}  // namespace gpusim
