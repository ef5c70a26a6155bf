// What each target supplies to the steps that both share: emit MLIR, lower it, optimise it, and write code.
#pragma once

#include <memory>

#include "compiler/codegen/machine.h"
#include "runtime/program.h"

namespace llvm {
class Module;
}

namespace cutline::codegen {

struct Processor {
  std::string triple, name;
  // Otherwise an object file.
  bool writes_assembly = false;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual Processor processor() const = 0;
  // Fills in how many tasks or threads a launch has. Gives, as text, what the code takes from sizes that
  // vary.
  virtual std::string tile(const kernel::Kernel& kernel, KernelCode& launch) const = 0;
  // Emits a function named `launch.name`, and fills in its shared memory.
  virtual void emit(Code& code, const kernel::Kernel& kernel, KernelCode& launch) const = 0;
  // Whatever the module needs between translation and optimisation.
  virtual void prepare(llvm::Module& module, const KernelCode& launch) const = 0;
  // Changes whenever `prepare` would give something else.
  virtual std::string fingerprint() const = 0;
  // Puts each kernel's code, and the arch, into the program. Kernels of one name have one code.
  virtual void assemble(std::vector<std::string> code, Program& program) const = 0;
};

// An unknown `arch` is a UserError. An empty one is the target's default.
std::unique_ptr<Backend> make_cpu_backend(const std::string& arch);
std::unique_ptr<Backend> make_cuda_backend(const std::string& arch);

}  // namespace cutline::codegen
