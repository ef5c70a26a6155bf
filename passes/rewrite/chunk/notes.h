// What a plan says about chunking.
#pragma once

#include <string>
#include <vector>

#include "runtime/shape.h"

namespace cutline {

// A matmul's result that the step never holds whole.
struct Chunked {
  std::string value;
  TensorType type;
  int64_t rows = 0, chunk_rows = 0;
  enum class Backward : uint8_t {
    // Backward does not read it.
    Absent,
    // Forward makes the gradients too, and backward scales them.
    Scales,
    Recomputes,
  };
  Backward backward = Backward::Absent;
};

// A large matmul result that could not be chunked, for a reason that the user can remove.
struct KeptWhole {
  std::string value;
  TensorType type;
  enum class Cause : uint8_t { Output, Mark };
  Cause cause = Cause::Output;
  // The output, or the marked node.
  std::string culprit;
};

// One line for each of the first few.
std::string kept_whole_lines(const std::vector<KeptWhole>& kept);

struct ChunkNotes {
  std::vector<Chunked> chunked;
  std::vector<KeptWhole> kept_whole;
};

}  // namespace cutline
