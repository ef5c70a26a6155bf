#include "runtime/cuda/card.h"

#include <array>

#include "runtime/cuda/driver.h"
#include "runtime/error.h"

namespace cutline {
namespace {

int count_cards() {
  int count = 0;
  check_cuda(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

CUdevice handle_of(int ordinal) {
  if (const int count = count_cards(); ordinal < 0 || ordinal >= count)
    throw SystemError("there is no GPU {}: CUDA finds {}", ordinal, count);
  CUdevice device = 0;
  check_cuda(driver().cuDeviceGet(&device, ordinal), "open the GPU");
  return device;
}

}  // namespace

int card_count() {
  try {
    return count_cards();
  } catch (const SystemError&) {
    return 0;
  }
}

Card read_card(int ordinal) {
  const CUdevice device = handle_of(ordinal);
  std::array<char, 256> name{};
  check_cuda(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "name the GPU");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check_cuda(driver().cuDeviceGetAttribute(&value, which, device), "describe the GPU");
    return value;
  };
  return {.name = name.data(),
          .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .has_memory_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0};
}

CardSpeed read_card_speed(int ordinal) {
  const CUdevice device = handle_of(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    return driver().cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
  };
  return {.clock_khz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
          .memory_clock_khz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
          .memory_bus_bits = attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)};
}

}  // namespace cutline
