#include "runtime/bundle.h"

#include <cerrno>
#include <cstdio>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/manifest.h"
#include "runtime/verify_program.h"

namespace cutline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifestFile = "manifest.json";

// Absolute, with no links and no trailing slash.
fs::path resolved(const fs::path& directory) {
  std::error_code error;
  fs::path path = fs::absolute(directory, error);
  if (!error) path = fs::weakly_canonical(path, error);
  if (error) fail_on_file("write", directory, directory.empty() ? ENOENT : error.value());
  return path.has_filename() ? path : path.parent_path();
}

// The lines that list the bundle's files. Empty if `directory` is no bundle. Found as text, so that a bundle
// with a damaged manifest can still be replaced.
std::string manifest_head(const fs::path& directory) {
  std::error_code ignored;
  if (!fs::is_regular_file(directory / kManifestFile, ignored)) return "";
  const std::string text = read_file(directory / kManifestFile);
  if (text.find(fmt::format("\"{}\"", kBundleFormat)) == std::string::npos) return "";
  return text.substr(0, text.find("\"buffer_bytes\""));
}

// A directory beside the bundle's, removed with all that is in it unless it has been renamed.
class DraftDirectory {
 public:
  explicit DraftDirectory(const fs::path& bundle) : path_(temporary_beside(bundle)) {
    std::error_code error;
    fs::create_directories(path_, error);
    if (error) fail_on_file("write", bundle, error.value());
  }
  DraftDirectory(const DraftDirectory&) = delete;
  DraftDirectory& operator=(const DraftDirectory&) = delete;
  ~DraftDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// They are copied, so that the earlier bundle stays whole until the exchange.
void keep_added_files(const fs::path& earlier, const fs::path& staged) {
  const std::string head = manifest_head(earlier);
  for (const fs::directory_entry& entry : fs::directory_iterator(earlier)) {
    const fs::path name = entry.path().filename();
    const bool is_code = name.extension() == ".ptx" || name.extension() == ".so";
    if (name == kManifestFile || name == kBundleGraphFile) continue;
    if (is_code && head.find('"' + name.string() + '"') != std::string::npos) continue;
    std::error_code error;
    if (entry.is_symlink()) {
      fs::copy_symlink(entry.path(), staged / name, error);
    } else {
      fs::copy(entry.path(), staged / name, fs::copy_options::recursive | fs::copy_options::copy_symlinks,
               error);
    }
    if (error) fail_on_file("keep", entry.path(), error.value());
  }
}

// Afterwards `staged` holds the earlier bundle, or is gone.
void exchange(const fs::path& staged, const fs::path& bundle) {
  if (::renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, bundle.c_str(), RENAME_EXCHANGE) == 0) return;
  if (errno != EINVAL && errno != ENOSYS) fail_on_file("replace", bundle, errno);
  // Network file systems cannot exchange. There, a kill between two renames leaves the earlier bundle whole,
  // but under another name.
  const fs::path aside = temporary_beside(bundle);
  if (::rename(bundle.c_str(), aside.c_str()) != 0) fail_on_file("replace", bundle, errno);
  if (::rename(staged.c_str(), bundle.c_str()) != 0) {
    const int error = errno;
    ::rename(aside.c_str(), bundle.c_str());
    fail_on_file("replace", bundle, error);
  }
  ::rename(aside.c_str(), staged.c_str());
}

}  // namespace

void check_bundle_destination(const fs::path& directory) {
  const fs::path path = resolved(directory);
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    if (!fs::is_directory(path, ignored))
      throw UserError("'{}' is a file, and a bundle is a directory", directory.string());
    if (!fs::is_empty(path, ignored) && manifest_head(path).empty()) {
      throw UserError("'{}' is neither empty nor a bundle, so it was left alone", directory.string());
    }
    if (fs::equivalent(path, ".", ignored)) {
      throw UserError("a bundle replaces its directory, so '{}' cannot be the working directory",
                      directory.string());
    }
  }
  fs::path parent = path.parent_path();
  while (!fs::exists(parent, ignored) && parent.has_relative_path()) parent = parent.parent_path();
  if (::access((parent / ".").c_str(), W_OK) != 0) fail_on_file("write", directory, errno);
}

void save_bundle(const Program& program, const fs::path& directory, std::string_view graph_text) {
  if (const auto flaw = find_flaw(program))
    fail_internally(fmt::format("the program is malformed: {}", *flaw));
  check_bundle_destination(directory);
  const fs::path bundle = resolved(directory);
  const DraftDirectory draft(bundle);
  const auto store = [&](const std::string& file, std::string_view bytes) {
    write_file(draft.path() / file, bytes);
  };
  if (!graph_text.empty()) store(kBundleGraphFile, graph_text);
  store(kManifestFile, write_manifest(program, store));

  // This succeeds if there is no directory, or an empty one.
  if (::rename(draft.path().c_str(), bundle.c_str()) == 0) return;
  if (errno != ENOTEMPTY && errno != EEXIST) fail_on_file("write", directory, errno);
  keep_added_files(bundle, draft.path());
  exchange(draft.path(), bundle);
}

Program load_bundle(const fs::path& directory) {
  std::error_code error;
  if (!fs::exists(directory / kManifestFile, error) && !error) {
    throw UserError("'{}' is not a bundle: it has no {}", directory.string(), kManifestFile);
  }
  const auto fetch = [&](const std::string& file) { return read_file(directory / file); };
  try {
    return parse_manifest(fetch(kManifestFile), fetch);
  } catch (const UserError& flaw) {
    throw UserError("bundle '{}': {}", directory.string(), flaw.what());
  }
}

}  // namespace cutline
