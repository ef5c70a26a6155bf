#include "runtime/cuda/pip_folders.h"

#include <cstdlib>
#include <filesystem>

#include <dlfcn.h>
#include <sys/auxv.h>

namespace cutline {
namespace {

namespace fs = std::filesystem;

// None if the folder cannot be read.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

std::vector<fs::path> environments() {
  std::vector<fs::path> prefixes;
  // The path as it was given, since an environment's commands are links to files outside it.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* command = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  const fs::path folder = fs::path(command ? command : "").parent_path();
  if (folder.filename() == "bin") prefixes.push_back(folder.parent_path());
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* prefix = std::getenv(variable); prefix && *prefix) prefixes.emplace_back(prefix);
  }
  return prefixes;
}

std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders;
  // In a wheel, this code is in cutline/lib/libcutline.so.
  if (Dl_info self{}; ::dladdr(reinterpret_cast<void*>(&package_folders), &self) != 0)
    folders.push_back(fs::path(self.dli_fname).parent_path() / "../..");
  for (const fs::path& prefix : environments()) {
    for (const fs::path& entry : entries_of(prefix / "lib")) {
      if (entry.filename().string().starts_with("python3")) folders.push_back(entry / "site-packages");
    }
  }
  return folders;
}

}  // namespace

std::vector<std::string> pip_cuda_folders() {
  std::vector<std::string> folders;
  for (const fs::path& packages : package_folders()) {
    for (const fs::path& package : entries_of(packages / "nvidia")) folders.push_back(package / "lib");
  }
  return folders;
}

}  // namespace cutline
