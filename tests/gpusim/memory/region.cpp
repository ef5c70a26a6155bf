#include "memory/region.h"

#include <algorithm>
#include <bit>

#include "device.h"

namespace gpusim {

Region::Region(std::string name, uint64_t base, uint64_t size)
    : name_(std::move(name)),
      base_(base),
      size_(size),
      origin_(base - base % kPageBytes),
      bytes_(size + kPageBytes),
      written_((size + kPageBytes) / 64 + 1),
      pages_(size / kPageBytes + 2) {}

Region::Region(uint64_t size)
    : name_("pinned memory"),
      base_(0),
      size_(size),
      origin_(0),
      bytes_(size + kPageBytes, /*on_pages=*/true),
      written_((size + kPageBytes) / 64 + 1),
      pages_(size / kPageBytes + 2) {
  base_ = origin_ = reinterpret_cast<uintptr_t>(&bytes_[0]);
  // The host's writes cannot be seen.
  if (!is_dry()) mark(base_, size, true);
}

void Region::set_mapped(uint64_t address, uint64_t bytes, bool mapped) {
  std::fill_n(mapped_.begin() + static_cast<int64_t>((address - base_) / kGranuleBytes),
              bytes / kGranuleBytes, mapped);
  if (!mapped && !is_dry()) mark(address, bytes, false);
}

bool Region::is_mapped(uint64_t address, uint64_t bytes) const {
  for (uint64_t at = address - address % kGranuleBytes; at < address + bytes; at += kGranuleBytes) {
    if (!mapped_[(at - base_) / kGranuleBytes]) return false;
  }
  return true;
}

std::string Region::describe(uint64_t address) const {
  return fmt::format("offset {} of {} of {} bytes", static_cast<int64_t>(address - base_), name_, size_);
}

void Region::mark(uint64_t address, uint64_t bytes, bool written) {
  for (const uint64_t end = address + bytes; address < end;) {
    const uint64_t step = std::min(end - address, 64 - address % 64);
    const uint64_t chosen = bits(address, step);
    if (written) {
      word(address) |= chosen;
    } else if (word(address) & chosen) {  // A store would map pages that are still untouched.
      word(address) &= ~chosen;
    }
    address += step;
  }
}

std::optional<uint64_t> Region::find(uint64_t address, uint64_t bytes, bool written) const {
  for (const uint64_t end = address + bytes; address < end;) {
    const uint64_t step = std::min(end - address, 64 - address % 64);
    const uint64_t found = (written ? word(address) : ~word(address)) & bits(address, step);
    if (found) return address - address % 64 + std::countr_zero(found);
    address += step;
  }
  return std::nullopt;
}

}  // namespace gpusim
