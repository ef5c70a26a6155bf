#include "runtime/shared_library.h"

#include <cerrno>
#include <system_error>
#include <vector>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/error.h"
#include "runtime/files.h"

namespace cutline {
namespace {

// dlopen returns an already loaded library if its path is spelt the same, and descriptor numbers are reused.
// So the path spells out the file's inode, which is unique while the library is mapped, in steps that go
// nowhere: inode 6 and descriptor 3 give "/proc/self/fd/././/.//3".
std::string unique_path(int descriptor, uint64_t inode) {
  std::string path = "/proc/self/fd/";
  for (; inode != 0; inode /= 2) path += inode % 2 ? ".//" : "./";
  return path + std::to_string(descriptor);
}

std::vector<std::string> places_of(std::initializer_list<const char*> names,
                                   std::span<const std::string> folders) {
  std::vector<std::string> places(names.begin(), names.end());
  for (const char* name : names) {
    for (const std::string& folder : folders) {
      std::string path = fmt::format("{}/{}", folder, name);
      if (::access(path.c_str(), F_OK) == 0) places.push_back(std::move(path));
    }
  }
  return places;
}

}  // namespace

SharedLibrary::SharedLibrary(void* handle, std::string name)
    : handle_(handle, ::dlclose), name_(std::move(name)) {}

SharedLibrary SharedLibrary::open(std::initializer_list<const char*> names, std::string_view complaint,
                                  std::span<const std::string> folders) {
  for (const char* name : names) {
    if (void* handle = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) return {handle, name};
  }
  std::string reasons;
  for (const std::string& place : places_of(names, folders)) {
    if (void* handle = ::dlopen(place.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE))
      return {handle, place};
    reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", ::dlerror());
  }
  throw SystemError("{} ({})", complaint, reasons);
}

SharedLibrary SharedLibrary::from_bytes(std::string_view bytes) {
  const FileDescriptor file(::memfd_create("cutline-kernels", MFD_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || !file.write(bytes) || ::fstat(file.get(), &status) != 0) {
    throw SystemError("cannot hold the CPU kernels in memory: {}", std::generic_category().message(errno));
  }
  void* handle = ::dlopen(unique_path(file.get(), status.st_ino).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) throw SystemError("cannot load the CPU kernels: {}", ::dlerror());
  return {handle, "the library of CPU kernels"};
}

void* SharedLibrary::optional_symbol(const char* name) const { return ::dlsym(handle_.get(), name); }

void* SharedLibrary::symbol(const char* name) const {
  void* address = optional_symbol(name);
  if (!address) throw SystemError("{} has no function {}", name_, name);
  return address;
}

}  // namespace cutline
