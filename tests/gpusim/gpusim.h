// What the simulated libcuda.so.1 exports beside the driver API. Tests link to it or use dlsym.
#pragma once

#include <cstdint>

extern "C" {

// The message of the last call that failed in any of the libraries, or "". Valid until this thread asks
// again. It first runs all queued work, but does not count as a wait for it.
const char* gpusim_last_fault();

// Allocations that were never freed. Those that a destroyed context took with it still count.
int64_t gpusim_live_allocations();

// Reports a call that is not simulated.
void gpusim_refuse(const char* call);

// What has been counted since the last call, and the pinned bytes held now, as JSON.
const char* dry_card_counts();
}
