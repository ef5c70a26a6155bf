// The options that every command shares.
#pragma once

#include "passes/options.h"

namespace CLI {
class App;
}

namespace cutline {

// Parsing `command` fills in `options`, which must outlive it, and throws a UserError for a bad value.
// --target is not among them, since each command has its own default: see add_target_option.
void add_cut_options(CLI::App& command, CutOptions& options);

// --target cpu|cuda, which sets options.target if it is given.
void add_target_option(CLI::App& command, CutOptions& options, const std::string& help);

}  // namespace cutline
