// Stands in for the code generator in a build without LLVM.
#include "compiler/codegen/codegen.h"
#include "runtime/error.h"

namespace cutline {

void generate_code(const std::vector<kernel::Kernel>& /*kernels*/, const CodegenOptions& /*options*/,
                   Program& /*program*/) {
  throw SystemError(
      "this build of Cutline can plan but not compile: it was configured with CUTLINE_CODEGEN=OFF");
}

}  // namespace cutline
