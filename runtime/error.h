// The kinds of failure. Each door maps them to its own form: an exit status, a C status, an exception.
#pragma once

#include <source_location>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace cutline {

class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The user's graph, data or options are wrong. The message names the place and the cause.
class UserError : public Error {
  using Error::Error;
};

// One call of the user's graph cannot be lowered as it stands. A framework may then run that call itself.
class LoweringError : public UserError {
 public:
  LoweringError(const std::string& node, std::string_view message) : UserError("{}", message), node_(node) {}

  const char* node() const { return node_.what(); }

 private:
  // Which copies without throwing.
  std::runtime_error node_;
};

// No plan fits the memory budget. The message gives the smallest one found.
class BudgetError : public Error {
  using Error::Error;
};

// The machine let us down: no driver, no memory, a full disk.
class SystemError : public Error {
  using Error::Error;
};

// A bug in Cutline.
class InternalError : public Error {
  using Error::Error;
};

[[noreturn]] void fail_internally(std::string_view what,
                                  std::source_location where = std::source_location::current());

// Checks one of our own invariants, in every build type.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) fail_internally(what, where);
}

}  // namespace cutline
