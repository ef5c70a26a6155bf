#include "engine/sample.h"

#include "memory/region.h"

namespace gpusim {

std::byte* Sample::visit(uint64_t address, bool is_i64, bool writes) {
  constexpr uint16_t kTopOfOne = 0x3f80;
  fresh_sectors += seen_.insert(address / kSectorBytes * 2 + writes).second;
  stand_in_.fill(is_i64 ? 0 : kTopOfOne);
  return reinterpret_cast<std::byte*>(stand_in_.data());
}

}  // namespace gpusim
