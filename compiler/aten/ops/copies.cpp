#include "compiler/aten/ops/family.h"
#include "compiler/ir/kernel_limits.h"
#include "compiler/ir/patterns.h"
#include "compiler/ir/permutation.h"

namespace cutline::aten {
namespace {

Results convert(Site& site) {
  const DType own = site.dtype(site.has("other") ? site.tensor("other") : site.self());
  return {site.convert(site.self(), site.dtype_or(own))};
}

Results copy_from(Site& site) {
  const TensorType type = site.type(site.self());
  const std::string_view source = site.has("src") ? "src" : "value";
  if (!site.is_tensor(source)) return {site.splat(site.scalar(source), type)};
  return {site.broadcast(site.convert(site.tensor(source), type.dtype), type.shape)};
}

std::vector<ValueId> promoted_parts(Site& site) {
  std::vector<ValueId> parts = site.tensors("tensors");
  if (parts.empty() || std::ranges::count(parts, kNone) > 0)
    throw UserError("'tensors' must hold one tensor or more, and no null");
  DType dtype = site.dtype(parts[0]);
  for (const ValueId part : parts) dtype = promote(dtype, site.dtype(part));
  for (ValueId& part : parts) part = site.convert(part, dtype);
  return parts;
}

Results concatenate(Site& site) {
  std::vector<ValueId> parts = promoted_parts(site);
  const ValueId first = parts[0];
  // ATen lets a tensor of shape [0] join tensors of any shape.
  std::erase_if(parts, [&](ValueId part) { return site.shape(part) == Shape{0}; });
  if (parts.empty()) return {first};
  const int dim = site.dim("dim", site.rank(parts[0]));
  return {parts.size() == 1 ? parts[0] : site.concat(parts, dim)};
}

Results stack(Site& site) {
  std::vector<ValueId> parts = promoted_parts(site);
  const Shape shape = site.shape(parts[0]);
  const int dim = site.dim("dim", site.rank(parts[0]) + 1);
  for (ValueId& part : parts) {
    require_shape(site, part, shape, "tensors");
    part = unsqueeze(site, part, dim);
  }
  return {site.concat(parts, dim)};
}

// The last `shift` elements, then the rest.
ValueId rotated(Site& site, ValueId x, int dim, int64_t shift) {
  const int64_t size = site.shape(x)[dim];
  const int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  if (moved == 0) return x;
  // One load serves a rotation of whole rows. Within a row it would be a gather, so two masked ones are
  // better.
  if (row_major_strides(site.shape(x))[dim] >= kCpuLanes)
    return site.add_one(op::Rotate{dim, moved}, {x}, site.type(x));
  return site.concat({site.slice(x, dim, size - moved, moved), site.slice(x, dim, 0, size - moved)}, dim);
}

Results roll(Site& site) {
  const Shape shifts = site.wholes("shifts"), dims = site.wholes("dims");
  if (shifts.size() != std::max<size_t>(dims.size(), 1))
    throw UserError("it needs one shift for each dimension");
  ValueId x = site.self();
  if (dims.empty()) return {site.reshape(rotated(site, flattened(site, x), 0, shifts[0]), site.shape(x))};
  for (size_t i = 0; i < dims.size(); ++i) x = rotated(site, x, wrap_dim(dims[i], site.rank(x)), shifts[i]);
  return {x};
}

// In the order of pad's choices.
enum class Padding : uint8_t { Constant, Reflect, Replicate, Circular };

ValueId constant_padded(Site& site, ValueId x, int dim, int64_t before, int64_t after) {
  const int64_t size = site.shape(x)[dim], cut = std::max<int64_t>(-before, 0);
  const int64_t kept = size - cut + std::min<int64_t>(after, 0);
  if (kept < 0)
    throw UserError("padding of {} and {} removes more than all {} elements", before, after, size);
  x = site.slice(x, dim, cut, kept);
  if (before <= 0 && after <= 0) return x;
  const Scalar fill = site.has("value") ? site.scalar("value") : int64_t{0};
  const ValueId base = site.splat(fill, {site.dtype(x), resized(site.shape(x), dim, size + before + after)});
  return site.insert(base, x, dim, std::max<int64_t>(before, 0));
}

// The `count` elements that go before `x`, or after it.
ValueId border(Site& site, Padding mode, ValueId x, int dim, int64_t count, bool before) {
  const int64_t size = site.shape(x)[dim];
  const int64_t most = mode == Padding::Reflect                 ? size - 1
                       : mode == Padding::Circular || size == 0 ? size
                                                                : count;
  if (count > most) throw UserError("padding of {} is too much for a dimension of size {}", count, size);
  if (mode == Padding::Reflect) return site.slice(x, dim, before ? count : size - 2, count, -1);
  if (mode == Padding::Circular) return site.slice(x, dim, before ? size - count : 0, count);
  return site.broadcast(site.slice(x, dim, before ? 0 : size - 1, 1), resized(site.shape(x), dim, count));
}

ValueId padded(Site& site, Padding mode, ValueId x, int dim, int64_t before, int64_t after) {
  if (mode == Padding::Constant) return constant_padded(site, x, dim, before, after);
  const int64_t left = std::min<int64_t>(before, 0), right = std::min<int64_t>(after, 0);
  if (mode == Padding::Circular) x = constant_padded(site, x, dim, left, right);
  std::vector<ValueId> parts{x};
  if (before > 0) parts.insert(parts.begin(), border(site, mode, x, dim, before, true));
  if (after > 0) parts.push_back(border(site, mode, x, dim, after, false));
  if (parts.size() > 1) x = site.concat(parts, dim);
  return mode == Padding::Circular ? x : constant_padded(site, x, dim, left, right);
}

// The amounts come in pairs, for the last dimension first.
ValueId pad_as(Site& site, Padding mode, ValueId x) {
  const Shape amounts = site.wholes(site.has("pad") ? "pad" : "padding");
  if (amounts.size() % 2 != 0 || amounts.size() / 2 > site.rank(x))
    throw UserError("padding {} does not fit {}", to_string(amounts), to_string(site.type(x)));
  for (int pair = 0; pair < amounts.size() / 2; ++pair)
    x = padded(site, mode, x, site.rank(x) - 1 - pair, bounded(amounts[2 * pair]),
               bounded(amounts[2 * pair + 1]));
  return x;
}

template <Padding Mode>
Results pad_with(Site& site) {
  return {pad_as(site, Mode, site.self())};
}

// The backward of an op that only moves elements. `sources` is that op's result for an iota of `shape`.
ValueId summed_back(Site& site, ValueId sources, const Shape& shape) {
  require_shape(site, site.self(), site.shape(sources), "grad_output");
  const ValueId base = zeros(site, {site.dtype(site.self()), {element_count(shape)}});
  return site.reshape(
      scatter_or_select(site, Combine::Sum, base, site.self(), {op::kIndexed}, std::span(&sources, 1)),
      shape);
}

template <Padding Mode>
Results pad_backward(Site& site) {
  const Shape shape = site.shape(site.tensor("self"));
  return {summed_back(site, pad_as(site, Mode, site.iota(shape)), shape)};
}

Results unfold_backward(Site& site) {
  const Shape shape = site.wholes("input_sizes");
  return {summed_back(
      site, windows_of(site, site.iota(shape), site.whole("dim"), site.whole("size"), site.whole("step")),
      shape)};
}

Results pad(Site& site) {
  const int mode = site.choice("mode", {"constant", "reflect", "replicate", "circular"});
  return {pad_as(site, static_cast<Padding>(mode), site.self())};
}

struct Insertion {
  ValueId base, part;
};

// For a *_scatter op its operands, and for a *_backward op zeros and the gradient.
Insertion insertion_of(Site& site) {
  if (site.has("src")) return {site.self(), site.convert(site.tensor("src"), site.dtype(site.self()))};
  return {zeros(site, {site.dtype(site.self()), site.wholes("input_sizes")}), site.self()};
}

const char* part_name(const Site& site) { return site.has("src") ? "src" : "grad_output"; }

Results slice_scatter(Site& site) {
  const auto [base, part] = insertion_of(site);
  const int dim = site.dim("dim", site.rank(base));
  const Range range = range_of(site, site.shape(base)[dim]);
  require_shape(site, part, resized(site.shape(base), dim, range.size), part_name(site));
  return {site.insert(base, part, dim, range.start, range.step)};
}

Results select_scatter(Site& site) {
  const auto [base, part] = insertion_of(site);
  const int dim = site.dim("dim", site.rank(base));
  require_shape(site, part, without_dims(site.shape(base), std::span(&dim, 1)), part_name(site));
  return {site.insert(base, unsqueeze(site, part, dim), dim,
                      wrap_index(site.whole("index"), site.shape(base)[dim]))};
}

// column - row, at each place of a tensor of that shape.
Term distance_from_diagonal(Site& site, const Shape& shape, int row_dim, int column_dim) {
  const int rank = static_cast<int>(shape.size());
  const Term row = site.term(site.iota_along(row_dim, shape[row_dim], rank));
  return site.term(site.iota_along(column_dim, shape[column_dim], rank)) - row;
}

// Lays the last dimension of `part` along a diagonal of `base`.
ValueId with_diagonal(Site& site, ValueId base, ValueId part) {
  const TensorType type = site.type(base);
  const int dim1 = site.dim("dim1", type.rank()), dim2 = site.dim("dim2", type.rank());
  const int64_t offset = bounded(site.whole("offset"));
  if (dim1 == dim2) throw UserError("a diagonal needs two different dimensions, and both are {}", dim1);
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  const int pair[] = {std::min(dim1, dim2), std::max(dim1, dim2)};
  Shape shape = without_dims(type.shape, pair);
  shape.push_back(std::max<int64_t>(std::min(type.shape[dim1] - row, type.shape[dim2] - column), 0));
  require_shape(site, part, shape, part_name(site));

  // One value for each row, which all its columns see.
  const int last = type.rank() - 2;
  const int64_t rows = type.shape[dim1];
  if (shape.back() != rows)
    part = site.insert(zeros(site, {type.dtype, resized(shape, last, rows)}), part, last, row);
  std::vector<int> order;
  for (int dim = 0, other = 0; dim < type.rank(); ++dim)
    order.push_back(dim == dim1 ? last : dim == dim2 ? last + 1 : other++);
  part = site.permute(unsqueeze(site, part, last + 1), order);
  const Term on_diagonal = distance_from_diagonal(site, type.shape, dim1, dim2) == offset;
  return site.map(Fn::Select, {on_diagonal.value(), part, base}, type.dtype);
}

Results diagonal_scatter(Site& site) {
  const auto [base, part] = insertion_of(site);
  return {with_diagonal(site, base, part)};
}

Results diag_embed(Site& site) {
  require_rank(site, site.self(), 1);
  Shape shape = site.shape(site.self());
  const int rank = site.rank(site.self()) + 1, dim1 = site.dim("dim1", rank), dim2 = site.dim("dim2", rank);
  const int64_t side = shape.back() + std::abs(bounded(site.whole("offset")));
  shape.pop_back();
  for (const int dim : {std::min(dim1, dim2), std::max(dim1, dim2)})
    shape.insert(shape.begin() + std::min<int64_t>(dim, std::ssize(shape)), side);
  return {with_diagonal(site, zeros(site, {site.dtype(site.self()), shape}), site.self())};
}

template <Fn Keeps>
Results triangle(Site& site) {
  const ValueId x = site.self();
  require_rank(site, x, 2);
  const Term distance = distance_from_diagonal(site, site.shape(x), site.rank(x) - 2, site.rank(x) - 1);
  return {where(apply(Keeps, {distance, site.whole("diagonal")}), site.term(x), 0.0).finish(site.dtype(x))};
}

Results as_strided_scatter(Site& site) {
  const auto [base, part] = insertion_of(site);
  const Placement placement = placement_of(site, base);
  if (placement.owner != base)
    throw Unsupported("'self' is a view, and only a whole tensor's storage can be written");
  require_shape(site, part, site.wholes("size"), part_name(site));
  const ValueId ordered = site.permute(base, placement.order), memory = flattened(site, ordered);
  const int64_t offset = site.has("storage_offset") ? site.whole("storage_offset") : 0;
  const ValueId places =
      site.restride(site.iota(site.shape(memory)), site.wholes("size"), site.wholes("stride"), offset);
  const ValueId written = site.scatter(Combine::Replace, memory, part, {op::kIndexed}, std::span(&places, 1));
  return {site.permute(site.reshape(written, site.shape(ordered)), inverse_of(placement.order))};
}

constexpr OpRow kRows[] = {
    {"clone contiguous lift_fresh lift_fresh_copy", "tensor self", convert},
    {"_to_copy", "tensor self, *, dtype? dtype", convert},
    {"to.dtype", "tensor self, dtype dtype, bool non_blocking=false, bool copy=false, any? memory_format",
     convert},
    {"type_as", "tensor self, tensor other", convert},
    {"prims.convert_element_type", "tensor a, dtype dtype", convert},
    {"copy", "tensor self, tensor src, bool non_blocking=false", copy_from},
    {"fill.Scalar fill.Tensor", "tensor self, operand value", copy_from},
    {"cat concat", "tensors tensors, int dim=0", concatenate},
    {"stack", "tensors tensors, int dim=0", stack},
    {"roll", "tensor self, ints shifts, ints dims=[]", roll},
    {"constant_pad_nd", "tensor self, ints pad, number value=0", pad_with<Padding::Constant>},
    {"reflection_pad1d reflection_pad2d reflection_pad3d", "tensor self, ints padding",
     pad_with<Padding::Reflect>},
    {"replication_pad1d replication_pad2d replication_pad3d", "tensor self, ints padding",
     pad_with<Padding::Replicate>},
    {"pad", "tensor self, ints pad, str mode='constant', number? value", pad},
    {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward",
     "tensor grad_output, tensor self, ints padding", pad_backward<Padding::Reflect>},
    {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
     "tensor grad_output, tensor self, ints padding", pad_backward<Padding::Replicate>},
    {"unfold_backward", "tensor grad_in, ints input_sizes, int dim, int size, int step", unfold_backward},
    {"slice_scatter", "tensor self, tensor src, int dim=0, int? start, int? end, int step=1", slice_scatter},
    {"slice_backward", "tensor grad_output, ints input_sizes, int dim, int start, int end, int step",
     slice_scatter},
    {"select_scatter", "tensor self, tensor src, int dim, int index", select_scatter},
    {"select_backward", "tensor grad_output, ints input_sizes, int dim, int index", select_scatter},
    {"diagonal_scatter", "tensor self, tensor src, int offset=0, int dim1=0, int dim2=1", diagonal_scatter},
    {"diagonal_backward", "tensor grad_output, ints input_sizes, int offset, int dim1, int dim2",
     diagonal_scatter},
    {"diag_embed", "tensor self, int offset=0, int dim1=-2, int dim2=-1", diag_embed},
    {"as_strided_scatter", "tensor self, tensor src, ints size, ints stride, int? storage_offset",
     as_strided_scatter},
    {"tril", "tensor self, int diagonal=0", triangle<Fn::Le>},
    {"triu", "tensor self, int diagonal=0", triangle<Fn::Ge>},
};

}  // namespace

Family copy_ops() { return {"Copies, joins and padding", kRows}; }

}  // namespace cutline::aten
