#include "compiler/aten/ops/family.h"
#include "compiler/ir/identity.h"
#include "compiler/ir/patterns.h"

namespace cutline::aten {
namespace {

std::vector<int> indexed_along(int dim, int rank) {
  std::vector<int> from = dim_range(0, rank);
  from[dim] = op::kIndexed;
  return from;
}

// The call's "self", "dim" and checked "index". ATen treats rank 0 here as shape [1].
struct Along {
  Along(Site& site, bool wraps)
      : base(with_rank(site, site.self(), 1)),
        shape(site.shape(base)),
        dim(site.dim("dim", site.rank(base))) {
    const ValueId given = with_rank(site, site.tensor("index"), 1);
    // An empty index may have any type.
    index = site.check_index(site.type(given).elements() == 0 ? site.convert(given, DType::I64) : given,
                             shape[dim], wraps);
  }

  ValueId base;
  Shape shape;
  int dim;
  ValueId index;
};

void require_index_within(const Site& site, ValueId index, ValueId tensor, int free_dim) {
  const Shape small = site.shape(index), large = site.shape(tensor);
  bool fits = small.size() == large.size();
  for (int dim = 0; fits && dim < small.size(); ++dim) fits = dim == free_dim || small[dim] <= large[dim];
  if (!fits)
    throw UserError("an index of shape {} does not fit {}", to_string(small), to_string(site.type(tensor)));
}

// The leading corner of `value` that has `shape`, but for `free_dim`.
ValueId corner(Builder& builder, ValueId value, const Shape& shape, int free_dim) {
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (dim != free_dim) value = builder.slice(value, dim, 0, shape[dim]);
  }
  return value;
}

Results gather(Site& site) {
  const Along along(site, false);
  const Shape shape = site.shape(site.tensor("index"));
  if (element_count(shape) == 0) return {zeros(site, {site.dtype(along.base), shape})};
  require_index_within(site, along.index, along.base, along.dim);
  const ValueId source = corner(site, along.base, site.shape(along.index), along.dim);
  return {site.reshape(gather_along(site, source, along.dim, along.index), shape)};
}

Results take_along_dim(Site& site) {
  const bool flat = !site.has("dim");
  const ValueId source = flat ? flattened(site, site.self()) : site.self();
  const ValueId given = flat ? flattened(site, site.tensor("indices")) : site.tensor("indices");
  const int dim = flat ? 0 : site.dim("dim", site.rank(source));
  if (site.rank(given) != site.rank(source)) require_index_within(site, given, source, dim);
  const int64_t size = site.shape(source)[dim];
  const Shape shape = broadcast_shapes(resized(site.shape(source), dim, 1), site.shape(given));
  const ValueId index = site.broadcast(site.check_index(given, size, true), shape);
  return {gather_along(site, site.broadcast(source, resized(shape, dim, size)), dim, index)};
}

ValueId flat_gather(Site& site, ValueId source, ValueId index) {
  return site.gather(flattened(site, source), {op::kIndexed}, std::span(&index, 1), site.shape(index));
}

Results take(Site& site) {
  return {flat_gather(site, site.self(),
                      site.check_index(site.tensor("index"), site.type(site.self()).elements(), true))};
}

// An index of rank 1, laid along the indexed dimension of a tensor of the base's rank.
ValueId spread_index(Site& site, const Along& along) {
  if (site.rank(along.index) != 1)
    throw UserError("'index' must have rank 1, not shape {}", to_string(site.shape(along.index)));
  return site.reshape(along.index,
                      resized(Shape(along.shape.size(), 1), along.dim, site.shape(along.index)[0]));
}

Results index_select(Site& site) {
  const Along along(site, false);
  const ValueId index = spread_index(site, along);
  const ValueId picked =
      site.gather(along.base, indexed_along(along.dim, site.rank(index)), std::span(&index, 1),
                  resized(along.shape, along.dim, site.shape(along.index)[0]));
  return {site.rank(site.self()) == 0 ? site.reshape(picked, {}) : picked};
}

// How many times each sample's row is used, in the samples' shape. `rows` is checked, with a last dimension
// of 1.
ValueId uses_of_rows(Site& site, ValueId rows, int64_t table_rows) {
  const ValueId ones = site.splat(int64_t{1}, {DType::I64, site.shape(rows)});
  const ValueId counts = site.scatter(Combine::Sum, zeros(site, {DType::I64, {table_rows}}), ones,
                                      {op::kIndexed}, std::span(&rows, 1));
  return flat_gather(site, counts, rows);
}

Results embedding(Site& site) {
  const ValueId table = site.self();
  if (site.rank(table) != 2)
    throw UserError("'weight' must have rank 2, and is {}", to_string(site.type(table)));
  const Shape sizes = site.shape(table);
  const int last = site.rank(site.tensor("indices"));
  const ValueId rows = unsqueeze(site, site.check_index(site.tensor("indices"), sizes[0], false), last);
  const ValueId found = site.gather(table, {op::kIndexed, last}, std::span(&rows, 1),
                                    resized(site.shape(rows), last, sizes[1]));
  // The options below change only the gradient, so a graph that brings its own backward has no use for them.
  if (!site.builds_backward()) return {found};
  if (site.flag("scale_grad_by_freq")) throw Unsupported("'scale_grad_by_freq' cannot be differentiated");
  const int64_t padding = site.whole("padding_idx");
  if (padding < 0) return {found};
  const Term vectors = site.term(found), is_padding = site.term(rows) == padding;
  return {where(is_padding, without_gradient(vectors), vectors).finish(site.dtype(table))};
}

Results embedding_backward(Site& site) {
  const ValueId given = site.tensor("indices");
  const DType dtype = require_float(site.dtype(site.self()));
  require_rank(site, site.self(), 1);
  const int64_t count = site.type(given).elements(), width = site.shape(site.self()).back();
  const int64_t table_rows = site.whole("num_weights"), padding = site.whole("padding_idx");
  const ValueId rows = site.reshape(site.check_index(given, table_rows, false), {count, 1});
  Term updates = site.term(site.reshape(site.self(), {count, width}));
  if (site.flag("scale_grad_by_freq")) updates = updates / updates.with(uses_of_rows(site, rows, table_rows));
  if (padding >= 0) updates = where(site.term(rows) == padding, 0.0, updates);
  const ValueId base = zeros(site, {arithmetic_type(dtype), {table_rows, width}});
  return {site.convert(scatter_or_select(site, Combine::Sum, base, widened(updates).value(),
                                         {op::kIndexed, 1}, std::span(&rows, 1)),
                       dtype)};
}

// The call's "src" or "source", or its "value" everywhere, with the base's type and that shape.
ValueId updates_of(Site& site, const Shape& shape) {
  const TensorType base = site.type(site.self());

  if (site.has("value")) return site.splat(site.scalar("value"), {base.dtype, shape});
  const ValueId source = with_rank(site, site.tensor(site.has("src") ? "src" : "source"), 1);
  require_same_dtype(base, site.type(source));
  return source;
}

// scatter_reduce and index_reduce. `index` broadcasts to the updates.
ValueId reduce_into(Site& site, const Along& along, ValueId index, ValueId updates) {
  constexpr Combine kCombines[] = {Combine::Sum, Combine::Product, Combine::Max, Combine::Min, Combine::Sum};
  const int choice = site.choice("reduce", {"sum", "prod", "amax", "amin", "mean"});
  const bool is_mean = choice == 4, with_self = site.flag("include_self");
  const DType dtype = site.dtype(along.base);
  ValueId base = along.base;
  std::optional<Term> hits;
  if (is_mean || !with_self) {
    const ValueId ones = site.splat(int64_t{1}, {DType::I64, site.shape(updates)});
    hits = site.term(
        scatter_along(site, Combine::Sum, zeros(site, {DType::I64, along.shape}), along.dim, index, ones));
  }
  if (!with_self) {
    const ValueId is_hit = (*hits > 0.0).value();
    const ValueId identity = site.splat(identity_of(kCombines[choice], dtype), {dtype, {}});
    base = site.map(Fn::Select, {is_hit, identity, base}, dtype);
  }
  if (!is_mean) return scatter_along(site, kCombines[choice], base, along.dim, index, updates);

  const Term wide_base = widened(site.term(base)), wide_updates = widened(site.term(updates));
  const Term total =
      site.term(scatter_along(site, Combine::Sum, wide_base.value(), along.dim, index, wide_updates.value()));
  const Term count = total.with((with_self ? *hits + 1.0 : max(*hits, 1.0)).value()),
             quotient = total / count;
  return (is_float(dtype) ? quotient : quotient - (apply(Fn::Rem, {total, count}) < 0.0)).finish(dtype);
}

template <Combine How>
Results scatter(Site& site) {
  const Along along(site, false);
  const Shape shape = site.shape(along.index);
  if (element_count(shape) == 0) return {site.self()};
  ValueId updates = updates_of(site, shape);
  require_index_within(site, along.index, along.base, along.dim);
  require_index_within(site, along.index, updates, kNone);
  updates = corner(site, updates, shape, kNone);
  if (site.has("include_self"))
    return {site.reshape(reduce_into(site, along, along.index, updates), site.shape(site.self()))};
  const Combine combine = !site.has("reduce")                               ? How
                          : site.choice("reduce", {"add", "multiply"}) == 0 ? Combine::Sum
                                                                            : Combine::Product;
  return {site.reshape(scatter_along(site, combine, along.base, along.dim, along.index, updates),
                       site.shape(site.self()))};
}

template <Combine How>
Results scatter_slices(Site& site) {
  const Along along(site, false);
  const ValueId index = spread_index(site, along);
  const Shape shape = resized(along.shape, along.dim, site.shape(along.index)[0]);
  ValueId updates = updates_of(site, shape);
  require_shape(site, updates, shape, "source");
  if (site.has("alpha") && site.number("alpha") != 1) {
    const DType dtype = site.dtype(updates);
    updates =
        site.map(dtype == DType::Bool ? Fn::And : Fn::Mul, {updates, site.operand("alpha", dtype)}, dtype);
  }
  const ValueId result = site.has("include_self")
                             ? reduce_into(site, along, index, updates)
                             : scatter_along(site, How, along.base, along.dim, index, updates);
  return {site.reshape(result, site.shape(site.self()))};
}

// The slices are marked first, so that an index that repeats gives "value" no second gradient.
Results index_fill(Site& site) {
  const Along along(site, true);
  const ValueId index = spread_index(site, along),
                marks = site.splat(int64_t{1}, {DType::Bool, site.shape(index)});
  const ValueId unmarked =
      zeros(site, {DType::Bool, resized(site.shape(index), along.dim, along.shape[along.dim])});
  const ValueId marked = scatter_along(site, Combine::Replace, unmarked, along.dim, index, marks);
  const DType dtype = site.dtype(along.base);
  const ValueId value = site.operand("value", dtype);
  require_shape(site, value, {}, "value");
  return {site.reshape(site.map(Fn::Select, {marked, value, along.base}, dtype), site.shape(site.self()))};
}

// The k-th true element of the mask takes the k-th element of the source.
Results masked_scatter(Site& site) {
  const ValueId source = site.tensor("source");
  require_same_dtype(site.type(site.self()), site.type(source));
  const Shape shape = broadcast_shapes(site.shape(site.self()), site.shape(site.tensor("mask")));
  if (site.type(source).elements() == 0) return {site.broadcast(site.self(), shape)};
  const ValueId mask = site.broadcast(site.tensor("mask"), shape);
  const Term seen =
      site.term(site.reshape(site.scan(Combine::Sum, flattened(site, mask), 0, DType::I64), shape));
  const ValueId index = site.check_index(max(seen - 1.0, 0.0).value(), site.type(source).elements(), false);
  return {site.map(Fn::Select, {mask, flat_gather(site, source, index), site.self()}, site.dtype(source))};
}

constexpr OpRow kRows[] = {
    {"gather", "tensor self, int dim, tensor index, *, bool sparse_grad=false", gather},
    {"take_along_dim", "tensor self, tensor indices, int? dim", take_along_dim},
    {"take", "tensor self, tensor index", take},
    {"index_select", "tensor self, int dim, tensor index", index_select},
    {"embedding",
     "tensor weight, tensor indices, int padding_idx=-1, bool scale_grad_by_freq=false, bool sparse=false",
     embedding},
    {"embedding_dense_backward",
     "tensor grad_output, tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq",
     embedding_backward},
    {"scatter.src scatter.reduce", "tensor self, int dim, tensor index, tensor src, *, str? reduce",
     scatter<Combine::Replace>},
    {"scatter.value scatter.value_reduce", "tensor self, int dim, tensor index, number value, *, str? reduce",
     scatter<Combine::Replace>},
    {"scatter_add", "tensor self, int dim, tensor index, tensor src", scatter<Combine::Sum>},
    {"scatter_reduce.two",
     "tensor self, int dim, tensor index, tensor src, str reduce, *, bool include_self=true",
     scatter<Combine::Sum>},
    {"index_add", "tensor self, int dim, tensor index, tensor source, *, number alpha=1",
     scatter_slices<Combine::Sum>},
    {"index_copy", "tensor self, int dim, tensor index, tensor source", scatter_slices<Combine::Replace>},
    {"index_fill.int_Scalar index_fill.int_Tensor", "tensor self, int dim, tensor index, operand value",
     index_fill},
    {"index_reduce",
     "tensor self, int dim, tensor index, tensor source, str reduce, *, bool include_self=true",
     scatter_slices<Combine::Sum>},
    {"masked_scatter", "tensor self, tensor mask, tensor source", masked_scatter},
};

}  // namespace

ValueId gather_along(Builder& builder, ValueId source, int dim, ValueId index) {
  return builder.gather(source, indexed_along(dim, builder.rank(source)), std::span(&index, 1),
                        builder.shape(index));
}

ValueId scatter_along(Builder& builder, Combine combine, ValueId base, int dim, ValueId index,
                      ValueId updates) {
  return scatter_or_select(builder, combine, base, updates, indexed_along(dim, builder.rank(base)),
                           std::span(&index, 1));
}

Family indexing_ops() { return {"Gathers and scatters", kRows}; }

}  // namespace cutline::aten
