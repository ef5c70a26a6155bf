// What `run --check` does: compares a step's results with the reference interpreter's.
#pragma once

#include <string>
#include <vector>

#include "compiler/format/trace.h"
#include "runtime/tensor.h"

namespace cutline {

// Relative to the size of the expected tensor. Infinite if a NaN, an infinity or an integer is wrong.
struct Difference {
  std::string name;
  double error = 0, allowed = 0;

  bool passes() const { return error <= allowed; }
};

class ReferenceCheck {
 public:
  // A SystemError if the interpreter, which fuses nothing, cannot fit in memory.
  explicit ReferenceCheck(const Trace& trace);

  // One for each result, the worst first.
  std::vector<Difference> compare(const NamedTensors& inputs, uint64_t seed,
                                  const NamedTensors& results) const;

 private:
  Graph graph_;
};

}  // namespace cutline
