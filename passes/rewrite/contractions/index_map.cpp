#include "passes/rewrite/contractions/index_map.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace cutline::contractions {
namespace {

Shape sizes_of(const Runs& runs) {
  Shape sizes;
  for (const Run& run : runs) sizes.push_back(std::max<int64_t>(run.size, 1));
  return sizes;
}

IndexMap whole(const Graph& graph, ValueId value) {
  const Shape& shape = graph.type(value).shape;
  const Strides strides = row_major_strides(shape);
  Strides steps = strides;
  // Every pass numbers the inputs first, but for the tangents that autodiff appends, which are row-major.
  if (value < std::ssize(graph.inputs) && graph.inputs[value].value == value)
    steps = graph.inputs[value].strides;
  if (graph.produced_by<op::Splat>(value)) steps.assign(shape.size(), 0);
  Runs runs;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    runs.push_back({shape[dim], steps[dim] == 0 ? 0 : strides[dim], steps[dim]});
  return {value, 0, merged(runs)};
}

std::optional<IndexMap> restrided(const IndexMap& map, const op::Restride& restride, const Shape& shape) {
  if (map.runs.size() != 1) return std::nullopt;
  const Run& only = map.runs[0];
  Runs runs;
  for (size_t dim = 0; dim < shape.size(); ++dim)
    runs.push_back({shape[dim], restride.strides[dim] * only.stride, restride.strides[dim] * only.step});
  return IndexMap{map.base, map.offset + restride.offset * only.stride, merged(runs)};
}

std::optional<IndexMap> through(const Graph& graph, const Node& view, IndexMap map) {
  const Shape &from = graph.type(view.operands[0]).shape, &to = graph.type(view.result()).shape;
  if (view.has(KeepsOrder)) return map;
  if (const auto* restride = view.as<op::Restride>()) return restrided(map, *restride, to);
  if (view.as<op::Broadcast>()) {
    const std::optional<Runs> runs = broadcast_runs(map.runs, from, to);
    return runs ? std::optional(IndexMap{map.base, map.offset, *runs}) : std::nullopt;
  }
  const std::optional<std::vector<Runs>> before = by_dimension(map.runs, from);
  if (!before) return std::nullopt;
  std::vector<Runs> dims = *before;
  if (const auto* permute = view.as<op::Permute>()) {
    for (size_t dim = 0; dim < dims.size(); ++dim) dims[dim] = (*before)[permute->order[dim]];
  } else {
    const op::Slice& slice = *view.as<op::Slice>();
    if (slice.step < 0 || dims[slice.dim].size() > 1) return std::nullopt;
    for (Run& run : dims[slice.dim]) {
      map.offset += slice.start * run.stride;
      run = {to[slice.dim], run.stride * slice.step, run.step * slice.step};
    }
  }
  map.runs = merged(chained(dims));
  return map;
}

// `count` consecutive elements of `value`, in some shape.
ValueId stretch_of(Builder& builder, ValueId value, int64_t offset, int64_t count) {
  const TensorType type = builder.type(value);
  if (count == type.elements()) return value;
  const int64_t row = type.elements() / type.shape[0];
  if (offset % row == 0 && count % row == 0) return builder.slice(value, 0, offset / row, count / row);
  return builder.slice(builder.reshape(value, {type.elements()}), 0, offset, count);
}

// The elements of runs that repeat nothing, in order and in some shape.
ValueId distinct_elements(Builder& builder, const IndexMap& map) {
  const Runs& runs = map.runs;
  std::vector<int> outermost_first(runs.size()), order(runs.size());
  std::iota(outermost_first.begin(), outermost_first.end(), 0);
  std::ranges::stable_sort(outermost_first, std::greater(), [&](int run) { return runs[run].stride; });
  Shape stored;
  Strides strides;
  for (const int run : outermost_first) {
    order[run] = static_cast<int>(stored.size());
    stored.push_back(runs[run].size);
    strides.push_back(runs[run].stride);
  }
  const bool dense = is_row_major(stored, strides);
  const ValueId value = dense ? stretch_of(builder, map.base, map.offset, count_of(runs))
                              : builder.restride(map.base, stored, strides, map.offset);
  return std::ranges::is_sorted(order) ? value : builder.permute(builder.reshape(value, stored), order);
}

}  // namespace

IndexMap map_of(const Graph& graph, ValueId value) {
  std::vector<const Node*> views;
  for (const Node* node = graph.producer(value); node && node->kind() == OpKind::View;
       node = graph.producer(value)) {
    if (node->recompute == Recompute::Never || node->recompute == Recompute::Avoid) break;
    views.push_back(node);
    value = node->operands[0];
  }
  IndexMap map = whole(graph, value);
  for (; !views.empty(); views.pop_back()) {
    const std::optional<IndexMap> next = through(graph, *views.back(), std::move(map));
    map = next ? *next : whole(graph, views.back()->result());
  }
  return map;
}

int64_t count_of(const Runs& runs) {
  int64_t count = 1;
  for (const Run& run : runs) count *= run.size;
  return count;
}

int64_t distinct_count_of(const Runs& runs) {
  int64_t count = 1;
  for (const Run& run : runs) count *= run.stride == 0 ? 1 : run.size;
  return count;
}

Runs merged(const Runs& runs) {
  Runs fewest;
  for (const Run& run : runs) {
    if (run.size == 1) continue;
    const bool continues = !fewest.empty() && fewest.back().stride == run.stride * run.size &&
                           fewest.back().step == run.step * run.size;
    if (continues) {
      fewest.back() = {fewest.back().size * run.size, run.stride, run.step};
    } else {
      fewest.push_back(run);
    }
  }
  return fewest;
}

Runs chained(std::span<const Runs> parts) {
  Runs runs;
  for (const Runs& part : parts) runs.insert(runs.end(), part.begin(), part.end());
  return runs;
}

std::optional<std::vector<Runs>> by_dimension(const Runs& runs, const Shape& shape) {
  std::vector<Runs> dims(shape.size());
  Runs rest = merged(runs);
  for (size_t dim = shape.size(); dim-- > 0;) {
    for (int64_t wanted = shape[dim]; wanted > 1;) {
      Run& last = rest.back();
      const int64_t taken = std::min(wanted, last.size);
      if (wanted % taken != 0 || last.size % taken != 0) return std::nullopt;
      dims[dim].insert(dims[dim].begin(), {taken, last.stride, last.step});
      wanted /= taken;
      last = {last.size / taken, last.stride * taken, last.step * taken};
      if (last.size == 1) rest.pop_back();
    }
  }
  return dims;
}

std::optional<Runs> broadcast_runs(const Runs& runs, const Shape& from, const Shape& to) {
  if (from == to) return runs;
  std::optional<std::vector<Runs>> dims = by_dimension(runs, from);
  if (!dims) return std::nullopt;
  dims->insert(dims->begin(), to.size() - from.size(), {});
  for (size_t dim = 0; dim < to.size(); ++dim) {
    if ((*dims)[dim].empty()) (*dims)[dim] = {{.size = to[dim]}};
  }
  return merged(chained(*dims));
}

bool align(std::span<Runs> lists) {
  std::set<int64_t> boundaries;
  for (Runs& runs : lists) {
    runs = merged(runs);
    int64_t inner = 1;
    for (size_t run = runs.size(); run-- > 0;) boundaries.insert(inner *= runs[run].size);
  }
  Shape shape;
  int64_t inner = 1;
  for (const int64_t boundary : boundaries) {
    if (boundary % inner != 0) return false;
    shape.insert(shape.begin(), boundary / inner);
    inner = boundary;
  }
  for (Runs& runs : lists) {
    const std::optional<std::vector<Runs>> dims = by_dimension(runs, shape);
    if (!dims) return false;
    runs = chained(*dims);
  }
  return true;
}

std::optional<int64_t> even_spacing(std::span<const int64_t> offsets) {
  const int64_t spacing = offsets[1] - offsets[0];
  const auto differs = [&](int64_t a, int64_t b) { return b - a != spacing; };
  if (spacing < 0 || std::ranges::adjacent_find(offsets, differs) != offsets.end()) return std::nullopt;
  return spacing;
}

ValueId build_view(Builder& builder, const IndexMap& map, Shape shape) {
  const Runs runs = merged(map.runs);
  IndexMap distinct{map.base, map.offset, runs};
  std::erase_if(distinct.runs, [](const Run& run) { return run.stride == 0; });
  ValueId value = distinct_elements(builder, distinct);
  if (distinct.runs.size() < runs.size()) {
    Shape once = sizes_of(runs);
    for (size_t run = 0; run < runs.size(); ++run) {
      if (runs[run].stride == 0) once[run] = 1;
    }
    value = builder.broadcast(builder.reshape(value, std::move(once)), sizes_of(runs));
  }
  return builder.reshape(value, std::move(shape));
}

}  // namespace cutline::contractions
