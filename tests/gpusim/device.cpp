#include "device.h"

#include <cstdlib>

#include "fault.h"

namespace gpusim {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

uint64_t bytes_in_setting(const char* name, uint64_t usual) {
  const std::string given = setting(name);
  if (given.empty()) return usual;
  if (given.size() > 6 || given.find_first_not_of("0123456789") != std::string::npos)
    fail(CUDA_ERROR_NO_DEVICE, "{} is '{}', not a whole number below a million", name, given);
  return std::stoull(given) << 20;
}

}  // namespace

bool is_dry() {
  static const bool dry = !setting("CUTLINE_GPUSIM_DRY").empty();
  return dry;
}

uint64_t pinned_limit() { return bytes_in_setting("CUTLINE_GPUSIM_PINNED_MIB", UINT64_MAX); }

Device device() {
  constexpr int kMiB = 1 << 20;
  constexpr uint64_t kGiB = 1 << 30;
  // After the A100, A10, L40S, H100, B200 and RTX 5090.
  static constexpr Device kDevices[] = {
      {80, 108, 2048, 163 * 1024, 40 * kMiB, 80 * kGiB, 1410000, 1593000, 5120},
      {86, 72, 1536, 99 * 1024, 6 * kMiB, 24 * kGiB, 1695000, 6251000, 384},
      {89, 142, 1536, 99 * 1024, 96 * kMiB, 48 * kGiB, 2520000, 9001000, 384},
      {90, 132, 2048, 227 * 1024, 50 * kMiB, 80 * kGiB, 1980000, 2619000, 5120},
      {100, 148, 2048, 227 * 1024, 126 * kMiB, 180 * kGiB, 1965000, 3996000, 7680},
      {120, 170, 1536, 99 * 1024, 96 * kMiB, 32 * kGiB, 2407000, 14001000, 512},
  };
  std::string name = setting("CUTLINE_GPUSIM_ARCH");
  if (name.empty()) name = "sm_" + (setting("DRY_CARD_SM").empty() ? "90" : setting("DRY_CARD_SM"));
  for (Device known : kDevices) {
    if (name != "sm_" + std::to_string(known.arch)) continue;
    known.memory_bytes = bytes_in_setting("DRY_CARD_MIB", is_dry() ? 80 * kGiB : known.memory_bytes);
    return known;
  }
  fail(CUDA_ERROR_NO_DEVICE,
       "CUTLINE_GPUSIM_ARCH or DRY_CARD_SM asks for '{}', not sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120",
       name);
}

}  // namespace gpusim
