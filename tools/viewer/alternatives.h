// The plans that a page offers beside the one that was asked for.
#pragma once

#include "tools/viewer/page_data.h"

namespace cutline::viewer {

// Saving everything, PyTorch's cut, the trade-off of peak and time, and the cut at several distance bases.
void add_alternatives(const Plan& plan, const Trace& trace, PageData& data);

}  // namespace cutline::viewer
