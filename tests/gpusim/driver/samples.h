// What a dry run leaves in the folder that CUTLINE_GPUSIM_SAMPLES names. Without one, these do nothing.
#pragma once

#include <string_view>

#include "driver/driver.h"
#include "engine/launch.h"

namespace gpusim {

void keep_ptx(const Kernel& kernel, std::string_view ptx);
// Notes every launch, and samples a kernel's first.
void sample_launch(Driver& state, const Kernel& kernel, const Launch& launch);

}  // namespace gpusim
