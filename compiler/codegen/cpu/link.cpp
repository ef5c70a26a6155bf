#include "compiler/codegen/cpu/link.h"

#include <filesystem>
#include <mutex>

#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/FileSystem.h>

#include "runtime/error.h"
#include "runtime/files.h"

LLD_HAS_DRIVER(elf)

namespace cutline::codegen {
namespace {

void write_object(const std::string& path, const std::string& bytes) {
  std::error_code error;
  llvm::raw_fd_ostream file(path, error);
  if (!error) {
    file << bytes;
    file.close();
    error = file.error();
    file.clear_error();
  }
  if (error) throw SystemError("cannot write {}: {}", path, error.message());
}

}  // namespace

std::string link_shared_library(const std::vector<std::string>& objects) {
  llvm::SmallString<128> created;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("cutline", created)) {
    throw SystemError("cannot make a temporary directory to link kernels in: {}", error.message());
  }
  const std::filesystem::path directory(created.c_str());
  const llvm::scope_exit clean_up([&] {
    std::error_code ignored;
    std::filesystem::remove_all(directory, ignored);
  });

  const std::string library = directory / "kernels.so";
  std::vector<std::string> words{"ld.lld", "-shared", "--threads=1", "-z", "noexecstack", "-o", library};
  for (size_t i = 0; i < objects.size(); ++i) {
    words.push_back(directory / fmt::format("{}.o", i));
    write_object(words.back(), objects[i]);
  }
  std::vector<const char*> arguments;
  arguments.reserve(words.size());
  for (const std::string& word : words) arguments.push_back(word.c_str());

  // lld keeps some of its state in globals.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    throw SystemError("cannot link the kernels: {}", messages);
  return read_file(library);
}

}  // namespace cutline::codegen
