// One allocation or variable: its bytes, which of them were written, and its pages' access history.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "memory/zeroed_array.h"

namespace gpusim {

constexpr uint64_t kPageBytes = 512;
constexpr uint64_t kSectorBytes = 32;
constexpr uint64_t kGranuleBytes = 2 << 20;

// Where a RaceDetector keeps its cells for one page. It is out of date unless the generations match.
struct PageHistory {
  uint64_t generation;
  uint32_t first_cell;
  // Each cell covers 2^cell_shift bytes.
  uint32_t cell_shift;
  // One bit for each sector.
  uint16_t sectors_read, sectors_written;
};

class Region {
 public:
  Region(std::string name, uint64_t base, uint64_t size);
  // Pinned memory, which the host and the device know by one address.
  explicit Region(uint64_t size);

  const std::string& name() const { return name_; }
  uint64_t base() const { return base_; }
  uint64_t size() const { return size_; }

  bool holds(uint64_t address, uint64_t bytes) const {
    return bytes <= size_ && address - base_ <= size_ - bytes &&
           (mapped_.empty() || is_mapped(address, bytes));
  }

  // Makes it a reservation of addresses, which holds only the granules that are mapped.
  void reserve() { mapped_.assign(size_ / kGranuleBytes, false); }
  bool is_reservation() const { return !mapped_.empty(); }
  void set_mapped(uint64_t address, uint64_t bytes, bool mapped);

  // It was freed in a stream that has not got that far.
  void retire() { is_retired_ = true; }
  bool is_retired() const { return is_retired_; }

  // "offset 12 of an allocation of 16 bytes"
  std::string describe(uint64_t address) const;

  std::byte* at(uint64_t address) const { return &bytes_[address - origin_]; }
  PageHistory& page(uint64_t address) const { return pages_[(address - origin_) / kPageBytes]; }

  // For one naturally aligned access of at most 32 bytes.
  bool is_written(uint64_t address, uint64_t bytes) const {
    return (~word(address) & bits(address, bytes)) == 0;
  }
  void set_written(uint64_t address, uint64_t bytes) { word(address) |= bits(address, bytes); }

  // For any range.
  void mark(uint64_t address, uint64_t bytes, bool written);
  // The first address in the range that is written, or unwritten.
  std::optional<uint64_t> find(uint64_t address, uint64_t bytes, bool written) const;

 private:
  bool is_mapped(uint64_t address, uint64_t bytes) const;
  uint64_t& word(uint64_t address) const { return written_[(address - origin_) / 64]; }
  static uint64_t bits(uint64_t address, uint64_t bytes) {
    return ~uint64_t{0} >> (64 - bytes) << address % 64;
  }

  std::string name_;
  uint64_t base_, size_;
  // The start of the first page.
  uint64_t origin_;
  ZeroedArray<std::byte> bytes_;
  ZeroedArray<uint64_t> written_;
  ZeroedArray<PageHistory> pages_;
  std::vector<bool> mapped_;
  bool is_retired_ = false;
};

}  // namespace gpusim
