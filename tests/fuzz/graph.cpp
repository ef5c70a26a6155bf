#include "compiler/format/graph_json.h"
#include "fuzzer.h"
#include "passes/pipeline.h"
#include "passes/report/json_report.h"
#include "runtime/error.h"

// Planning is part of it, since that is where a file's sizes get multiplied.
void cutline::try_input(std::string_view bytes) {
  const Trace trace = parse_trace(bytes, "input");
  const std::string written = write_trace(trace);
  ensure(write_trace(parse_trace(written, "copy")) == written, "a graph changed on its way through a file");
  plan_json(plan_step(trace, {}), {});
}
