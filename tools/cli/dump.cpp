#include "tools/cli/dump.h"

#include <algorithm>
#include <atomic>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "runtime/files.h"

namespace cutline {
namespace {

// Numbered, so that the files list in the order of the stages: "003-simplify.txt".
std::string dump_file_name(int number, std::string_view stage) {
  std::string name(stage);
  std::ranges::replace_if(
      name, [](unsigned char c) { return !std::isalnum(c) && c != '.' && c != '_'; }, '-');
  return fmt::format("{:03}-{}{}", number, name, name.find('.') == std::string::npos ? ".txt" : "");
}

}  // namespace

void add_dump_option(CLI::App& command, std::string& directory) {
  command.add_option("--dump", directory, "Write the text of every stage into this directory")
      ->type_name("DIR");
}

void dump_into(const std::filesystem::path& directory, CutOptions& options) {
  if (directory.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) fail_on_file("write", directory, error.value());
  options.dump = [directory, dumped = std::make_shared<std::atomic<int>>()](std::string_view stage,
                                                                            std::string_view text) {
    write_file(directory / dump_file_name((*dumped)++, stage), text);
  };
}

}  // namespace cutline
