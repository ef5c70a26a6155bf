// The machine for which a step's time is predicted. The built-in ones are the files in devices/.
#pragma once

#include <string>
#include <string_view>

#include "runtime/program.h"

namespace cutline {

// What a contraction costs beyond its FLOPs and its traffic, in scalar operations.
struct Overheads {
  // A library works on whole tiles, prepares each matrix, and packs each element of its operands.
  double tile_side = 0, tile_depth = 0, per_matrix = 0, per_packed = 0;
  // A fused loop's work for one product, its extra for each vector that lanes are shuffled from and for each
  // operand that they must gather, and the work of adding up the lanes of one sum.
  double per_product = 0, per_shuffle = 0, per_gather = 0, per_row = 0;
};

// Passes ask cost_model.h, and read none of these rates themselves.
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
  // Cores or multiprocessors, and the threads that each keeps in flight.
  double processors = 0, threads_per_processor = 0;
  // The cache that a loop's temporaries may stay in. Zero if the model should count on none.
  double cache_bytes = 0;
  Overheads overheads;
  // Between a GPU and pinned host memory, in one direction.
  double link_bytes_per_second = 0;

  double matrix_flops_per_second(DType operands) const;
};

// "cpu" or "h100". It also supplies what another device of its kind leaves unsaid.
const Device& usual_device(Target target);

// `place` names the text in messages.
Device parse_device(std::string_view text, std::string_view place);

// "cuda", "cuda:N", "h100", "a100", "cpu" or a file's path. "+tf32" after it prices f32 matmuls as TF32.
Device load_device(const std::string& name_or_path);

}  // namespace cutline
