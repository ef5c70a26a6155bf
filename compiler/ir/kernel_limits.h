// The limits of the kernel skeletons that fusion must respect.
// `lanes` is the elements a GPU thread loads at once.
#pragma once

#include "runtime/program.h"

namespace cutline {

// One AVX-512 register of f32, or two of AVX2. The same on every CPU, so that sums are too.
constexpr int kCpuLanes = 16;

// Sums shorter than this give each lane one of its own. Down the columns, this many rows make a partial
// result.
constexpr int64_t kShortestSummedRow = 16, kColumnRun = 64;

// One kernel joins up to this many tensors. It evaluates every part at each position, so it computes only a
// few of them itself.
constexpr int64_t kMostConcatParts = 16, kMostInlinedParts = 4;

// A row this long stays in registers, or in a CPU's nearest caches, between the passes that a kernel makes
// over it. On a GPU that is four vectors for each of 512 threads.
constexpr int64_t longest_resident_row(Target target, int lanes) {
  return target == Target::Cpu ? 16384 : 2048 * lanes;
}

// From sm_90 on, the blocks of a cluster can read each other's shared memory, so up to eight of them hold a
// longer row between them, at up to 32 elements for each of their threads.
constexpr int kFirstArchWithClusters = 90;
constexpr int kMostClusterBlocks = 8;
constexpr int64_t kLongestClusterRow = kMostClusterBlocks * 512 * 32;

// Aligning a shorter row, by padding or by skewing it, would waste more than a few percent.
constexpr int64_t kShortestAlignedRow = 256;

// Column sums beside row reductions need one more live value for each column and sum. Up to this length a
// thread has registers for them. Beyond it there is room, with shared memory, for a norm's two.
constexpr int64_t longest_row_with_many_column_sums(Target target, int lanes) {
  return target == Target::Cpu ? 16384 : 1024 * lanes;
}
constexpr int kMostLongColumnSums = 2;

// A CPU fills the lanes of a load from a stretch of up to this many elements by shuffles, with no gather.
constexpr int64_t kWidestShuffledLoad = 64;

}  // namespace cutline
