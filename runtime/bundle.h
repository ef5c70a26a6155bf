// A program on disk: a directory with a manifest and the kernels' code. Trust one as you would a program.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/program.h"

namespace cutline {

// The graph that a bundle was compiled from, if it was saved with one. Running does not need it.
constexpr const char* kBundleGraphFile = "source.graph.json";

// `directory` may be new, empty or an earlier bundle, which is replaced in one step. Files that someone has
// added to an earlier bundle are kept.
void save_bundle(const Program& program, const std::filesystem::path& directory,
                 std::string_view graph_text = {});

// Throws the UserError that save_bundle would for any other directory, so that a command can fail early.
void check_bundle_destination(const std::filesystem::path& directory);

// A UserError if it is no bundle, is damaged, or has another format version.
Program load_bundle(const std::filesystem::path& directory);

}  // namespace cutline
