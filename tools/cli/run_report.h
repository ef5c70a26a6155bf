// What `cutline run` prints.
#pragma once

#include <optional>

#include "runtime/standalone/run_step.h"
#include "tools/cli/reference_check.h"

namespace cutline {

struct RunReport {
  const Program& program;
  const StepResult& result;
  uint64_t seed = 0;
  bool random_inputs = false;
  // Absent without --repeat.
  std::optional<double> warm_seconds;
  // The worst first. Absent without --check.
  std::optional<std::vector<Difference>> differences;

  bool passes() const { return !differences || differences->empty() || differences->front().passes(); }
};

void print_json(const RunReport& report);
void print_summary(const RunReport& report);

}  // namespace cutline
