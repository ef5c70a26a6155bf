// --dump DIR: the text of every stage, in numbered files.
#pragma once

#include <filesystem>

#include "passes/options.h"

namespace CLI {
class App;
}

namespace cutline {

void add_dump_option(CLI::App& command, std::string& directory);

// Makes the directory and sets `options.dump`, unless the path is empty.
void dump_into(const std::filesystem::path& directory, CutOptions& options);

}  // namespace cutline
