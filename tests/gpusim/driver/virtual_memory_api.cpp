// The driver's entry points for reserving addresses and mapping memory behind them.
#include "driver/driver.h"

using namespace gpusim;

namespace {

void check_granules(uint64_t number) {
  if (number % kGranuleBytes)
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not a multiple of the granularity", number);
}

void check_location(const CUmemLocation& location) {
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE || location.id != 0)
    fail(CUDA_ERROR_INVALID_VALUE, "the location must be device 0");
}

Region& reservation_of(const Driver& state, CUdeviceptr address, size_t bytes) {
  check_granules(address | bytes);
  Region* region = state.memory.device_region_at(address);
  if (!region || !region->is_reservation() || address < region->base() ||
      address + bytes > region->base() + region->size())
    fail(CUDA_ERROR_INVALID_VALUE, "{} bytes at {:#x} are not reserved", bytes, address);
  return *region;
}

// Fails unless whole mappings fill the range.
std::vector<CUdeviceptr> mappings_in(const Driver& state, CUdeviceptr address, size_t bytes) {
  std::vector<CUdeviceptr> starts;
  CUdeviceptr at = address;
  for (; at < address + bytes && state.mappings.contains(at);
       at += state.physical[state.mappings.at(at)].bytes)
    starts.push_back(at);
  if (at != address + bytes)
    fail(CUDA_ERROR_INVALID_VALUE, "{} bytes at {:#x} are not whole mappings", bytes, address);
  return starts;
}

bool has_mapping_in(const Driver& state, CUdeviceptr address, size_t bytes) {
  auto after = state.mappings.lower_bound(address + bytes);
  if (after == state.mappings.begin()) return false;
  const auto& [start, handle] = *--after;
  return start + state.physical[handle].bytes > address;
}

void free_if_unused(Driver& state, const void* handle) {
  const PhysicalMemory& memory = state.physical[handle];
  if (memory.is_mapped || !memory.is_released) return;
  state.memory.give_back(memory.bytes);
  state.physical.destroy(handle);
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*which*/) {
  return enter(__func__, Needs::Initialisation, [&](Driver&) {
    check_location(out(properties).location);
    out(bytes) = kGranuleBytes;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr /*hint*/,
                             unsigned long long flags) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_granules(bytes);
    if (bytes == 0 || flags != 0 || (alignment & (alignment - 1)) != 0)
      fail(CUDA_ERROR_INVALID_VALUE, "the size, the alignment or the flags are wrong");
    out(address) = state.memory.reserve(bytes).base();
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    const Region& region = reservation_of(state, address, bytes);
    if (region.size() != bytes || has_mapping_in(state, address, bytes))
      fail(CUDA_ERROR_INVALID_VALUE, "a reservation must be freed whole, once it is unmapped");
    state.memory.free(region);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_granules(bytes);
    check_location(out(properties).location);
    if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC)
      fail(CUDA_ERROR_NOT_PERMITTED, "the card is on no fabric");
    state.memory.take(bytes);
    state.physical.create(handle, PhysicalMemory{bytes});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    state.physical[std::bit_cast<const void*>(handle)].is_released = true;
    free_if_unused(state, std::bit_cast<const void*>(handle));
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    reservation_of(state, address, bytes);
    PhysicalMemory& memory = state.physical[std::bit_cast<const void*>(handle)];
    if (offset != 0 || bytes != memory.bytes || has_mapping_in(state, address, bytes))
      fail(CUDA_ERROR_INVALID_VALUE, "memory must be mapped whole, at addresses that are free");
    if (memory.was_mapped) fail(CUDA_ERROR_NOT_SUPPORTED, "mapping memory a second time is not simulated");
    memory.was_mapped = memory.is_mapped = true;
    state.mappings[address] = std::bit_cast<const void*>(handle);
  });
}

// Until this is called, a mapping cannot be used.
CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    check_location(out(access).location);
    if (count != 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
      fail(CUDA_ERROR_NOT_SUPPORTED, "only full access for one device is simulated");
    mappings_in(state, address, bytes);
    reservation_of(state, address, bytes).set_mapped(address, bytes, true);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    const std::vector<CUdeviceptr> starts = mappings_in(state, address, bytes);
    state.scheduler.wait_to_free(state.call, address, bytes);
    for (const CUdeviceptr start : starts) {
      const void* handle = state.mappings.extract(start).mapped();
      state.physical[handle].is_mapped = false;
      free_if_unused(state, handle);
    }
    reservation_of(state, address, bytes).set_mapped(address, bytes, false);
  });
}
