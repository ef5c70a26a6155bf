// How a GPU's threads share a kernel's positions. Each function emits the whole of a kernel's code.
#pragma once

#include "compiler/codegen/body.h"

namespace cutline::codegen {

struct Grid {
  int64_t blocks;
  int threads;
  int cluster_blocks = 1;
  int64_t shared_bytes = 0;
  // How many must fit on a multiprocessor at once.
  int resident_blocks = 1;
};

// Maps, column reductions, scans and scatters: a thread takes one vector of columns down one group's rows.
Grid emit_columns(const Body& body);

// A team of threads takes a group's rows, one after another.
Grid emit_rows(const Body& body, const Machine& machine, bool has_clusters);

// A block takes a square tile, and turns the transposed loads round in shared memory.
Grid emit_tiles(const Body& body);

}  // namespace cutline::codegen
