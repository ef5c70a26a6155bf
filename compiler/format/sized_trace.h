// A trace in which some numbers are formulas of sizes that vary. Its owner evaluates the formulas.
#pragma once

#include <span>

#include "compiler/format/trace.h"

namespace cutline {

class SizedTrace {
 public:
  // `formulas` is `trace` with each shape, stride and numeric argument replaced by the number of its formula,
  // from 1, or by 0 if it has none.
  SizedTrace(Trace trace, const Trace& formulas);

  struct Values {
    // By formula. Each is an integer or a real.
    std::vector<std::variant<Size, double>> formulas;
    // By call, for those whose own vary.
    std::map<std::string, int64_t> flops;
  };

  // Valid until the next call. Copying a trace takes longer than giving it new sizes.
  Trace& at(const Values& values);

 private:
  Trace trace_;
  // Each number's formula, in the order in which numbers are visited.
  std::vector<int32_t> formulas_;
};

}  // namespace cutline
