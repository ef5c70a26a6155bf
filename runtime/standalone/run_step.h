// Runs a whole step, forward and backward, on tensors in host memory.
#pragma once

#include "runtime/program.h"
#include "runtime/tensor.h"

namespace cutline {

struct StepResult {
  // Outputs by name, gradients as "grad.INPUT", and the new contents of updated inputs under their own names.
  NamedTensors tensors;
  // Measured. Program::peak_bytes predicts it.
  int64_t peak_bytes = 0;
  // Wall-clock time, without loading the kernels and without copies to and from a GPU.
  double forward_seconds = 0, backward_seconds = 0;
};

// `inputs` are never changed, and are read in place where the program wants them row-major on the CPU. One
// with a default value may be left out. Wrong names, types and shapes, and bad indices, are UserErrors.
StepResult run_step(const Program& program, const NamedTensors& inputs, uint64_t seed = 0);

// The mean wall-clock seconds of `repeats` steps that follow one untimed step. On a GPU they are replayed
// one behind another, if a Replay fits in its memory.
double time_step(const Program& program, const NamedTensors& inputs, uint64_t seed, int repeats);

// A SystemError if the step cannot fit in memory. run_step checks too, but by then its inputs exist: this is
// for asking before they are read or drawn.
void check_step_fits(const Program& program);

}  // namespace cutline
