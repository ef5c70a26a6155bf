// Each function emits the whole of a kernel's code.
#pragma once

#include "compiler/codegen/body.h"
#include "compiler/codegen/cuda/tiling.h"

namespace cutline::codegen {

struct BlockNeeds {
  int cluster_blocks = 1;
  int64_t shared_bytes = 0;
  // How many must fit on a multiprocessor at once.
  int resident_blocks = 1;
};

BlockNeeds emit_skeleton(const Body& body, const Machine& machine, const ByColumns& tiling);
BlockNeeds emit_skeleton(const Body& body, const Machine& machine, const ByRows& tiling);
BlockNeeds emit_skeleton(const Body& body, const Machine& machine, const ByTiles& tiling);

}  // namespace cutline::codegen
