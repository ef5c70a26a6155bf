// Calls that Cutline plans around without knowing what they compute.
#pragma once

#include "compiler/aten/site.h"

namespace cutline::aten {

// Whether the file gives the type and shape of each result.
bool has_result_types(const Call& call);

// Appends one external op::LibraryCall for call number `index`, which has its result types.
Results lower_as_opaque(Graph& graph, const Scope& scope, const Call& call, int index);

}  // namespace cutline::aten
