// How a GPU's threads share a kernel's positions. It is all that the code takes from sizes that vary.
#pragma once

#include "compiler/codegen/cuda/team.h"

namespace cutline::codegen {

// Maps, column reductions, scans and scatters: a thread takes one vector of columns down one group's rows.
struct ByColumns {
  // A block has `ways` threads for each of `width` vectors, and takes `turns` such stretches.
  int width, ways, turns;
};

// A block takes a square tile, and turns the transposed loads round in shared memory.
struct ByTiles {
  static constexpr int kWarps = 8;
  int side;
  // A spare word in each row puts each element of a column in a bank of its own.
  int64_t pitch(DType type) const { return side + ceil_div(4, size_of(type)); }
};

// A team takes a group's rows, one after another.
struct ByRows {
  Team team;
  // Whether a team has more than one row.
  bool loops;
  int groups_per_block() const { return team.per_block() / team.ways; }
};

struct Tiling {
  std::variant<ByColumns, ByTiles, ByRows> kind;
  int64_t blocks;
  int threads;
};

Tiling tiling_of(const kernel::Kernel& kernel, bool has_clusters);

// All but the number of blocks.
std::string to_text(const Tiling& tiling);

}  // namespace cutline::codegen
