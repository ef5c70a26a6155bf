// Checks a program against the rules in program.h, so that the executor can trust it.
#pragma once

#include "runtime/program.h"

namespace cutline {

constexpr int kMostLoopDepth = 16;

// The first broken rule and its place: an index out of range, a tensor that leaves its buffer, a buffer used
// while it is not allocated or is being copied. What a kernel does with its arguments cannot be checked.
std::optional<std::string> find_flaw(const Program& program);

// Whether `name` is safe as a symbol and as a file's name.
bool is_kernel_name(std::string_view name);

MatmulSize size_of(const action::Matmul& matmul);

}  // namespace cutline
