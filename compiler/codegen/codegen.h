// The door to code generation. Nothing outside this folder sees MLIR or LLVM.
#pragma once

#include <filesystem>
#include <functional>

#include "compiler/ir/kernel.h"
#include "runtime/program.h"

namespace cutline {

struct CodegenOptions {
  // Empty means no cache.
  std::filesystem::path cache;
  // Given each kernel's MLIR and LLVM IR, if set. The cache is then not read.
  std::function<void(std::string_view stage, std::string_view text)> dump;
  // Whether the step will be compiled at other sizes. Its kernels are then kept in memory too.
  bool sizes_vary = false;
};

// Compiles `kernels` for the program's target and arch, and fills in its kernels, in the same order, with its
// CPU library and features. An empty arch becomes sm_80 or the host's processor.
// Safe to call from several threads.
void generate_code(const std::vector<kernel::Kernel>& kernels, const CodegenOptions& options,
                   Program& program);

}  // namespace cutline
