// A step recorded as two CUDA graphs, on memory that is set aside once. A pass is then one launch, which
// allocates nothing and waits for nothing.
#pragma once

#include "runtime/host.h"

namespace cutline {

// Use one from one thread at a time.
class Replay {
 public:
  // `inputs` has the GPU buffer of each of Program::inputs, tangents included. Every pass reads them anew, so
  // write each batch into them. Nothing is run yet. `program` must outlive the replay, and `stream`, a
  // CUstream, its results too.
  Replay(const Program& program, std::vector<Memory> inputs, int cuda_device = 0, void* stream = nullptr);
  ~Replay();

  // Both only queue their work on the stream. Each forward allows one backward.
  void forward(uint64_t seed);
  void backward();

  // Waits for the stream. A bad index in any pass since the last wait is a UserError.
  void wait();

  // The buffers of Program::outputs and Program::gradients. The next forward overwrites both.
  const std::vector<Memory>& outputs() const;
  const std::vector<Memory>& gradients() const;

  // The memory that a replay of `program` sets aside. Buffers have fixed places in it, so it may be somewhat
  // more than Program::peak_bytes.
  static int64_t bytes_for(const Program& program);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cutline
