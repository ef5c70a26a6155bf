// What the simulator throws when a program breaks a rule. The entry points turn it into a status.
#pragma once

#include <stdexcept>
#include <string>

#include <cuda.h>
#include <fmt/core.h>

namespace gpusim {

class Fault : public std::runtime_error {
 public:
  Fault(CUresult status, const std::string& message) : std::runtime_error(message), status_(status) {}
  CUresult status() const { return status_; }

  // The entry point that issued the work at fault. Null if it is the one that is running.
  const char* culprit() const { return culprit_; }
  void blame(const char* call) { culprit_ = call; }

 private:
  CUresult status_;
  const char* culprit_ = nullptr;
};

template <typename... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(CUresult status, fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw Fault(status, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void reject_ptx(int line, fmt::format_string<Args...> format, Args&&... args) {
  fail(CUDA_ERROR_INVALID_PTX, "PTX line {}: {}", line, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace gpusim
