#include "runtime/files.h"

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/error.h"

namespace cutline {
namespace {

namespace fs = std::filesystem;

bool write_all(const FileDescriptor& file, std::span<const std::string_view> pieces) {
  if (file.get() < 0) return false;
  for (const std::string_view piece : pieces) {
    if (!file.write(piece)) return false;
  }
  return true;
}

fs::path following_links(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(path, error);
  return error ? path : resolved;
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool FileDescriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

void fail_on_file(std::string_view verb, const fs::path& path, int error) {
  const std::string message =
      fmt::format("cannot {} '{}': {}", verb, path.string(), std::generic_category().message(error));
  for (const int wrong_path : {ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, EROFS, ELOOP, ENAMETOOLONG}) {
    if (error == wrong_path) throw UserError("{}", message);
  }
  throw SystemError("{}", message);
}

std::string read_file(const fs::path& path, int64_t most_bytes) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_on_file("read", path, errno);
  const auto check_size = [&](int64_t bytes) {
    if (bytes > most_bytes) throw UserError("'{}' is over the limit of {} bytes", path.string(), most_bytes);
  };
  std::string contents;
  if (S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    contents.reserve(status.st_size);
  }
  std::array<char, 1 << 16> block;
  while (const ssize_t count = ::read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno != EINTR) fail_on_file("read", path, errno);
    if (count > 0) contents.append(block.data(), count);
    check_size(contents.size());
  }
  return contents;
}

fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".cutline-{:08x}{:08x}.tmp", random(), random());
}

void check_writable(const fs::path& path) {
  if (path.empty()) fail_on_file("write", path, ENOENT);
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) fail_on_file("write", path, EISDIR);
    if (::access(path.c_str(), W_OK) != 0) fail_on_file("write", path, errno);
    if (!S_ISREG(status.st_mode)) return;
  }
  const fs::path folder = following_links(path).parent_path() / ".";
  if (::access(folder.c_str(), W_OK) != 0) fail_on_file("write", path, errno);
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces) {
  check_writable(path);
  struct stat earlier{};
  const bool replaces = ::stat(path.c_str(), &earlier) == 0;
  if (replaces && !S_ISREG(earlier.st_mode)) {
    const FileDescriptor stream(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!write_all(stream, pieces)) fail_on_file("write", path, errno);
    return;
  }
  const fs::path destination = following_links(path);
  const fs::path temporary = temporary_beside(destination);
  const FileDescriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  // Some file systems have no permissions, which is no reason to fail.
  if (replaces) ::fchmod(file.get(), earlier.st_mode & 0777);
  if (!write_all(file, pieces) || ::fsync(file.get()) != 0 ||
      ::rename(temporary.c_str(), destination.c_str()) != 0) {
    const int error = errno;
    ::unlink(temporary.c_str());
    fail_on_file("write", path, error);
  }
}

void write_file(const fs::path& path, std::string_view contents) {
  write_file(path, std::span(&contents, 1));
}

std::string checksum_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

}  // namespace cutline
