// A pass's Control for a host that must never wait for the GPU, and whose passes may be captured in a graph.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/host.h"

namespace cutline {

class QueuedControl {
 public:
  QueuedControl(const Program& program, int ordinal);

  // Queues the filling of `control`. `seed` is in the GPU's memory, or null if the program draws nothing.
  void begin_pass(const Memory& control, const void* seed, void* stream) const;
  // Queues a kernel that leaves the pass's fault, if it has one, where the CPU can see it.
  void end_pass(const Memory& control, void* stream) const;

 private:
  Gpu gpu_;
  int ordinal_;
  // Of the program's first check among all that this process has. None if it has no checks.
  std::optional<uint64_t> first_check_;
};

// The UserError of a fault that any pass on this GPU has left since the last call. It does not wait.
void check_queued_faults(int ordinal);

}  // namespace cutline
