// The bytes of device and pinned memory that one operation uses.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

namespace gpusim {

enum class Use : uint8_t { Read, Atomic, Write, Allocate, Free };
// "reads"
const char* verb_for(Use use);

struct Touch {
  Use use;
  uint64_t address, bytes;
};

struct Clash {
  uint64_t address;
  Use ours, theirs;
};

class Footprint {
 public:
  Footprint() = default;
  // The result is tidy.
  Footprint(std::initializer_list<Touch> touches);

  void add(const Touch& touch);
  // Sorts the ranges, and joins those that meet.
  void tidy();
  // A byte that both use, unless both only read it or both only update it atomically. Both must be tidy.
  std::optional<Clash> clash_with(const Footprint& other) const;

 private:
  struct Range {
    uint64_t start, end;
  };
  static std::optional<uint64_t> first_shared(const std::vector<Range>& few, const std::vector<Range>& many);

  static constexpr size_t kUses = static_cast<size_t>(Use::Free) + 1;
  static constexpr size_t kFewRanges = 4096;
  std::array<std::vector<Range>, kUses> ranges_;
  // A kernel's accesses would fill the host's memory if they were tidied only at its end.
  size_t additions_until_tidy_ = kFewRanges;
};

}  // namespace gpusim
