// Everything here is built from view primitives. For the ops that may copy in ATen, lower() appends the copy.
#include <numeric>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

// Fills in the one size that may be -1.
Shape inferred(Shape shape, int64_t elements) {
  const auto open = std::ranges::find(shape, -1);
  if (open == shape.end()) return shape;
  const std::string asked = to_string(shape);
  if (std::ranges::count(shape, -1) > 1) throw UserError("shape {} has more than one -1", asked);
  *open = 1;
  const int64_t known = element_count(shape);
  if (known == 0 || elements % known != 0)
    throw UserError("shape {} cannot hold {} elements", asked, elements);
  *open = elements / known;
  return shape;
}

Results identity(Site& site) { return {site.self()}; }
Results detach(Site& site) { return {site.alias(site.self(), true)}; }

Results reshape(Site& site) {
  const ValueId x = site.self();
  const Shape shape =
      site.has("other") ? site.shape(site.tensor("other")) : site.wholes(site.has("size") ? "size" : "shape");
  return {site.reshape(x, inferred(shape, site.graph().type(x).elements()))};
}

Results flatten(Site& site) {
  const ValueId x = with_rank(site, site.self(), 1);
  Shape shape = site.shape(x);
  const int first = site.dim("start_dim", site.rank(x)), last = site.dim("end_dim", site.rank(x));
  if (first > last) throw UserError("'start_dim' {} comes after 'end_dim' {}", first, last);
  shape[first] = count_along(shape, dim_range(first, last + 1));
  return {site.reshape(x, without_dims(shape, dim_range(first + 1, last + 1)))};
}

Results unflatten(Site& site) {
  Shape shape = site.shape(site.self());
  const int dim = site.dim("dim", site.rank(site.self()));
  const Shape sizes = inferred(site.wholes("sizes"), shape[dim]);
  shape.insert(shape.erase(shape.begin() + dim), sizes.begin(), sizes.end());
  return {site.reshape(site.self(), shape)};
}

Results squeeze(Site& site) {
  const Shape shape = site.shape(site.self());
  std::vector<int> dims = site.dims("dim", site.rank(site.self()));
  if (site.has("dim") && site.wholes("dim").empty()) dims.clear();
  std::erase_if(dims, [&](int dim) { return shape[dim] != 1; });
  return {site.reshape(site.self(), without_dims(shape, dims))};
}

Results unsqueeze(Site& site) {
  return {aten::unsqueeze(site, site.self(), site.dim("dim", site.rank(site.self()) + 1))};
}

Results expand(Site& site) {
  const Shape from = site.shape(site.self());
  Shape shape = site.has("other") ? site.shape(site.tensor("other")) : site.wholes("size");
  for (size_t back = 1; back <= std::min(from.size(), shape.size()); ++back) {
    if (shape[shape.size() - back] == -1) shape[shape.size() - back] = from[from.size() - back];
  }
  return {site.broadcast(site.self(), shape)};
}

Results broadcast_in_dim(Site& site) {
  const Shape own = site.shape(site.self()), shape = site.wholes("shape");
  const std::vector<int> places =
      wrap_dims(site.wholes("broadcast_dimensions"), static_cast<int>(shape.size()));
  if (places.size() != own.size() || !std::ranges::is_sorted(places))
    throw UserError("'broadcast_dimensions' must ascend, with one for each dimension of shape {}",
                    to_string(own));
  Shape spaced(shape.size(), 1);
  for (size_t dim = 0; dim < own.size(); ++dim) spaced[places[dim]] = own[dim];
  return {site.broadcast(site.reshape(site.self(), spaced), shape)};
}

Results permute(Site& site) {
  return {site.permute(site.self(), wrap_dims(site.wholes("dims"), site.rank(site.self())))};
}

Results transpose(Site& site) {
  const int rank = site.rank(site.self());
  const int first = site.dim("dim0", std::max(rank, 1)), second = site.dim("dim1", std::max(rank, 1));
  std::vector<int> order = dim_range(0, rank);
  if (rank > 0) std::swap(order[first], order[second]);
  return {site.permute(site.self(), order)};
}

Results transpose_matrix(Site& site) {
  const ValueId x = site.self();
  if (site.rank(x) > 2)
    throw UserError("it needs a tensor of rank 2 or less, not {}", to_string(site.type(x)));
  return {site.rank(x) == 2 ? site.transpose(x) : x};
}

Results move_dims(Site& site) {
  const int rank = site.rank(site.self());
  const std::vector<int> from = wrap_dims(site.wholes("source"), std::max(rank, 1));
  const std::vector<int> to = wrap_dims(site.wholes("destination"), std::max(rank, 1));
  if (from.size() != to.size()) throw UserError("'source' and 'destination' must have the same length");
  std::vector<int> order;
  int staying = 0;
  for (int dim = 0; dim < rank; ++dim) {
    while (std::ranges::count(from, staying) > 0) ++staying;
    const auto moved = std::ranges::find(to, dim);
    order.push_back(moved == to.end() ? staying++ : from[moved - to.begin()]);
  }
  return {site.permute(site.self(), order)};
}

ValueId element_along(Site& site, int dim, int64_t index) {
  const ValueId slice = site.slice(site.self(), dim, index, 1);
  return site.reshape(slice, without_dims(site.shape(slice), std::span(&dim, 1)));
}

Results select(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  return {element_along(site, dim, wrap_index(site.whole("index"), site.shape(site.self())[dim]))};
}

Results slice(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  const Range range = range_of(site, site.shape(site.self())[dim]);
  return {site.slice(site.self(), dim, range.start, range.size, range.step)};
}

Results narrow(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  const int64_t start = bounded(site.whole("start"));
  return {site.slice(site.self(), dim, start < 0 ? start + site.shape(site.self())[dim] : start,
                     bounded(site.whole("length")))};
}

// Checked before any piece is made, since the count comes from the user's sizes and may be anything.
void require_pieces(const Site& site, int64_t count) {
  if (count != site.declared_count()) {
    throw UserError("the op gives {} results, and the node names {}; list each in 'results', or put null",
                    count, site.declared_count());
  }
}

Results pieces(Site& site, int dim, const Shape& sizes) {
  const int64_t whole = site.shape(site.self())[dim];
  Results results;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > whole - start) break;
    results.push_back(site.wants(results.size()) ? site.slice(site.self(), dim, start, size) : kNone);
    start += size;
  }
  if (results.size() != sizes.size() || start != whole)
    throw UserError("the sizes {} do not add up to {}, the size of dimension {}", to_string(sizes), whole,
                    dim);
  return results;
}

Results equal_pieces(Site& site, int dim, int64_t size, int64_t count_if_empty) {
  const int64_t whole = site.shape(site.self())[dim];
  if (size < 0 || (size == 0 && whole > 0))
    throw UserError("the size of a piece must be positive, not {}", size);
  size = std::min(size, whole);
  const int64_t count = whole == 0 ? count_if_empty : ceil_div(whole, size);
  require_pieces(site, count);
  Shape sizes(count, size);
  sizes.back() = whole - (count - 1) * size;
  return pieces(site, dim, sizes);
}

Results split(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  if (site.has("split_sizes")) return pieces(site, dim, site.wholes("split_sizes"));
  if (site.argument("split_size").as<Argument::List>()) return pieces(site, dim, site.wholes("split_size"));
  return equal_pieces(site, dim, site.whole("split_size"), 1);
}

Results chunk(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  const int64_t chunks = bounded(site.whole("chunks"));
  if (chunks <= 0) throw UserError("'chunks' must be positive, not {}", chunks);
  return equal_pieces(site, dim, ceil_div(site.shape(site.self())[dim], chunks), chunks);
}

Results unbind(Site& site) {
  const int dim = site.dim("dim", site.rank(site.self()));
  require_pieces(site, site.shape(site.self())[dim]);
  Results results;
  for (int64_t index = 0; index < site.declared_count(); ++index)
    results.push_back(site.wants(index) ? element_along(site, dim, index) : kNone);
  return results;
}

Results diagonal(Site& site) {
  const int rank = site.rank(site.self());
  return {
      diagonal_of(site, site.self(), site.whole("offset"), site.dim("dim1", rank), site.dim("dim2", rank))};
}

Results unfold(Site& site) {
  return {windows_of(site, site.self(), site.whole("dimension"), site.whole("size"), site.whole("step"))};
}

Results as_strided(Site& site) {
  const Placement placement = placement_of(site, site.self());
  const int64_t offset = site.has("storage_offset") ? site.whole("storage_offset") : placement.offset;
  const ValueId memory =
      site.permute(placement.detached ? site.alias(placement.owner, true) : placement.owner, placement.order);
  return {site.restride(memory, site.wholes("size"), site.wholes("stride"), offset)};
}

Results flip(Site& site) {
  ValueId x = site.self();
  if (site.wholes("dims").empty()) return {x};
  for (const int dim : site.dims("dims", site.rank(x))) {
    const int64_t size = site.shape(x)[dim];
    x = site.slice(x, dim, size - 1, size, -1);
  }
  return {x};
}

Results repeat(Site& site) {
  const Shape counts = site.wholes("repeats");
  if (counts.size() < site.rank(site.self()))
    throw UserError("'repeats' {} is too short for {}", to_string(counts), to_string(site.type(site.self())));
  Shape sizes = site.shape(site.self()), spaced, tiled, merged;
  sizes.insert(sizes.begin(), counts.size() - sizes.size(), 1);
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    spaced.insert(spaced.end(), {1, sizes[dim]});
    tiled.insert(tiled.end(), {counts[dim], sizes[dim]});
    merged.push_back(element_count(std::span(tiled).last(2)));
  }
  return {site.reshape(site.broadcast(site.reshape(site.self(), spaced), tiled), merged)};
}

Results repeat_interleave(Site& site) {
  const ValueId x = site.has("dim") ? site.self() : flattened(site, site.self());
  const int dim = site.has("dim") ? site.dim("dim", site.rank(x)) : 0;
  const ValueId spaced = aten::unsqueeze(site, x, dim + 1);
  const int64_t count = site.whole("repeats");
  const ValueId tiled = site.broadcast(spaced, resized(site.shape(spaced), dim + 1, count));
  return {site.reshape(tiled, resized(site.shape(x), dim, site.shape(x)[dim] * count))};
}

using Position = std::vector<int64_t>;

int64_t dot(const Position& position, const Strides& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

// Where the element at `position` of a view lies in the view's operand.
Position position_in_operand(const Graph& graph, const Node& view, Position position) {
  const Shape& shape = graph.type(view.operands[0]).shape;
  Position source(shape.size());
  if (const auto* permute = view.as<op::Permute>()) {
    for (size_t dim = 0; dim < shape.size(); ++dim) source[permute->order[dim]] = position[dim];
  } else if (const auto* slice = view.as<op::Slice>()) {
    source = resized(position, slice->dim, slice->start + position[slice->dim] * slice->step);
  } else if (view.as<op::Broadcast>()) {
    for (size_t dim = 0; dim < shape.size(); ++dim)
      source[dim] = shape[dim] == 1 ? 0 : position[position.size() - shape.size() + dim];
  } else {
    const auto* restride = view.as<op::Restride>();
    int64_t flat = restride ? restride->offset + dot(position, restride->strides)
                            : dot(position, row_major_strides(graph.type(view.result()).shape));
    const Strides steps = row_major_strides(shape);
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      source[dim] = flat / steps[dim];
      flat %= steps[dim];
    }
  }
  return source;
}

constexpr OpRow kRows[] = {
    {"alias alias_copy", "tensor self", identity},
    {"detach detach_copy", "tensor self", detach},
    {"view _unsafe_view view_copy", "tensor self, ints size", reshape},
    {"reshape", "tensor self, ints shape", reshape},
    {"view_as reshape_as", "tensor self, tensor other", reshape},
    {"flatten.using_ints", "tensor self, int start_dim=0, int end_dim=-1", flatten},
    {"unflatten.int", "tensor self, int dim, ints sizes", unflatten},
    {"squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims",
     "tensor self, ints? dim", squeeze},
    {"unsqueeze unsqueeze_copy", "tensor self, int dim", unsqueeze},
    {"expand expand_copy broadcast_to", "tensor self, ints size, *, bool implicit=false", expand},
    {"expand_as", "tensor self, tensor other", expand},
    {"permute permute_copy", "tensor self, ints dims", permute},
    {"transpose.int transpose_copy.int", "tensor self, int dim0, int dim1", transpose},
    {"t t_copy", "tensor self", transpose_matrix},
    {"movedim.int movedim.intlist", "tensor self, ints source, ints destination", move_dims},
    {"select.int select_copy.int", "tensor self, int dim, int index", select},
    {"slice.Tensor slice_copy.Tensor", "tensor self, int dim=0, int? start, int? end, int step=1", slice},
    {"narrow narrow_copy", "tensor self, int dim, int start, int length", narrow},
    {"split.Tensor split.sizes split_copy.Tensor", "tensor self, ints split_size, int dim=0", split},
    {"split_with_sizes split_with_sizes_copy", "tensor self, ints split_sizes, int dim=0", split},
    {"chunk", "tensor self, int chunks, int dim=0", chunk},
    {"unbind.int unbind_copy.int", "tensor self, int dim=0", unbind},
    {"diagonal diagonal_copy", "tensor self, int offset=0, int dim1=0, int dim2=1", diagonal},
    {"unfold unfold_copy", "tensor self, int dimension, int size, int step", unfold},
    {"as_strided as_strided_copy", "tensor self, ints size, ints stride, int? storage_offset", as_strided},
    {"flip", "tensor self, ints dims", flip},
    {"prims.rev", "tensor a, ints dims", flip},
    {"prims.broadcast_in_dim", "tensor a, ints shape, ints broadcast_dimensions", broadcast_in_dim},
    {"repeat", "tensor self, ints repeats", repeat},
    {"repeat_interleave.self_int", "tensor self, int repeats, int? dim, *, int? output_size",
     repeat_interleave},
};

}  // namespace

Range range_of(const Site& site, int64_t whole) {
  const auto end_named = [&](std::string_view name) -> std::optional<int64_t> {
    if (!site.has(name)) return std::nullopt;
    return site.whole(name);
  };
  return clamped_range(end_named("start"), end_named("end"), site.whole("step"), whole);
}

Placement placement_of(const Site& site, ValueId value) {
  const Graph& graph = site.graph();
  Position position(site.rank(value), 0);
  bool detached = false;
  // A result such as sum's is a view here, of a nameless value, and owns its storage in the framework.
  const auto is_framework_view = [&](const Node* node) {
    if (!node || node->kind() != OpKind::View) return false;
    const std::span<const Overload> overloads = overloads_of(plain_name(graph.origins[node->origin].op));
    return overloads.front().is_view;
  };
  for (const Node* view = graph.producer(value); is_framework_view(view); view = graph.producer(value)) {
    detached |= view->as<op::Alias>() && view->as<op::Alias>()->stops_gradient;
    position = position_in_operand(graph, *view, std::move(position));
    value = view->operands[0];
  }
  const Strides strides = site.layout_of(value);
  std::vector<int> order = dim_range(0, site.rank(value));
  std::ranges::sort(order, {}, [&](int dim) { return std::pair(-strides[dim], dim); });
  Shape sorted_shape;
  Strides sorted_strides;
  for (const int dim : order) {
    sorted_shape.push_back(site.shape(value)[dim]);
    sorted_strides.push_back(strides[dim]);
  }
  if (!is_row_major(sorted_shape, sorted_strides))
    throw Unsupported("the storage of '{}' has gaps or overlaps, so it cannot be addressed",
                      graph.label(value));
  return {value, order, dot(position, strides), detached};
}

Family view_ops() { return {"Views and rearrangements", kRows}; }

}  // namespace cutline::aten
