// The driver's entry points for allocating, copying and filling memory.
#include <algorithm>
#include <cstring>

#include "driver/driver.h"

using namespace gpusim;

namespace {

void allocate(Driver& state, CUdeviceptr* address, size_t bytes) {
  state.forbid_capture();
  if (!address || bytes == 0) fail(CUDA_ERROR_INVALID_VALUE, "the size is zero or the pointer is null");
  *address = state.memory.allocate("an allocation", bytes).base();
  state.allocations.insert(*address);
}

void allocate_in_stream(Driver& state, CUdeviceptr* address, size_t bytes, CUstream handle) {
  const Stream& stream = state.stream(handle);
  allocate(state, address, bytes);
  if (!stream.is_capturing())
    state.submit(handle, {.work = [] {}, .footprint = Footprint{{Use::Allocate, *address, bytes}}});
}

// Null for the address 0.
Region* allocation_to_free(const Driver& state, CUdeviceptr address) {
  state.forbid_capture();
  if (address == 0) return nullptr;
  if (!state.allocations.contains(address))
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a live allocation", address);
  return state.memory.device_region_at(address);
}

// The driver checks a copy's range before it starts, so a bad one leaves the context usable.
void check_range(const Driver& state, CUdeviceptr address, size_t bytes, const char* action) try {
  if (state.memory.find(address, bytes, action).is_retired())
    fail(CUDA_ERROR_INVALID_VALUE, "use after free: {} of {} bytes at {:#x}", action, bytes, address);
} catch (const Fault& fault) {
  throw Fault(CUDA_ERROR_INVALID_VALUE, fault.what());
}

// Fails if the range only starts in pinned memory.
bool check_pinned(const Driver& state, const void* start, size_t bytes, const char* action) {
  const auto address = std::bit_cast<uint64_t>(start);
  const Region* region = state.memory.pinned_at(address);
  if (region && !region->holds(address, bytes))
    fail(CUDA_ERROR_INVALID_VALUE, "out-of-bounds {} of {} bytes at {}", action, bytes,
         region->describe(address));
  return region != nullptr;
}

// Calls `action(offset, bytes, written)` for each run of written or unwritten bytes in a range.
template <typename Action>
void for_each_run(const Region& region, uint64_t start, uint64_t bytes, Action action) {
  bool written = true;
  for (uint64_t offset = 0; offset < bytes; written = !written) {
    const uint64_t end =
        region.find(start + offset, bytes - offset, !written).value_or(start + bytes) - start;
    action(offset, end - offset, written);
    offset = end;
  }
}

void write_to_device(const Driver& state, CUdeviceptr to, const std::byte* from, size_t bytes) {
  Region& region = state.memory.find(to, bytes, "write");
  std::memcpy(region.at(to), from, bytes);
  region.mark(to, bytes, true);
}

void copy_to_device(Driver& state, CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check_range(state, to, bytes, "write");
  const std::byte* source = &out(static_cast<const std::byte*>(from));
  const bool is_pinned = check_pinned(state, from, bytes, "read");
  state.counts["bytes_to_device"] += static_cast<int64_t>(bytes);
  Task task{.work = [=, &state] { write_to_device(state, to, source, bytes); },
            .footprint = Footprint{{Use::Write, to, bytes},
                                   {Use::Read, std::bit_cast<uint64_t>(from), is_pinned ? bytes : 0}},
            .is_async_copy = true};
  if (is_pinned || is_dry()) return state.submit(stream, std::move(task));
  // The caller may reuse pageable memory as soon as the call, or the launch of its graph, returns.
  if (state.stream(stream).is_capturing()) {
    task.runs_at_once = true;
  } else {
    task.work = [=, &state, staged = std::vector(source, source + bytes)] {
      write_to_device(state, to, staged.data(), bytes);
    };
  }
  state.submit(stream, std::move(task));
}

// A padded tensor has gaps that nobody writes. They arrive as 0xff, which is a NaN in every float type.
void copy_to_host(Driver& state, void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check_range(state, from, bytes, "read");
  std::byte* target = &out(static_cast<std::byte*>(to));
  const bool is_pinned = check_pinned(state, to, bytes, "write");
  state.counts["bytes_to_host"] += static_cast<int64_t>(bytes);
  const Work copy = [=, &state] {
    const Region& region = state.memory.find(from, bytes, "read");
    // A buffer goes to pinned memory in pieces, and one of them may be all padding.
    if (!is_pinned && !region.find(from, bytes, true))
      fail(CUDA_ERROR_LAUNCH_FAILED, "read of unwritten memory at {}", region.describe(from));
    std::memcpy(target, region.at(from), bytes);
    for_each_run(region, from, bytes, [&](uint64_t offset, uint64_t length, bool written) {
      if (!written) std::memset(target + offset, 0xff, length);
    });
  };
  // A dry card leaves the pages of a large copy untouched, so that they take no memory.
  const Work give_zeros = [=] { std::memset(to, 0, bytes <= 1 << 20 ? bytes : 0); };
  const Footprint footprint{{Use::Read, from, bytes},
                            {Use::Write, std::bit_cast<uint64_t>(to), is_pinned ? bytes : 0}};
  // A graph cannot make the host wait, but must not write to pageable memory that may be gone.
  const bool is_captured = state.stream(stream).is_capturing();
  state.submit(stream,
               {.work = copy,
                .footprint = footprint,
                .is_async_copy = true,
                .runs_at_once = !is_pinned && is_captured},
               give_zeros);
  if (!is_pinned && !is_captured) state.scheduler.wait_for(state.stream(stream).timeline);
}

void finish_synchronous_copy(Driver& state) {
  state.count_wait();
  state.scheduler.wait_for(state.default_stream.timeline);
}

void copy_on_device(Driver& state, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream,
                    bool is_async) {
  if (bytes == 0) return;
  check_range(state, from, bytes, "read");
  check_range(state, to, bytes, "write");
  if (std::max(to, from) - std::min(to, from) < bytes)
    fail(CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");
  ++state.counts["launches"];
  const Work copy = [=, &state] {
    const Region& source = state.memory.find(from, bytes, "read");
    Region& target = state.memory.find(to, bytes, "write");
    for_each_run(source, from, bytes, [&](uint64_t offset, uint64_t length, bool written) {
      if (written) std::memcpy(target.at(to + offset), source.at(from + offset), length);
      target.mark(to + offset, length, written);
    });
  };
  state.submit(stream, {.work = copy,
                        .footprint = Footprint{{Use::Read, from, bytes}, {Use::Write, to, bytes}},
                        .is_async_copy = is_async});
}

template <typename T>
void fill(Driver& state, CUdeviceptr to, T value, size_t count, CUstream stream) {
  if (count == 0) return;
  if (to % sizeof(T) || count > SIZE_MAX / sizeof(T))
    fail(CUDA_ERROR_INVALID_VALUE, "the address is misaligned or the count too large");
  check_range(state, to, count * sizeof(T), "write");
  const Work work = [=, &state] {
    Region& region = state.memory.find(to, count * sizeof(T), "write");
    std::fill_n(reinterpret_cast<T*>(region.at(to)), count, value);
    region.mark(to, count * sizeof(T), true);
  };
  state.submit(stream, {.work = work, .footprint = Footprint{{Use::Write, to, count * sizeof(T)}}});
}

}  // namespace

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    out(total) = device().memory_bytes;
    out(free) = *total - state.memory.used_bytes();
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return enter(__func__, Needs::Context, [&](Driver& state) { allocate(state, address, bytes); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Region* region = allocation_to_free(state, address);
    if (!region) return;
    state.scheduler.wait_to_free(state.call, address, region->size());
    state.allocations.erase(address);
    state.memory.free(*region);
    ++state.counts["frees"];
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    state.forbid_capture();
    out(address) = std::bit_cast<void*>(state.memory.pin(bytes).base());
  });
}

CUresult cuMemFreeHost(void* address) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    const Region& region = state.memory.pinned_from(std::bit_cast<uint64_t>(address));
    state.scheduler.wait_to_free(state.call, region.base(), region.size());
    state.memory.unpin(region);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) fail(CUDA_ERROR_NOT_SUPPORTED, "unknown attribute");
    check_range(state, address, 0, "use");
    out(static_cast<CUdeviceptr*>(value)) = address;
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { allocate_in_stream(state, address, bytes, stream); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    state.forbid_capture();
    const CUmemPoolProps& wanted = out(properties);
    if (wanted.allocType != CU_MEM_ALLOCATION_TYPE_PINNED || wanted.handleTypes != CU_MEM_HANDLE_TYPE_NONE ||
        wanted.location.type != CU_MEM_LOCATION_TYPE_DEVICE || wanted.location.id != 0) {
      fail(CUDA_ERROR_INVALID_VALUE, "a pool must be of pinned, unshared memory on device 0");
    }
    state.pools.create(pool);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) {
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) fail(CUDA_ERROR_INVALID_VALUE, "unknown attribute");
    state.pools[pool].release_threshold = out(static_cast<const cuuint64_t*>(value));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return enter(__func__, Needs::Initialisation, [&](Driver& state) { state.pools.destroy(pool); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    state.pools[pool];
    allocate_in_stream(state, address, bytes, stream);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    Timeline& timeline = state.stream(stream).timeline;
    Region* region = allocation_to_free(state, address);
    if (!region) return;
    state.allocations.erase(address);
    if (is_dry()) return state.memory.free(*region);
    state.memory.retire(*region);
    // Not by submit(), since a graph must not free it again at each replay.
    state.scheduler.issue(timeline, state.call,
                          {.work = [&state, region] { state.memory.free(*region); },
                           .footprint = Footprint{{Use::Free, address, region->size()}}});
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    copy_to_device(state, to, from, bytes, nullptr);
    finish_synchronous_copy(state);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_to_device(state, to, from, bytes, stream); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    copy_to_host(state, to, from, bytes, nullptr);
    finish_synchronous_copy(state);
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_to_host(state, to, from, bytes, stream); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_on_device(state, to, from, bytes, nullptr, /*is_async=*/false); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_on_device(state, to, from, bytes, stream, /*is_async=*/true); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return enter(__func__, Needs::Context, [&](Driver& state) { fill(state, to, value, count, nullptr); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) { fill(state, to, value, count, stream); });
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return enter(__func__, Needs::Context, [&](Driver& state) { fill(state, to, value, count, nullptr); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) { fill(state, to, value, count, stream); });
}
