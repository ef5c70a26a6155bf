// The one place where a device's rates become seconds. docs/cost-model.md describes the model.
#pragma once

#include <span>

#include "compiler/ir/graph.h"
#include "passes/cost/device.h"

namespace cutline {

// What one kernel or library call does, or several that are alike.
struct Work {
  double launches = 0, bytes = 0, scalar_ops = 0, matrix_flops = 0;
  // The part of `bytes` that stays in the cache.
  double cached_bytes = 0;
  DType matrix_type = DType::F32;
  // In a kernel, the loads that one thread makes one after another.
  double serial_steps = 0;
};

class CostModel {
 public:
  // `device` must outlive the model.
  explicit CostModel(const Device& device) : device_(device) {}

  double launching(double launches = 1) const { return launches * device_.launch_seconds; }
  double moving(double bytes) const { return bytes / device_.bytes_per_second; }
  double computing(double scalar_ops) const { return scalar_ops / device_.scalar_ops_per_second; }
  double multiplying(double flops, DType operands) const {
    return flops / device_.matrix_flops_per_second(operands);
  }
  // A copy to or from the host: how long it has the link, and what it takes from the work that hides it.
  double copying(double bytes) const { return bytes / device_.link_bytes_per_second; }
  double beside_copy(double bytes) const { return launching() + moving(bytes); }
  double bytes_copied_in(double seconds) const { return seconds * device_.link_bytes_per_second; }
  // A write and a read.
  double round_trip(double bytes) const { return 2 * moving(bytes); }
  // Arithmetic that is added to a kernel which mostly waits for memory.
  double computing_in_passing(double scalar_ops) const;

  // The launches, plus the longer of the traffic and the arithmetic.
  double seconds(const Work& work) const;
  // The same for a generated kernel, whose arithmetic and loads share a GPU's issue slots and its threads.
  double seconds_in_kernel(const Work& work) const;
  // The same for a matmul in a loop, which overlaps the two less well.
  double seconds_in_loop(const Work& work) const;

 private:
  double arithmetic(const Work& work) const;
  double traffic(const Work& work) const;

  const Device& device_;
};

// For each element that a pointwise node makes or a looped one reads, in the table of scalar functions'
// units.
int scalar_ops_per_element(const Node& node);

// The type whose rate a call's matrix work runs at.
DType matrix_type_of(const Graph& graph, const Node& call);

// A call that reads each of `reads` once, and writes its results.
Work work_of_call(const Graph& graph, const Node& call, std::span<const ValueId> reads);

double bytes_of(const Graph& graph, std::span<const ValueId> values);

// What kernels' shapes take from a device. Counts are rounded to powers of two, so that similar devices add
// in the same order.
struct Hardware {
  // That of the target's usual device.
  Hardware(Target target = Target::Cpu) : Hardware(target, usual_device(target)) {}
  // A device of another kind than the target tells nothing, so the usual one stands in.
  Hardware(Target target, const Device& given);

  Target target;
  // Rounded to powers of two, so that similar cards mostly sum in one order.
  int64_t processors, resident_threads;
  // One for each processor of the device, and of any that has a few more than the rounded count.
  int64_t fewest_blocks;
  // The arithmetic that takes as long as writing an f32 and reading it back.
  int scalar_ops_per_round_trip;
  double cache_bytes;
  // The one that these come from. Copies to and from the host are timed by it.
  Device device;
};

}  // namespace cutline
