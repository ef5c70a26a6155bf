// A program's kernels, loaded and ready to launch. This is all that differs between the targets' executors.
#pragma once

#include "runtime/host.h"

namespace cutline {

// Launches the kernels of one pass, and holds its Control.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual void launch(const action::Launch& launch, std::span<void* const> arguments) = 0;
  // Waits for everything launched so far, and returns Control::fault.
  virtual uint64_t read_fault() = 0;
};

class Kernels {
 public:
  virtual ~Kernels() = default;
  // May be called from several threads at once.
  virtual std::unique_ptr<Launcher> begin_pass(Host& host, uint64_t seed) const = 0;
};

// The UserError that a Control's fault stands for, unless it is 0.
void check_fault(std::span<const IndexCheck> checks, uint64_t fault);

// `program` must outlive the result. Each refuses a processor that cannot run the kernels.
std::unique_ptr<Kernels> load_cpu_kernels(const Program& program);
std::unique_ptr<Kernels> load_cuda_kernels(const Program& program, int device_ordinal);

}  // namespace cutline
