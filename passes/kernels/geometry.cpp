#include "passes/kernels/geometry.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "compiler/ir/kernel_limits.h"
#include "passes/cost/filling.h"

namespace cutline {
namespace {

using kernel::Geometry;
using kernel::Skeleton;

constexpr int64_t kGpuAccessBytes = 16;
constexpr int64_t kSmallestTransposed = 16;

struct Built {
  BoundKernel bound;
  KernelBuilder::Findings findings;
};

// 32-bit indices spare a GPU registers; a CPU gains nothing from them.
Built build(Target target, Geometry geometry, const KernelFiller& fill, int64_t unit = 1) {
  geometry.index_type = target == Target::Cuda ? DType::I32 : DType::I64;
  while (true) {
    KernelBuilder builder(geometry, unit);
    fill(builder);
    if (geometry.index_type == DType::I64 || !builder.findings().needs_wide_indices)
      return {builder.finish(), builder.findings()};
    geometry.index_type = DType::I64;
  }
}

int lanes_within(int lanes, Size columns) {
  return static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(columns.value())));
}

// The most lanes that any contiguous access of the kernel can move with one instruction.
int useful_gpu_lanes(const kernel::Kernel& kernel) {
  int64_t lanes = 1;
  const auto note = [&](const kernel::Access& access, DType type) {
    if (access.contiguous)
      lanes = std::max(lanes, std::min<int64_t>(access.alignment, kGpuAccessBytes) / size_of(type));
  };
  for (const kernel::Instr& instr : kernel.instrs) {
    const bool per_row = kernel.geometry.rows == 1 || (instr.varies & kernel::Row);
    if (const auto* load = instr.as<kernel::Load>(); load && per_row) note(load->access, instr.type);
  }
  for (const kernel::Store& store : kernel.stores) {
    if (store.when == kernel::When::EachElement) note(store.access, kernel.instrs[store.value].type);
  }
  return static_cast<int>(lanes);
}

// Columns of a few dozen rows are not split, so only narrower vectors can give each processor a block.
int lanes_that_fill(const Hardware& hardware, Geometry geometry) {
  // A short last group is left out, so that a length which happens to have none needs no kernel of its own.
  const int64_t groups = geometry.skeleton == Skeleton::Columns
                             ? std::max<int64_t>(1, geometry.rows.value() / geometry.rows_per_group.value())
                             : geometry.groups.value();
  const auto is_starved = [&] {
    const int64_t blocks = groups * geometry.vectors().value() / geometry.narrowest_block();
    return starves((geometry.rows * geometry.columns).value(), blocks, hardware);
  };
  while (geometry.lanes > 1 && is_starved()) geometry.lanes /= 2;
  return geometry.lanes;
}

// Where lanes do not decide the order of any sum.
Built build_with_best_lanes(const Hardware& hardware, Geometry geometry, const KernelFiller& fill,
                            int64_t unit = 1) {
  const Target target = hardware.target;
  geometry.lanes = lanes_within(target == Target::Cpu ? kCpuLanes : 8, geometry.columns);
  Built built = build(target, geometry, fill, unit);
  if (target == Target::Cpu) return built;
  // A thread that moves its lanes with several instructions spoils the warp's coalescing.
  const int lanes = std::min(useful_gpu_lanes(built.bound.kernel), lanes_that_fill(hardware, geometry));
  if (lanes >= geometry.lanes) return built;
  geometry.lanes = lanes;
  // Rows that narrower vectors divide are aligned already.
  geometry.skewed &= !divides(geometry.lanes, geometry.columns * unit);
  return build(target, geometry, fill, unit);
}

// In rough instructions for each element.
double estimated_cost(Target target, const kernel::Kernel& kernel) {
  const Geometry& geometry = kernel.geometry;
  Geometry typical = geometry;
  typical.columns = geometry.columns.typical();
  const auto vectors = static_cast<double>(typical.vectors().value());
  // The loop around each row, or on a GPU the division that finds it.
  double per_vector = 0, per_row = geometry.rows != 1 ? 6 : 0;
  const double per_lane = target == Target::Cpu ? 1 : geometry.lanes;
  for (const kernel::Instr& instr : kernel.instrs) {
    const bool lanes = instr.varies & kernel::Lane;
    double cost = 1;
    if (const auto* apply = instr.as<kernel::Apply>()) cost = info_of(apply->fn).cost;
    if (lanes) cost *= per_lane;
    if (instr.as<kernel::Divide>() || instr.as<kernel::DivideByParameter>())
      cost = lanes ? 4 * geometry.lanes : 4;
    if (const auto* load = instr.as<kernel::Load>()) {
      const bool shuffled = target == Target::Cpu && load->span() <= kWidestShuffledLoad;
      cost = !lanes || load->access.contiguous ? 6
             : shuffled                        ? 6 * ceil_div(load->span(), kCpuLanes) + 2
                                               : 6 * geometry.lanes;
    }
    // What varies with the lane alone is a constant.
    if ((instr.varies & ~kernel::Lane) != 0)
      (instr.varies & kernel::kAlongRow ? per_vector : per_row) += cost;
  }
  for (const kernel::Store& store : kernel.stores)
    per_vector += store.access.contiguous ? 6 : 6 * geometry.lanes;
  // A GPU thread takes one vector, so it repeats the row's work.
  return (per_vector * vectors + per_row * (target == Target::Cpu ? 1 : vectors)) /
         static_cast<double>(typical.columns.value());
}

Geometry map_geometry(Size elements, Size columns) {
  const Size rows = quotient_of(elements, columns);
  return {.rows = rows, .columns = columns, .groups = rows};
}

BoundKernel build_transpose(Target target, Geometry geometry, const KernelFiller& fill) {
  geometry.skeleton = Skeleton::Transpose;
  geometry.lanes = target == Target::Cpu ? kCpuLanes : 1;
  geometry.rows_per_group = 64;
  geometry.groups = pieces_of(geometry.rows, geometry.rows_per_group);
  return build(target, geometry, fill).bound;
}

}  // namespace

BoundKernel build_map(const GraphFacts& facts, Size elements, const KernelFiller& fill) {
  Built flat = build_with_best_lanes(facts.hardware, map_geometry(elements, elements), fill);
  BoundKernel best = std::move(flat.bound);
  for (const Size columns : flat.findings.column_periods) {
    if (columns == 1 || columns.value() >= elements.value() || !divides(columns, elements)) continue;
    const Geometry geometry = map_geometry(elements, columns);
    Geometry aligned = geometry;
    // Skewed rows suit every length, so one that is aligned by chance needs no kernel of its own.
    aligned.skewed = facts.skews(columns.value(), divides(facts.row_lanes, columns));
    Built candidate = build_with_best_lanes(facts.hardware, aligned, fill);
    if (candidate.findings.transposed_loads > 0 &&
        std::min(geometry.rows.value(), columns.value()) >= kSmallestTransposed) {
      return build_transpose(facts.hardware.target, geometry, fill);
    }
    if (estimated_cost(facts.hardware.target, candidate.bound.kernel) <
        estimated_cost(facts.hardware.target, best.kernel))
      best = std::move(candidate.bound);
  }
  return best;
}

BoundKernel build_shaped(const GraphFacts& facts, Geometry geometry, const KernelFiller& fill) {
  const Target target = facts.hardware.target;
  const int64_t columns = geometry.columns.value();
  // On a GPU the order of a sum depends on how its rows are aligned, whether or not their length varies.
  const int64_t unit = target == Target::Cuda && !divides(facts.row_lanes, geometry.columns)
                           ? std::gcd<int64_t>(facts.row_lanes, geometry.columns.varying)
                           : 1;
  if (geometry.skeleton != Skeleton::Rows) {
    geometry.skewed = geometry.row_stride > 1 && facts.skews(columns);
    return build_with_best_lanes(facts.hardware, geometry, fill, unit).bound;
  }
  // By the row's length alone, since the lanes decide the order of its sums. Short odd rows are not aligned.
  const int gpu_lanes = columns < kShortestAlignedRow
                            ? static_cast<int>(std::gcd<int64_t>(facts.row_lanes, columns))
                            : facts.row_lanes;
  geometry.lanes = lanes_within(target == Target::Cpu ? kCpuLanes : gpu_lanes, columns);
  geometry.skewed = facts.skews(columns);
  return build(target, geometry, fill, geometry.skewed ? 1 : unit).bound;
}

}  // namespace cutline
