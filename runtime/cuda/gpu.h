// One CUDA device, through its primary context, which is the one that frameworks use too.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/cuda/card.h"

namespace cutline {

struct Driver;

class Gpu {
 public:
  // A SystemError if there is no driver or no such device.
  explicit Gpu(int ordinal = 0);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const std::string& name() const { return card_.name; }
  // 90 for compute capability 9.0.
  int capability() const { return card_.capability; }
  // "sm_90"
  std::string arch() const { return "sm_" + std::to_string(capability()); }
  bool has_memory_pools() const { return card_.has_memory_pools; }
  int64_t free_bytes() const;
  // The CUcontext.
  void* context() const { return context_; }

  // Unlike driver(), it cannot throw, so destructors use it.
  const Driver& cuda() const { return cuda_; }

 private:
  const Driver& cuda_;
  Card card_;
  int device_ = 0;
  void* context_ = nullptr;
};

// 90 for "sm_90" and for "sm_90a", and 0 for what is no GPU's name.
int arch_number(std::string_view arch);

// Whether a device runs PTX made for `arch`. Plain PTX runs on anything newer, that for "sm_100f" within its
// family, and that for "sm_90a" on that very device.
bool runs_arch(int capability, std::string_view arch);

}  // namespace cutline
