// From calls of ATen ops to primitive ops. Lowering is also shape and type inference.
#pragma once

#include <string>

#include "compiler/format/trace.h"
#include "compiler/ir/graph.h"

namespace cutline {

// - Graph::origins[i] is call i. After them comes one origin, "INPUT.before", for each update.
// - Each result of a call is a value of its own with the file's name. Other values have no name.
// - ATen's view ops become views. Any other call's results own their storage, or are generators.
// - An op that is unknown, or used in a form that has no lowering, is opaque if its result types are given.
//
// A LoweringError names the call and the cause.
Graph lower(const Trace& trace);

// The text of docs/ops.md.
std::string op_list_markdown();

}  // namespace cutline
