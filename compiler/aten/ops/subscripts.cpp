#include "compiler/aten/ops/family.h"
#include "compiler/ir/patterns.h"

namespace cutline::aten {
namespace {

// NumPy's advanced indexing. The indices broadcast to one block of dimensions, which takes the place of the
// indexed ones if these are neighbours, and otherwise comes first: x[:, i, j] against x[i, :, j].
struct Selection {
  Shape shape;
  std::vector<int> from;
  std::vector<ValueId> indices;
};

// The masked ops may be given any index where their mask is false.
ValueId clamped_index(Site& site, ValueId given, int64_t size) {
  if (!is_integer(site.dtype(given)) || size == 0) return site.check_index(given, size, true);
  const Term index(site, given, DType::I64), wrapped = index + size;
  return min(max(where(index < 0.0, wrapped, index), 0.0), size - 1).value();
}

bool is_mask(const Site& site, ValueId index) {
  return index != kNone && (site.dtype(index) == DType::Bool || site.dtype(index) == DType::U8);
}

Selection selection_of(Site& site) {
  const Shape source = site.shape(site.self());
  std::vector<ValueId> given = site.tensors("indices");
  if (std::ranges::any_of(given, [&](ValueId index) { return is_mask(site, index); }))
    throw Unsupported("with a mask among the indices, the shape depends on the data");
  if (given.size() > source.size())
    throw UserError("{} indices are too many for {}", given.size(), to_string(site.type(site.self())));
  given.resize(source.size(), kNone);
  Shape block;
  std::vector<int> indexed;
  for (int dim = 0; dim < given.size(); ++dim) {
    if (given[dim] == kNone) continue;
    block = broadcast_shapes(block, site.shape(given[dim]));
    indexed.push_back(dim);
  }
  if (indexed.empty()) throw UserError("'indices' must hold at least one tensor");
  const int place = indexed.back() - indexed.front() + 1 == indexed.size() ? indexed.front() : 0;

  Selection selection{without_dims(source, indexed)};
  selection.shape.insert(selection.shape.begin() + place, block.begin(), block.end());
  for (int dim = 0, kept = 0; dim < given.size(); ++dim) {
    if (given[dim] == kNone) {
      selection.from.push_back(kept < place ? kept : kept + static_cast<int>(block.size()));
      ++kept;
      continue;
    }
    selection.from.push_back(op::kIndexed);
    const Shape own = site.shape(given[dim]);
    Shape aligned(selection.shape.size(), 1);
    std::ranges::copy_backward(own, aligned.begin() + place + std::ssize(block));
    const ValueId index = site.has("mask") ? clamped_index(site, given[dim], source[dim])
                                           : site.check_index(given[dim], source[dim], true);
    selection.indices.push_back(site.reshape(index, aligned));
  }
  return selection;
}

Results index(Site& site) {
  const Selection selection = selection_of(site);
  const ValueId picked = site.gather(site.self(), selection.from, selection.indices, selection.shape);
  if (!site.has("mask")) return {picked};
  const DType dtype = site.dtype(picked);
  return {site.map(Fn::Select, {site.tensor("mask"), picked, site.operand("fill", dtype)}, dtype)};
}

// x[mask] = v needs no count of the mask's elements, so long as all of them get the same `values`.
std::optional<ValueId> put_under_mask(Site& site, ValueId values) {
  std::vector<ValueId> given = site.tensors("indices");
  const auto first = std::ranges::find_if(given, [](ValueId index) { return index != kNone; });
  if (first == given.end() || !is_mask(site, *first) || std::ranges::count(given, kNone) + 1 != given.size())
    return std::nullopt;
  const TensorType base = site.type(site.self());
  Shape covered = site.shape(*first);
  const int64_t before = first - given.begin(), after = base.rank() - before - std::ssize(covered);
  if (after < 0 || !std::equal(covered.begin(), covered.end(), base.shape.begin() + before))
    throw UserError("a mask of shape {} does not fit {}", to_string(covered), to_string(base));
  if (site.rank(values) > after) return std::nullopt;
  covered.insert(covered.end(), after, 1);
  const ValueId mask = site.reshape(site.convert(*first, DType::Bool), covered);
  values = site.broadcast(values, base.shape);
  if (site.flag("accumulate"))
    values = site.map(base.dtype == DType::Bool ? Fn::Or : Fn::Add, {site.self(), values}, base.dtype);
  return site.map(Fn::Select, {mask, values, site.self()}, base.dtype);
}

ValueId without_leading_ones(Site& site, ValueId value) {
  const Shape shape = site.shape(value);
  return site.reshape(value,
                      {std::ranges::find_if(shape, [](int64_t size) { return size != 1; }), shape.end()});
}

Results index_put(Site& site) {
  const DType dtype = site.dtype(site.self());
  ValueId values = site.convert(site.tensor("values"), dtype);
  if (site.has("mask")) values = site.map(Fn::Select, {site.tensor("mask"), values, site.integer(0)}, dtype);
  values = without_leading_ones(site, values);
  if (const auto filled = site.has("mask") ? std::nullopt : put_under_mask(site, values)) return {*filled};
  const Selection selection = selection_of(site);
  const Combine combine = site.has("mask") || site.flag("accumulate") ? Combine::Sum : Combine::Replace;
  return {scatter_or_select(site, combine, site.self(), site.broadcast(values, selection.shape),
                            selection.from, selection.indices)};
}

constexpr OpRow kRows[] = {
    {"index.Tensor _unsafe_index.Tensor", "tensor self, tensors indices", index},
    {"_unsafe_masked_index", "tensor self, tensor mask, tensors indices, number fill", index},
    {"index_put _unsafe_index_put", "tensor self, tensors indices, tensor values, bool accumulate=false",
     index_put},
    {"_unsafe_masked_index_put_accumulate", "tensor self, tensor mask, tensors indices, tensor values",
     index_put},
};

}  // namespace

Family subscript_ops() { return {"Subscripts", kRows}; }

}  // namespace cutline::aten
