// The reference that compiled programs are checked against: one whole tensor for each node, in order. It
// shares no code with code generation.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/tensor.h"

namespace cutline {

struct InterpretOptions {
  uint64_t seed = 0;
  // Holds every float in f64 and never rounds to a declared type. Float results are then f64, and float
  // inputs may be.
  bool float64 = false;
};

// Runs forward and backward. Tensors hold logical elements, so inputs' strides play no part. The results are
// keyed by output name, "grad.INPUT", and an updated input's own name; `inputs` are left as they are.
//
// Elementwise ops and scatters round as op.h says. Reductions, scans, matmuls and attention work in f64 and
// round once. A missing or mistyped input, a bad index and an opaque op are UserErrors.
NamedTensors interpret(const Graph& graph, const NamedTensors& inputs, const InterpretOptions& options = {});

}  // namespace cutline
