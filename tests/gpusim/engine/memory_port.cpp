#include "engine/memory_port.h"

namespace gpusim {

MemoryPort::MemoryPort(Warp& warp, const Instruction& instruction, AccessKind kind)
    : warp_(warp),
      machine_(warp.machine),
      instruction_(instruction),
      kind_(kind),
      bytes_(bytes_of(instruction.type) * instruction.count),
      traffic_(kind >= AccessKind::Atomic ? machine_.counters.written : machine_.counters.read) {}

inline std::byte* MemoryPort::in_region(Region& region, uint64_t address, RaceDetector& races) const {
  races.check(region, address, bytes_, machine_.clock.stamp(warp_.thread(), kind_, instruction_.line));
  if (kind_ == AccessKind::Write) {
    region.set_written(address, bytes_);
  } else if (!region.is_written(address, bytes_)) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "read of unwritten memory at {}",
         region.describe(*region.find(address, bytes_, false)));
  }
  return region.at(address);
}

inline std::byte* MemoryPort::in_global(uint64_t address) {
  if (machine_.sample)
    return machine_.sample->visit(address, bytes_of(instruction_.type) == 8, kind_ >= AccessKind::Atomic);
  const Use use = kind_ == AccessKind::Write    ? Use::Write
                  : kind_ == AccessKind::Atomic ? Use::Atomic
                                                : Use::Read;
  machine_.global.touch({use, address, bytes_});
  Region& region = machine_.global.find(address, bytes_, name_of(kind_));
  std::byte* bytes = in_region(region, address, machine_.global_races);
  if (machine_.counts_traffic) {
    PageHistory& page = region.page(address);
    uint16_t& seen = kind_ >= AccessKind::Atomic ? page.sectors_written : page.sectors_read;
    const uint16_t sector = 1 << (address % kPageBytes / kSectorBytes);
    traffic_.distinct_sectors += !(seen & sector);
    seen |= sector;
    global_.add(warp_.lane, address);
  }
  return bytes;
}

inline std::byte* MemoryPort::in_shared(uint64_t address) {
  uint64_t rank = machine_.rank;
  if (instruction_.across_cluster && address >> kClusterRankShift) {
    rank = (address >> kClusterRankShift) - 1;
    address &= (uint64_t{1} << kClusterRankShift) - 1;
    if (rank >= machine_.shared.size()) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster has no block {}", rank);
    if (rank != machine_.rank) machine_.remote_access = &instruction_;
  }
  const uint64_t index = address >> kSharedVariableShift;
  Region* region = index < machine_.shared[rank].size() ? machine_.shared[rank][index].get() : nullptr;
  if (!region || !region->holds(address, bytes_)) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds {} of {} bytes at {}", name_of(kind_), bytes_,
         region ? region->describe(address) : fmt::format("shared address {:#x}", address));
  }
  if (rank == machine_.rank) shared_.add(warp_.lane, address);
  return in_region(*region, address, machine_.shared_races);
}

std::byte* MemoryPort::in_array(std::span<std::byte> array, uint64_t address, const char* name) const {
  if (address >= array.size() || address + bytes_ > array.size()) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds {} of {} bytes at offset {} of {} bytes of {}",
         name_of(kind_), bytes_, static_cast<int64_t>(address), array.size(), name);
  }
  return &array[address];
}

std::byte* MemoryPort::locate(int lane) {
  warp_.lane = lane;
  uint64_t address = warp_[instruction_.address][lane] + instruction_.offset;
  if (instruction_.address_type == Type::U32) address = static_cast<uint32_t>(address);
  if (address & (bytes_ - 1)) {
    fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned {} of {} bytes at {:#x}", name_of(kind_), bytes_,
         address);
  }
  Space space = instruction_.space;
  if (space == Space::Generic) {
    const uint64_t window = address >> kWindowShift << kWindowShift;
    space = window == kSharedWindow ? Space::Shared : window == kLocalWindow ? Space::Local : Space::Global;
    if (space != Space::Global) address -= window;
  }
  if (space == Space::Global || space == Space::Const) return in_global(address);
  if (space == Space::Shared) return in_shared(address);
  if (space == Space::Param) return in_array(machine_.parameters, address, "parameters");
  const size_t frame = machine_.kernel.local_bytes;
  machine_.counters.local_bytes += bytes_;
  return in_array(std::span(warp_.local).subspan(lane * frame, frame), address, "local memory");
}

void MemoryPort::count_traffic() const {
  if (!machine_.counts_traffic) return;
  traffic_.bytes += uint64_t{bytes_} * std::popcount(global_.lanes);
  if (global_.lanes) traffic_.sectors += count_sectors(global_);
  if (shared_.lanes) {
    ++machine_.counters.shared_requests;
    machine_.counters.bank_conflicts += count_bank_conflicts(shared_, bytes_);
  }
}

}  // namespace gpusim
