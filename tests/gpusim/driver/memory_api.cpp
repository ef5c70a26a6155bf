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

void release(Driver& state, CUdeviceptr address) {
  state.forbid_capture();
  if (address == 0) return;
  if (!state.allocations.erase(address))
    fail(CUDA_ERROR_INVALID_VALUE, "{:#x} is not the start of a live allocation", address);
  state.memory.free(state.memory.find(address, 0, "free"));
}

// The driver checks a copy's range before it starts, so a bad one leaves the context usable.
void check_range(const Driver& state, CUdeviceptr address, size_t bytes, const char* action) try {
  state.memory.find(address, bytes, action);
} catch (const Fault& fault) {
  throw Fault(CUDA_ERROR_INVALID_VALUE, fault.what());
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

void copy_to_device(Driver& state, CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check_range(state, to, bytes, "write");
  state.counts["bytes_to_device"] += static_cast<int64_t>(bytes);
  state.submit(stream, [=, &state, from = &out(static_cast<const std::byte*>(from))] {
    Region& region = state.memory.find(to, bytes, "write");
    std::memcpy(region.at(to), from, bytes);
    region.mark(to, bytes, true);
  });
}

// A padded tensor has gaps that nobody writes. They arrive as 0xff, which is a NaN in every float type.
void copy_to_host(Driver& state, void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check_range(state, from, bytes, "read");
  state.counts["bytes_to_host"] += static_cast<int64_t>(bytes);
  // A dry card leaves the pages of a large copy untouched, so that they take no memory.
  const Work give_zeros = [=] { std::memset(to, 0, bytes <= 1 << 20 ? bytes : 0); };
  state.submit(
      stream,
      [=, &state, to = &out(static_cast<std::byte*>(to))] {
        const Region& region = state.memory.find(from, bytes, "read");
        if (!region.find(from, bytes, true))
          fail(CUDA_ERROR_LAUNCH_FAILED, "read of unwritten memory at {}", region.describe(from));
        std::memcpy(to, region.at(from), bytes);
        for_each_run(region, from, bytes, [&](uint64_t offset, uint64_t length, bool written) {
          if (!written) std::memset(to + offset, 0xff, length);
        });
      },
      give_zeros);
}

void copy_on_device(Driver& state, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (bytes == 0) return;
  check_range(state, from, bytes, "read");
  check_range(state, to, bytes, "write");
  if (std::max(to, from) - std::min(to, from) < bytes)
    fail(CUDA_ERROR_INVALID_VALUE, "the two ranges overlap");
  ++state.counts["launches"];
  state.submit(stream, [=, &state] {
    const Region& source = state.memory.find(from, bytes, "read");
    Region& target = state.memory.find(to, bytes, "write");
    for_each_run(source, from, bytes, [&](uint64_t offset, uint64_t length, bool written) {
      if (written) std::memcpy(target.at(to + offset), source.at(from + offset), length);
      target.mark(to + offset, length, written);
    });
  });
}

template <typename T>
void fill(Driver& state, CUdeviceptr to, T value, size_t count, CUstream stream) {
  if (count == 0) return;
  if (to % sizeof(T) || count > SIZE_MAX / sizeof(T))
    fail(CUDA_ERROR_INVALID_VALUE, "the address is misaligned or the count too large");
  check_range(state, to, count * sizeof(T), "write");
  state.submit(stream, [=, &state] {
    Region& region = state.memory.find(to, count * sizeof(T), "write");
    std::fill_n(reinterpret_cast<T*>(region.at(to)), count, value);
    region.mark(to, count * sizeof(T), true);
  });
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
    release(state, address);
    state.counts["frees"] += address != 0;
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    state.forbid_capture();
    out(address) = std::bit_cast<void*>(state.memory.pin(bytes).base());
  });
}

CUresult cuMemFreeHost(void* address) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { state.memory.unpin(std::bit_cast<uint64_t>(address)); });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) fail(CUDA_ERROR_NOT_SUPPORTED, "unknown attribute");
    check_range(state, address, 0, "use");
    out(static_cast<CUdeviceptr*>(value)) = address;
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    state.stream(stream);
    allocate(state, address, bytes);
  });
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
    state.stream(stream);
    allocate(state, address, bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    state.stream(stream);
    release(state, address);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    copy_to_device(state, to, from, bytes, nullptr);
    state.wait();
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_to_device(state, to, from, bytes, stream); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return enter(__func__, Needs::Context, [&](Driver& state) {
    copy_to_host(state, to, from, bytes, nullptr);
    state.wait();
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_to_host(state, to, from, bytes, stream); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_on_device(state, to, from, bytes, nullptr); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enter(__func__, Needs::Context,
               [&](Driver& state) { copy_on_device(state, to, from, bytes, stream); });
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
