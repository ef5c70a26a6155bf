// The machine for which a step's time is predicted. The built-in ones are the files in passes/devices.
#pragma once

#include <string>
#include <string_view>

#include "cutline/runtime/program.h"

namespace cutline {

struct Device {
  std::string name;
  // Cuda for a device of kind "gpu".
  Target target = Target::Cuda;
  double bytes_per_second = 0;
  // Matmul, convolution and attention, by the width of the operands. 8-bit types count as 16-bit ones.
  double matrix_flops_16 = 0, matrix_flops_32 = 0, matrix_flops_64 = 0;
  // Everything else, in the units of the table of scalar functions.
  double scalar_ops_per_second = 0;
  double launch_seconds = 0;

  double matrix_flops_per_second(DType operands) const;
};

// `place` names the text in messages.
Device parse_device(std::string_view text, std::string_view place);

// "cuda", "cuda:N", "h100", "a100", "cpu" or a file's path. "+tf32" after it prices f32 matmuls as TF32.
Device load_device(const std::string& name_or_path);

}  // namespace cutline
