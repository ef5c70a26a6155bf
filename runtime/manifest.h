// A bundle's manifest: a program as JSON, with its code set apart in files. docs/bundle.md has the format.
#pragma once

#include <functional>
#include <string_view>

#include "runtime/program.h"

namespace cutline {

constexpr std::string_view kBundleFormat = "cutline-bundle";
constexpr int kBundleFormatVersion = 3;

// `store` is given each file of code.
std::string write_manifest(const Program& program,
                           const std::function<void(const std::string& file, std::string_view code)>& store);

// `fetch` is asked for each file of code, by a name with no folder in it. The result has passed find_flaw();
// anything else is a UserError.
Program parse_manifest(std::string_view text,
                       const std::function<std::string(const std::string& file)>& fetch);

}  // namespace cutline
