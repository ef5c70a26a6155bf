// When a program's buffers come and go.
#pragma once

#include <utility>

#include "runtime/program.h"

namespace cutline {

// For each of backward's actions, the buffers of gradients that no later one touches.
std::vector<std::vector<BufferId>> gradients_completed(const Program& program);

// The buffers that forward copies to the host, in that order, and the pinned memory that they take.
std::vector<BufferId> offloaded_buffers(const Program& program);
int64_t host_bytes_of(const Program& program);

// In order, each buffer that the pass allocates, with its bytes, and each that it frees, with 0. If the host
// takes gradients early, that frees them.
std::vector<std::pair<BufferId, int64_t>> allocations_of(const Program& program, Pass pass, bool takes_early);

}  // namespace cutline
