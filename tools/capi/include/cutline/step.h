// Runs a compiled step on the caller's own arrays, with no framework.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/cuda/replay.h"
#include "runtime/executor.h"
#include "runtime/standalone/array.h"

namespace cutline {

class Staging;

// What forward leaves for backward. It shares the inputs that backward reads, so they must not change.
struct Tape {
  // Null once backward has run.
  const Program* program = nullptr;
  std::vector<Saved> saved;
  uint64_t seed = 0;
  // Where the inputs were, and so where the gradients go.
  int device = Array::kHostMemory;
};

struct ForwardResult {
  NamedArrays outputs;
  Tape tape;
};

// A replay, and the arrays on the GPU that each of its passes reads and writes.
struct Recording {
  std::unique_ptr<Replay> replay;
  NamedArrays inputs, outputs, gradients;
};

// A program with its kernels loaded. Any number of threads may use one at once.
//
// Arrays that lie as the program wants them are used in place. Others in host memory are copied, to the GPU
// if need be. Results are where the inputs were.
// GPU work goes to the default stream, and is complete on return.
class StepRunner {
 public:
  explicit StepRunner(Program program, int cuda_device = 0);
  ~StepRunner();

  const Program& program() const { return program_; }

  // Takes every input but the tangents, and overwrites those that the graph updates.
  ForwardResult forward(const NamedArrays& inputs, uint64_t seed = 0) const;

  // The gradients, by the names of their inputs. A tangent with a default value may be left out.
  // This uses the tape up, unless the tangents are refused.
  NamedArrays backward(Tape& tape, const NamedArrays& tangents = {}) const;

  // Records both passes as CUDA graphs, and runs neither. Takes the inputs and the tangents; those in host
  // memory are copied to the GPU once. The recording must not outlive this runner.
  Recording record(const NamedArrays& inputs) const;

  // Between steps, a runner keeps about as much GPU memory as one step takes. This gives that back too.
  void release_memory() const;

 private:
  Program program_;
  Executor executor_;
  std::unique_ptr<Staging> staging_;
};

}  // namespace cutline
