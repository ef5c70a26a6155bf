// What passes need to know of each routine that an op::LibraryCall may name.
#pragma once

#include <span>

#include "compiler/ir/graph.h"

namespace cutline {

enum class OperandLayout : uint8_t {
  AnyStrides,
  // A batch of matrices with one stride between them, each stored by rows or by columns.
  Matrices,
  RowMajor,
};

// Stands for a dimension of an operand that the routine sums over.
constexpr int kSummed = -1;

// For each dimension of each operand, the dimension of the result that it runs along, or kSummed. A call may
// be split along any of them.
using SplitDims = std::vector<std::vector<int>>;

struct RoutineInfo {
  std::string_view name;
  // By operand. The last stands for any further ones.
  std::span<const OperandLayout> layouts;
  // Whether the library allocates the results and chooses their strides. Such a call is a black box: it is
  // never simplified, and nothing that it touches is padded or shares memory.
  bool is_opaque;
  // Null if the node is a valid call.
  const char* (*broken_contract)(const Graph& graph, const Node& node);
  int64_t (*flops)(const Graph& graph, const Node& node);
  int64_t (*workspace_bytes)(const Graph& graph, const Node& node, const Strides& result, Target target);
  // Empty if the call cannot be split.
  SplitDims (*split_dims)(const Graph& graph, const Node& node);

  OperandLayout layout_of(size_t operand) const { return layouts[std::min(operand, layouts.size() - 1)]; }
};

const RoutineInfo& info_of(Routine routine);
// In the order of Routine.
std::span<const RoutineInfo> routines();

// Null unless the node is a library call.
const RoutineInfo* routine_of(const Node& node);

}  // namespace cutline
