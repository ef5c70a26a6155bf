// The C++ API: read a graph, plan it, compile it and run it. docs/apis.md walks through it.
#pragma once

#include "compiler/format/graph_json.h"
#include "passes/compile.h"
#include "passes/pipeline.h"
#include "passes/report/json_report.h"
#include "passes/report/text_report.h"
#include "passes/search/frontier.h"
#include "runtime/bundle.h"
#include "runtime/error.h"
#include "step.h"

namespace cutline {

// "0.1.0"
const char* version();

// Compiles for the plan's target, through the user's kernel cache. An empty `arch` means sm_80 or the host.
Program compile(const Plan& plan, const std::string& arch = {});

}  // namespace cutline
