#include "memory/global_memory.h"

#include "device.h"

namespace gpusim {

void GlobalMemory::take(uint64_t bytes) {
  const uint64_t total = device().memory_bytes;
  if (bytes > total || used_bytes_ + bytes > total) {
    fail(CUDA_ERROR_OUT_OF_MEMORY, "out of memory: {} bytes wanted with {} of {} in use", bytes, used_bytes_,
         total);
  }
  used_bytes_ += bytes;
}

Region& GlobalMemory::add(std::string name, uint64_t offset, uint64_t bytes) {
  const uint64_t window = kFirstWindow + regions_.size(), half = uint64_t{1} << (kWindowShift - 1);
  if (window >> (64 - kWindowShift) || bytes >= half - offset)
    fail(CUDA_ERROR_OUT_OF_MEMORY, "the simulator has used up its addresses");
  regions_.push_back(
      std::make_unique<Region>(std::move(name), (window << kWindowShift) + half + offset, bytes));
  return *regions_.back();
}

Region& GlobalMemory::allocate(std::string name, uint64_t bytes) {
  take(bytes);
  return add(std::move(name), 256, bytes);
}

Region& GlobalMemory::reserve(uint64_t bytes) {
  Region& region = add("a partly mapped reservation", 0, bytes);
  region.reserve();
  return region;
}

Region& GlobalMemory::pin(uint64_t bytes) {
  const uint64_t limit = pinned_limit(), held = pinned_bytes();
  if (held > limit || bytes > limit - held) {
    fail(CUDA_ERROR_OUT_OF_MEMORY, "out of pinned memory: {} bytes wanted with {} of {} in use", bytes, held,
         limit);
  }
  auto region = std::make_unique<Region>(bytes);
  const uint64_t base = region->base();
  return *pinned_.emplace(base, std::move(region)).first->second;
}

const Region& GlobalMemory::pinned_from(uint64_t address) const {
  const auto found = pinned_.find(address);
  if (found == pinned_.end())
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of pinned memory", address);
  return *found->second;
}

uint64_t GlobalMemory::pinned_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [base, region] : pinned_) bytes += region->size();
  return bytes;
}

Region* GlobalMemory::pinned_at(uint64_t address) const {
  const auto after = pinned_.upper_bound(address);
  if (after == pinned_.begin()) return nullptr;
  Region* const region = std::prev(after)->second.get();
  return region->holds(address, 1) ? region : nullptr;
}

std::string GlobalMemory::describe(uint64_t address) const {
  const Region* region = device_region_at(address);
  if (!region) region = pinned_at(address);
  return region ? region->describe(address) : fmt::format("{:#x}", address);
}

void GlobalMemory::retire(Region& region) {
  give_back(region.size());
  region.retire();
}

void GlobalMemory::free(const Region& region) {
  if (!region.is_reservation() && !region.is_retired()) used_bytes_ -= region.size();
  regions_[index_of(region.base())].reset();
}

void GlobalMemory::free_all() {
  for (std::unique_ptr<Region>& region : regions_) region.reset();
  used_bytes_ = 0;
}

Region& GlobalMemory::find_pinned(uint64_t address, uint64_t bytes, const char* action) const {
  if (Region* pinned = pinned_at(address); pinned && pinned->holds(address, bytes)) return *pinned;
  constexpr CUresult kStatus = CUDA_ERROR_ILLEGAL_ADDRESS;
  const uint64_t index = index_of(address);
  if (index >= regions_.size()) {
    fail(kStatus, "out-of-bounds {} of {} bytes at {:#x}, which is not device memory", action, bytes,
         address);
  }
  if (!regions_[index]) fail(kStatus, "use after free: {} of {} bytes at {:#x}", action, bytes, address);
  fail(kStatus, "out-of-bounds {} of {} bytes at {}", action, bytes, regions_[index]->describe(address));
}

}  // namespace gpusim
