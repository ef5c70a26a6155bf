#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "compiler/ir/kernel_limits.h"
#include "passes/analysis/layout.h"
#include "passes/rewrite/contractions/forms.h"

namespace cutline::contractions {
namespace {

// A repacked operand is at most this share of the result, so that it costs little time and memory.
constexpr double kMostRepacked = 1.0 / 16;

// A GPU's thread loads four f32 at once.
int64_t lanes_of(const Device& device) { return device.target == Target::Cpu ? kCpuLanes : 4; }

double padded(double size, double tile) { return std::ceil(size / tile) * tile; }

double moving(const Device& device, double elements, DType dtype) {
  return CostModel(device).moving(elements * static_cast<double>(size_of(dtype)));
}

double distinct_elements(const Indices& indices, int side) {
  return static_cast<double>(distinct_count_of(runs_of(indices, side)));
}

bool is_needed(const Index& index) { return index.is_summed() || index.is_in(0) || index.is_in(1); }

Indices in_memory_order(Indices indices, int side) {
  std::ranges::stable_sort(indices, std::greater(),
                           [&](const Index& index) { return index.runs[side].step; });
  return indices;
}

Indices in_result_order(Indices indices) {
  std::ranges::stable_sort(indices, std::greater(), &Index::place);
  return indices;
}

int larger_side(const Indices& indices) {
  return distinct_elements(indices, 1) > distinct_elements(indices, 0) ? 1 : 0;
}

// Reading each operand once, and writing the result.
double least_traffic_seconds(const Contraction& contraction, const Device& device) {
  const Indices& indices = contraction.indices;
  return moving(device, distinct_elements(indices, 0) + distinct_elements(indices, 1),
                contraction.operand_type) +
         moving(device, static_cast<double>(contraction.result.elements()), contraction.result.dtype);
}

// Stands for the result where an operand's side is expected.
constexpr int kResult = 2;

bool are_matrices(std::initializer_list<Indices> axes, int side) {
  Shape shape;
  Strides strides;
  for (const Indices& axis : axes) {
    Runs runs;
    for (const Index& index : axis) {
      const int64_t step = side == kResult ? index.place : index.runs[side].step;
      runs.push_back({index.size(), step, step});
    }
    runs = merged(runs);
    if (runs.size() > 1) return false;
    shape.push_back(runs.empty() ? 1 : runs[0].size);
    strides.push_back(runs.empty() ? 1 : runs[0].step);
  }
  return as_matrices(shape, strides).has_value();
}

LibraryForm timed(LibraryForm form, const Graph& graph, const Contraction& contraction,
                  const Device& device) {
  const CostModel model(device);
  const Overheads& overheads = device.overheads;
  const double batch = count_of(form.batch), rows = count_of(form.rows), columns = count_of(form.columns),
               depth = count_of(form.depth);
  const double flops = 2 * batch * padded(rows, overheads.tile_side) * padded(columns, overheads.tile_side) *
                       padded(depth, overheads.tile_depth);
  form.seconds =
      model.launching() + least_traffic_seconds(contraction, device) +
      model.multiplying(flops, contraction.operand_type) +
      model.computing(batch * (overheads.per_matrix + (rows + columns) * depth * overheads.per_packed));
  const auto add_copy = [&](double elements, DType dtype) {
    form.seconds += model.launching() + 2 * moving(device, elements, dtype);
  };
  for (const int side : {0, 1}) {
    const Indices& own = side == form.left ? form.rows : form.columns;
    const Node* producer = graph.producer(contraction.bases[side]);
    if (!are_matrices({form.batch, own, form.depth}, side)) {
      add_copy(batch * count_of(own) * depth, contraction.operand_type);
    } else if (producer && producer->kind() == OpKind::Pointwise && !contraction.product->is_matmul()) {
      // The product would have fused with it.
      add_copy(distinct_elements(contraction.indices, side), contraction.operand_type);
    }
  }
  const Indices made = joined({form.batch, form.rows, form.columns});
  const bool reordered = !are_matrices({form.batch, form.rows, form.columns}, kResult);
  if (reordered || std::ranges::any_of(made, &Index::is_summed))
    add_copy(count_of(made), contraction.result.dtype);
  // Neither a plain copy nor a transpose can make rows that are shorter than a vector.
  const auto is_short_row = [&](const Index& index) {
    return index.place == 1 && index.size() < lanes_of(device);
  };
  if (reordered && std::ranges::any_of(made, is_short_row))
    form.seconds += model.computing(count_of(made) * overheads.per_gather);
  return form;
}

// Moves to the batch all but the innermost indices of `axis` that one stride covers.
void keep_one_stride(Indices& axis, int side, Indices& batch) {
  size_t first = axis.empty() ? 0 : axis.size() - 1;
  while (first > 0 && axis[first - 1].runs[side].step == axis[first].runs[side].step * axis[first].size())
    --first;
  batch.insert(batch.end(), axis.begin(), axis.begin() + static_cast<ptrdiff_t>(first));
  axis.erase(axis.begin(), axis.begin() + static_cast<ptrdiff_t>(first));
}

// How many of the last indices fill whole vectors. The outermost of them is split if part of it will do.
size_t find_tile(Indices& indices, int64_t lanes) {
  int64_t missing = lanes;
  for (size_t at = indices.size(); at-- > 0;) {
    const int64_t size = indices[at].size();
    if (size % missing != 0) {
      missing /= std::gcd(missing, size);
      continue;
    }
    const size_t tile = indices.size() - at;
    if (size == missing) return tile;
    Index outer = indices[at];
    outer.place *= missing;
    for (Run& run : outer.runs) run = {size / missing, run.stride * missing, run.step * missing};
    for (Run& run : indices[at].runs) run.size = missing;
    indices.insert(indices.begin() + static_cast<ptrdiff_t>(at), outer);
    return tile;
  }
  return indices.size();
}

Indices last(const Indices& indices, size_t count) {
  return {indices.end() - static_cast<ptrdiff_t>(count), indices.end()};
}

// The extra work for each element if the lanes of a vector read neither one element nor neighbouring ones.
double lane_work(const Indices& tile, int side, const Device& device) {
  const Overheads& overheads = device.overheads;
  Runs runs = runs_of(tile, side);
  int64_t span = 1;
  for (Run& run : runs) {
    run.stride = run.step;
    span += (run.size - 1) * run.step;
  }
  runs = merged(runs);
  if (runs.empty() || (runs.size() == 1 && runs[0].step <= 1)) return 0;
  const bool is_shuffled =
      count_of(tile) == static_cast<double>(lanes_of(device)) && span <= kWidestShuffledLoad;
  const double shuffles = overheads.per_shuffle * static_cast<double>(ceil_div(span, lanes_of(device)));
  return is_shuffled ? std::min(shuffles, overheads.per_gather) : overheads.per_gather;
}

double operations_along_depth(FusedForm form, const Device& device) {
  const Overheads& overheads = device.overheads;
  const Indices tile = last(form.summed, find_tile(form.summed, lanes_of(device)));
  const double each = overheads.per_product + lane_work(tile, 0, device) + lane_work(tile, 1, device);
  const double length = padded(count_of(form.summed), static_cast<double>(lanes_of(device)));
  return count_of(form.kept) * (length * each + overheads.per_row);
}

// Also chooses the tile, and what to repack.
double operations_along_result(FusedForm& form, const Device& device) {
  const CostModel model(device);
  const Overheads& overheads = device.overheads;
  form.tile = find_tile(form.kept, lanes_of(device));
  const Indices tile = last(form.kept, form.tile), all = joined({form.summed, form.kept});
  const double results = count_of(form.kept), products = results * count_of(form.summed);
  double operations = products * overheads.per_product;
  for (const int side : {0, 1}) {
    const double in_place = products * lane_work(tile, side, device);
    if (in_place == 0) continue;
    const double repacked = distinct_elements(all, side) / distinct_elements(tile, side) * count_of(tile);
    const double copying = repacked * overheads.per_gather + model.launching() / model.computing(1);
    // A GPU's threads each load for themselves, and a small operand stays in its cache.
    form.repacked[side] =
        device.target == Target::Cpu && repacked <= kMostRepacked * results && copying < in_place;
    operations += form.repacked[side] ? copying : in_place;
  }
  return operations;
}

}  // namespace

LibraryForm written_form(const Graph& graph, const Contraction& contraction, const Device& device) {
  const auto along = [&](Axis axis) {
    return those(contraction.indices, [&](const Index& index) { return index.written == axis; });
  };
  return timed({along(Axis::Batch), along(Axis::Rows), along(Axis::Columns), along(Axis::Depth)}, graph,
               contraction, device);
}

LibraryForm best_library_form(const Graph& graph, const Contraction& contraction, const Device& device) {
  const auto kept_in = [&](bool first, bool second) {
    return those(contraction.indices, [&](const Index& index) {
      return !index.is_summed() && index.is_in(0) == first && index.is_in(1) == second;
    });
  };
  const int larger = larger_side(contraction.indices);
  const std::array own{in_memory_order(kept_in(true, false), 0), in_memory_order(kept_in(false, true), 1)};
  const Indices depth = in_memory_order(those(contraction.indices, std::mem_fn(&Index::is_summed)), larger);
  std::vector<LibraryForm> forms;
  for (const int left : {0, 1}) {
    LibraryForm form{in_memory_order(kept_in(true, true), larger), own[left], own[1 - left], depth, left};
    forms.push_back(timed(form, graph, contraction, device));
    // A batch with a stride of 0 needs no copy where one tall matrix would.
    keep_one_stride(form.rows, left, form.batch);
    keep_one_stride(form.columns, 1 - left, form.batch);
    form.batch = in_result_order(form.batch);
    forms.push_back(timed(form, graph, contraction, device));
  }
  return *std::ranges::min_element(forms, {}, &LibraryForm::seconds);
}

std::optional<LibraryForm> widened(LibraryForm form, const Device& device) {
  // Measured with MKL on [1024, 1024] x [1024, 8]: twice as fast, and nine times with a transposed left
  // operand. From this many rows and this depth on, the copy is a small part of the work.
  constexpr double kLong = 256;
  const double columns = count_of(form.columns);
  if (device.target != Target::Cpu || columns == 1 || columns >= static_cast<double>(kCpuLanes) ||
      std::min(count_of(form.rows), count_of(form.depth)) < kLong)
    return std::nullopt;
  // A row-major left operand that is too large for the caches is read faster as it is.
  constexpr double kMostCached = 1 << 23;
  if (form.depth.back().runs[form.left].step == 1 && count_of(form.rows) * count_of(form.depth) > kMostCached)
    return std::nullopt;
  std::swap(form.rows, form.columns);
  form.left = 1 - form.left;
  form.copied = true;
  return form;
}

FusedForm best_fused_form(const Contraction& contraction, const Device& device) {
  const Indices indices = those(contraction.indices, is_needed);
  FusedForm across{
      .kept = in_result_order(those(indices, std::not_fn(&Index::is_summed))),
      .summed = in_memory_order(those(indices, std::mem_fn(&Index::is_summed)), larger_side(indices))};
  FusedForm along = across;
  along.along_depth = true;
  const CostModel model(device);
  const double least = model.launching() + least_traffic_seconds(contraction, device);
  const double depth = count_of(across.summed), results = count_of(across.kept);
  along.seconds = least + model.computing(operations_along_depth(along, device));
  across.seconds = least + model.computing(operations_along_result(across, device));
  if (depth > kColumnRun)
    across.seconds +=
        2 * moving(device, results * depth / kColumnRun, arithmetic_type(contraction.operand_type));
  const bool few_results = results < static_cast<double>(lanes_of(device));
  return depth >= kShortestSummedRow && (few_results || along.seconds < across.seconds) ? along : across;
}

}  // namespace cutline::contractions
