// The partition viewer: one self-contained page about a plan, or a drawing of its graph alone.
#pragma once

#include <filesystem>

#include "passes/plan.h"

namespace cutline {

struct Trace;

// A UserError unless `path` ends in .html, .htm, .svg or .dot, and can be written.
void check_report_path(const std::filesystem::path& path);

// `trace` is what the plan was made from. The extension chooses the format. A page also holds the other plans
// that the options could give, so it takes longer than the plan did. A failure leaves an earlier file whole.
void write_report(const Plan& plan, const Trace& trace, const std::filesystem::path& path);

}  // namespace cutline
