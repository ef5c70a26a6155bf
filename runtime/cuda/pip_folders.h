// pip puts NVIDIA's libraries where the loader does not look.
#pragma once

#include <string>
#include <vector>

namespace cutline {

// Their folders beside Cutline's own wheel, in the Python environment whose bin/ has the running command, and
// in the one that is activated.
std::vector<std::string> pip_cuda_folders();

}  // namespace cutline
