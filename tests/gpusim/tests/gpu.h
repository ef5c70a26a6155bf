// A client of the simulated driver, for tests.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <cuda.h>

#include "tests/gpusim/gpusim.h"
#include "tests/support/catch.h"

namespace gpusim::testing {

using cutline::testing::mentions;

struct Shape {
  unsigned threads = 32;
  unsigned blocks = 1;
  unsigned shared_bytes = 0;
};

// A module with the kernel "test". Its two parameters are in %a and %b, the thread's number in %t and the
// block's in %c, and %at and %bt point to the thread's 32-bit word of each. %r, %rd, %h, %p are free
// registers, and %st points to the thread's word of the 256-byte shared array "tile".
std::string kernel_ptx(const std::string& body, const std::string& directives = "",
                       const std::string& arch = "sm_90");

// Runs the real assembler, if the toolkit has one, and fails the test if it objects.
void require_assembles(const std::string& ptx, const std::string& arch = "sm_90");

std::string read_file(const std::filesystem::path& path);

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& suffix);
  ~TemporaryFile();
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> saved_;
};

// A fresh context, current for as long as this lives.
class Gpu {
 public:
  explicit Gpu(const std::string& arch = "sm_90");
  ~Gpu();

  CUdeviceptr allocate(size_t bytes);

  template <typename T>
  CUdeviceptr upload(const std::vector<T>& values) {
    const CUdeviceptr address = allocate(values.size() * sizeof(T));
    REQUIRE(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)) == CUDA_SUCCESS);
    return address;
  }

  template <typename T>
  std::vector<T> download(CUdeviceptr address, size_t count) {
    std::vector<T> values(count);
    REQUIRE(cuMemcpyDtoH(values.data(), address, count * sizeof(T)) == CUDA_SUCCESS);
    return values;
  }

  CUmodule load(const std::string& ptx);
  CUresult queue(CUmodule module, const std::string& name, std::vector<uint64_t> arguments, Shape shape,
                 CUstream stream);
  // Queues it in the default stream, and waits for it.
  CUresult launch(CUmodule module, const std::string& name, std::vector<uint64_t> arguments,
                  Shape shape = {});
  // Assembles, loads and launches a kernel_ptx() body.
  CUresult run(const std::string& body, CUdeviceptr a, CUdeviceptr b, Shape shape = {});

 private:
  ScopedVariable arch_;
};

}  // namespace gpusim::testing
