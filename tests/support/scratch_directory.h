#pragma once

#include <filesystem>

#include "runtime/files.h"

namespace cutline::testing {

// An empty directory that lasts as long as this object.
class ScratchDirectory {
 public:
  ScratchDirectory() : path_(temporary_beside(std::filesystem::temp_directory_path() / "test")) {
    std::filesystem::create_directory(path_);
  }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  auto entry_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::filesystem::path path_;
};

}  // namespace cutline::testing
