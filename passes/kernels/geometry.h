// Chooses a kernel's rows, columns, lanes and index width. Where there is a choice it builds the kernel each
// way and keeps the cheapest.
#pragma once

#include <functional>

#include "passes/fuse/facts.h"
#include "passes/kernels/kernel_builder.h"

namespace cutline {

// Adds a kernel's instructions and stores. It may be called several times, with different geometries.
using KernelFiller = std::function<void(KernelBuilder&)>;

// Any way of cutting `elements` into rows will do for a map.
BoundKernel build_map(const GraphFacts& facts, Size elements, const KernelFiller& fill);

// For a geometry that lacks only its lanes and its index type.
BoundKernel build_shaped(const GraphFacts& facts, kernel::Geometry geometry, const KernelFiller& fill);

}  // namespace cutline
