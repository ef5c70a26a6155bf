// Runs a program's passes, on either target, with what a Host provides.
#pragma once

#include "runtime/host.h"

namespace cutline {

class Kernels;

// What forward leaves of one of Program::saved: one or the other, or neither if it is empty.
struct Saved {
  Memory memory;
  HostCopy on_host;
};

struct PassResult {
  // The buffer of each of Program::outputs, or for backward of each of Program::gradients.
  std::vector<Memory> results;
  // After forward, one for each of Program::saved.
  std::vector<Saved> saved;
  // The most bytes alive at once, inputs apart. Forward's outputs count as alive throughout backward.
  int64_t peak_bytes = 0;
};

// Holds no state between passes. So any number of threads may share one, and any number of forward passes may
// wait for their backward.
class Executor {
 public:
  // Verifies `program`, which must outlive the executor, and loads its kernels.
  explicit Executor(const Program& program, int cuda_device = 0);
  ~Executor();

  // `inputs` has the buffer of each of Program::inputs; those of tangents may be null. A bad index in the
  // data is a UserError. On a GPU, a pass waits for its kernels only if the program has index checks.
  PassResult forward(Host& host, std::span<const Memory> inputs, uint64_t seed) const;

  // Only the tangents among `inputs` are read, and `seed` must be forward's. Move `saved` in, so that each
  // buffer is freed as soon as it is dead. Backward may overwrite them: to run it twice, pass copies.
  PassResult backward(Host& host, std::span<const Memory> inputs, std::vector<Saved> saved,
                      uint64_t seed) const;

 private:
  const Program& program_;
  int cuda_device_;
  std::unique_ptr<const Kernels> kernels_;
};

}  // namespace cutline
