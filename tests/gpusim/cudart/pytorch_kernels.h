// The few of PyTorch's own kernels that a training step needs around Cutline's: fill, copy, add, and the draw
// of a seed. Each is known by its name, and its parameters are read as PyTorch's headers lay them out.
#pragma once

#include "driver/driver.h"

namespace gpusim {

// Reads the parameters now. A fault that names the kernel if it is none of those.
Work emulate_pytorch_kernel(const std::string& name, uint32_t blocks, void** parameters,
                            GlobalMemory& memory);

}  // namespace gpusim
