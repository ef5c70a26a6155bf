// Libraries opened at run time, so that one binary starts at once and on any machine.
#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace cutline {

class SharedLibrary {
 public:
  // One of `names` that is loaded already, or else the first that opens, on the library path or failing that
  // in `folders`. It stays for the life of the process, since such libraries start threads. If none opens, a
  // SystemError that starts with `complaint`.
  static SharedLibrary open(std::initializer_list<const char*> names, std::string_view complaint,
                            std::span<const std::string> folders = {});

  // A library given as its file's bytes. It is unloaded with the last copy of the result.
  static SharedLibrary from_bytes(std::string_view bytes);

  // A SystemError if there is no such symbol.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  // Null if there is none.
  template <typename Function>
  Function* optional_function(const char* name) const {
    return reinterpret_cast<Function*>(optional_symbol(name));
  }

 private:
  void* optional_symbol(const char* name) const;
  SharedLibrary(void* handle, std::string name);
  void* symbol(const char* name) const;

  std::shared_ptr<void> handle_;
  std::string name_;
};

}  // namespace cutline

// Declares a member that is the function `name` of the SharedLibrary `library`. NVIDIA's headers rename many
// functions with macros (cuMemAlloc is cuMemAlloc_v2), so the name is expanded before it is quoted.
#define CUTLINE_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CUTLINE_IMPORT(library, name) \
  decltype(::name)* name = (library).function<decltype(::name)>(CUTLINE_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)
