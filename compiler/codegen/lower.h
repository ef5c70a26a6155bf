// From MLIR to machine code.
#pragma once

#include "compiler/codegen/backend.h"

namespace cutline::codegen {

// Single-threaded, with the dialects that emitters use.
std::unique_ptr<mlir::MLIRContext> make_context();

bool is_known_processor(const Processor& processor);

// An object file or assembly text. `llvm_text`, if given, receives the optimised LLVM IR.
std::string lower_to_machine_code(mlir::ModuleOp module, const Backend& backend, const KernelCode& launch,
                                  std::string* llvm_text);

}  // namespace cutline::codegen
