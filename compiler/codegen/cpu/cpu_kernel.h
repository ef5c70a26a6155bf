// A CPU kernel's loops. One nest serves every skeleton: a task is a group of rows and a block of columns.
#pragma once

#include "compiler/codegen/code.h"
#include "compiler/ir/kernel.h"
#include "runtime/program.h"

namespace cutline::codegen {

// Emits a CpuKernelFunction of that name.
void emit_cpu_kernel(Code& code, const kernel::Kernel& kernel, const std::string& name);

// See Backend::tile().
std::string tile_cpu_kernel(const kernel::Kernel& kernel, KernelCode& launch);

}  // namespace cutline::codegen
