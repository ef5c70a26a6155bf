// Scalar code on an NVIDIA GPU, and the few things that its threads do together.
#pragma once

#include "compiler/codegen/machine.h"

namespace cutline::codegen {

constexpr unsigned kGlobalMemory = 1, kSharedMemory = 3, kClusterMemory = 7;
constexpr int kWarpSize = 32;

class CudaMachine final : public Machine {
 public:
  Val library_function(Fn fn, const Vals& arguments) const override;
  Val float_extreme(Val a, Val b, bool greatest) const override;
  Val to_bf16_bits(Val value) const override;
  Val rounded_to_bf16(Val value) const override;
  Val from_bf16_bits(Val bits) const override;
  Val normal_cdf(Val x) const override;
  Val within(const Edge& edge, Val value, Val filling) const override;
  Val load_lanes(const LaneAccess& access) const override;
  void store_lanes(const LaneAccess& access, Val value) const override;
  bool widens_row_sums() const override { return false; }
  bool has_serial_lanes() const override { return true; }
  unsigned global_address_space() const override { return kGlobalMemory; }
};

// Launches are one-dimensional.
Val thread_in_block(Code& code, mlir::Type type);
Val block_in_grid(Code& code, mlir::Type type);

// The same integer, which LLVM takes to change with `cause`. What is computed from it then stays inside the
// loop.
Val anew_for(Val value, Val cause);

// LLVM puts off what only a loop's next pass reads, which keeps its operands in registers until then.
void compute_here(Val value);

// Starts to bring global memory into the second-level cache.
void prefetch(Val pointer);

// Every thread of the block must reach it.
void barrier(Code& code);
// Every thread of the cluster must reach it.
void cluster_barrier(Code& code);
// Where that block of the cluster has its own copy of a shared variable.
Val in_cluster_block(Val shared, Val block);

// The scalar of the thread whose number in the warp differs in the bits of `distance`. The whole warp takes
// part.
Val exchange(Val value, int distance);

}  // namespace cutline::codegen
