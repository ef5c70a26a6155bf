#include "passes/legalize/sorted_scatter.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/permutation.h"
#include "passes/legalize/segments.h"
#include "passes/legalize/sorting.h"

namespace cutline {
namespace {

std::span<const ValueId> indices_of(const Node& scatter) { return std::span(scatter.operands).subspan(2); }

// Whether it is a check's result, or a view of one.
bool is_checked(const Graph& graph, ValueId index) {
  const Node* maker = graph.producer(index);
  while (maker && maker->kind() == OpKind::View) maker = graph.producer(maker->operands[0]);
  return maker && maker->as<op::CheckIndex>();
}

bool changes_input(const Graph& graph, const Node& scatter) {
  ValueId base = scatter.operands[0];
  for (const Node* maker = graph.producer(base);
       maker && (maker->kind() == OpKind::View || maker->has(ChangesBase) || is_copy(graph, *maker));
       maker = graph.producer(base))
    base = maker->operands[0];
  return std::ranges::count(graph.updates, base, &Update::input) > 0;
}

// Indices are often expanded to the updates' shape.
bool varies_along(const Graph& graph, ValueId index, int dim) {
  while (dim >= 0 && graph.type(index).shape[dim] != 1) {
    const Node* maker = graph.producer(index);
    if (!maker) return std::ranges::find(graph.inputs, index, &GraphInput::value)->strides[dim] != 0;
    if (!maker->as<op::Broadcast>() && !maker->as<op::CheckIndex>()) return true;
    dim -= graph.type(index).rank() - graph.type(maker->operands[0]).rank();
    index = maker->operands[0];
  }
  return false;
}

class ScatterSorter {
 public:
  ScatterSorter(const Graph& old, Rewriter& rewriter, const Node& node, const ScatterForm& form)
      : old_(old),
        rewriter_(rewriter),
        b_(rewriter.at(node)),
        node_(node),
        op_(*node.as<op::Scatter>()),
        form_(form),
        updates_(rewriter[node.operands[1]]) {}

  ValueId run() { return form_.changes_input && form_.places > form_.rows ? in_place() : whole(); }

 private:
  struct Sorted {
    // As [batches, rows], in the updates' order.
    ValueId destinations;
    // A key is a destination, and in its `shift` lowest bits the update's row.
    ValueId keys;
    int64_t shift;
    Segments segments;
  };

  // The last update to each place brings the total of all, so the rest of the base is not touched.
  ValueId in_place() {
    const Sorted sorted = sorted_updates();
    // A dropped update would find the keys' padding.
    const ValueId last = last_reaching(sorted, with(Fn::Min, sorted.destinations, form_.places - 1));
    const ValueId is_last =
        b_.map(Fn::Eq, {rows_at(b_, sorted.segments.sources, last), b_.iota(b_.shape(last))});
    const ValueId is_kept = b_.reshape(with(Fn::Lt, sorted.destinations, form_.places), b_.shape(last));
    std::vector<ValueId> operands = rewriter_.operands_of(node_);
    if (op_.combine != Combine::Replace) {
      const ValueId totals = segment_totals(b_, op_.combine, sorted.segments, last);
      operands[1] = shaped_as(updates_, form_.update_order, b_.convert(totals, b_.dtype(updates_)));
    }
    operands.push_back(shaped_as(updates_, form_.update_order, b_.map(Fn::And, {is_last, is_kept})));
    return b_.add_one(op_, std::move(operands), old_.type(node_.result()));
  }

  // The updates may cover only the start of a dimension that is not indexed.
  ValueId whole() {
    std::vector<std::pair<ValueId, int>> wholes;
    ValueId part = rewriter_[node_.operands[0]];
    for (int dim = 0; dim < b_.rank(part); ++dim) {
      if (op_.from[dim] == op::kIndexed || b_.shape(part)[dim] == b_.shape(updates_)[op_.from[dim]]) continue;
      wholes.emplace_back(part, dim);
      part = b_.slice(part, dim, 0, b_.shape(updates_)[op_.from[dim]]);
    }
    part = updated(part);
    for (; !wholes.empty(); wholes.pop_back())
      part = b_.insert(wholes.back().first, part, wholes.back().second, 0);
    return part;
  }

  ValueId with(Fn fn, ValueId value, int64_t number) { return b_.map(fn, {value, b_.integer(number)}); }

  // As [batches, rows].
  ValueId for_each_row(ValueId index) {
    index = b_.permute(b_.broadcast(index, b_.shape(updates_)), form_.update_order);
    for (int column = form_.indexed_rank; column < b_.rank(index); ++column)
      index = b_.slice(index, column, 0, 1);
    return b_.reshape(index, {form_.batches, form_.rows});
  }

  // Whether each element of an old index, a view of a check's result, has passed that check.
  ValueId has_passed(ValueId index) {
    std::vector<const Node*> views;
    for (; old_.producer(index)->kind() == OpKind::View; index = views.back()->operands[0])
      views.push_back(old_.producer(index));
    const Node& node = *old_.producer(index);
    const op::CheckIndex& check = *node.as<op::CheckIndex>();
    const ValueId given = b_.convert(rewriter_[node.operands[0]], DType::I64);
    ValueId passed = b_.map(
        Fn::And, {with(Fn::Ge, given, check.wraps ? -check.size : 0), with(Fn::Lt, given, check.size)});
    for (; !views.empty(); views.pop_back())
      passed = b_.add_one(views.back()->op, {passed}, {DType::Bool, old_.type(views.back()->result()).shape});
    return passed;
  }

  // An update that is to be dropped goes to one place past the last.
  ValueId destinations() {
    ValueId place = kNone;
    for (size_t dim = 0, next = 0; dim < op_.from.size(); ++dim) {
      if (op_.from[dim] != op::kIndexed) continue;
      const ValueId index = for_each_row(rewriter_[indices_of(node_)[next++]]);
      const int64_t size = old_.type(node_.result()).shape[dim];
      place = place == kNone ? index : b_.map(Fn::Add, {with(Fn::Mul, place, size), index});
    }
    // An input that the step updates outlives a bad index.
    for (const ValueId index : indices_of(node_)) {
      if (!old_.updates.empty() && is_checked(old_, index))
        place = b_.map(Fn::Select, {for_each_row(has_passed(index)), place, b_.integer(form_.places)});
    }
    return place;
  }

  // From a number within each batch to one column of numbers for all of them.
  ValueId across_batches(ValueId number, int64_t each) {
    const ValueId sum = b_.map(Fn::Add, {number, with(Fn::Mul, b_.iota({form_.batches, 1}), each)});
    return b_.reshape(sum, {b_.type(sum).elements(), 1});
  }

  Sorted sorted_updates() {
    const int64_t length = sortable_length(form_.rows), shift = std::countr_zero<uint64_t>(length);
    const ValueId destined = b_.varying_along(1, destinations());
    ValueId keys = destined;
    // Where sizes vary, a length that needs no padding shares the kernels of those that do.
    const bool is_padded = length > form_.rows || b_.varies();
    if (is_padded) {
      const TensorType padded{DType::I64, {form_.batches, length}};
      keys =
          b_.fixed_along(1, b_.add_one(op::Insert{1, 0, 1}, {b_.splat(form_.places, padded), keys}, padded));
    }
    const ValueId sorted = b_.fixed_along(
        1, sorted_rows(b_, b_.map(Fn::Or, {with(Fn::Shl, keys, shift), b_.iota({1, length})})));
    keys = is_padded ? b_.varying_along(1, b_.add_one(op::Slice{1, 0, 1}, {sorted},
                                                      {DType::I64, {form_.batches, form_.rows}}))
                     : sorted;
    const Segments segments{
        b_.reshape(b_.permute(updates_, form_.update_order), {form_.batches * form_.rows, form_.columns}),
        across_batches(with(Fn::And, keys, length - 1), form_.rows),
        across_batches(with(Fn::Shr, keys, shift), form_.places + 1)};
    return {destined, sorted, shift, segments};
  }

  // For each of [batches, any] places, the last of the sorted updates that goes no further, in one column.
  ValueId last_reaching(const Sorted& sorted, ValueId places) {
    const ValueId ends = search(b_, sorted.keys, with(Fn::Shl, with(Fn::Add, places, 1), sorted.shift));
    return across_batches(with(Fn::Max, with(Fn::Sub, ends, 1), 0), form_.rows);
  }

  ValueId updated(ValueId base) {
    const Sorted sorted = sorted_updates();
    const Segments& segments = sorted.segments;
    const ValueId places = b_.broadcast(b_.iota({1, form_.places}), {form_.batches, form_.places});
    const ValueId last = last_reaching(sorted, places);
    const ValueId owners = rows_at(b_, segments.owners, last);
    const ValueId is_reached = b_.map(Fn::Eq, {owners, across_batches(places, form_.places + 1)});
    const ValueId totals = op_.combine == Combine::Replace
                               ? rows_at(b_, segments.terms, rows_at(b_, segments.sources, last))
                               : segment_totals(b_, op_.combine, segments, last);
    const ValueId changed = b_.convert(
        combined(b_, op_.combine, base, shaped_as(base, form_.base_order, totals)), b_.dtype(base));
    return b_.map(Fn::Select, {shaped_as(base, form_.base_order, is_reached), changed, base});
  }

  // From a row for each batch and each place or update, whose dimensions are those of `like` in that order.
  ValueId shaped_as(ValueId like, const std::vector<int>& order, ValueId matrix) {
    Shape permuted;
    for (const int dim : order) permuted.push_back(b_.shape(like)[dim]);
    return b_.permute(b_.reshape(b_.broadcast(matrix, {b_.shape(matrix)[0], form_.columns}), permuted),
                      inverse_of(order));
  }

  const Graph& old_;
  Rewriter& rewriter_;
  Builder& b_;
  const Node& node_;
  const op::Scatter& op_;
  const ScatterForm& form_;
  ValueId updates_;
};

}  // namespace

std::optional<ScatterForm> form_of_scatter(const Graph& graph, const Node& scatter) {
  const std::vector<int>& from = scatter.as<op::Scatter>()->from;
  const Shape &base = graph.type(scatter.result()).shape, &updates = graph.type(scatter.operands[1]).shape;
  ScatterForm form{.changes_input = changes_input(graph, scatter)};
  const auto take_shared = [&](bool batches) {
    for (int dim = 0; dim < std::ssize(base); ++dim) {
      const auto varies = [&](ValueId index) { return varies_along(graph, index, from[dim]); };
      if (from[dim] == op::kIndexed || std::ranges::any_of(indices_of(scatter), varies) != batches) continue;
      form.base_order.push_back(dim);
      form.update_order.push_back(from[dim]);
      (batches ? form.batches : form.columns) *= updates[from[dim]];
    }
  };
  take_shared(true);
  for (int dim = 0; dim < std::ssize(base); ++dim) {
    if (from[dim] != op::kIndexed) continue;
    form.base_order.push_back(dim);
    form.places *= base[dim];
  }
  for (int dim = 0; dim < std::ssize(updates); ++dim) {
    if (std::ranges::count(from, dim) > 0) continue;
    form.update_order.push_back(dim);
    form.rows *= updates[dim];
  }
  form.indexed_rank = static_cast<int>(form.update_order.size());
  take_shared(false);

  const bool is_diagonal = form.update_order.size() > updates.size();
  const bool keys_fit = form.rows > 0 && form.places < INT64_MAX / 4 / form.rows;
  const bool is_masked = scatter.as<op::Scatter>()->is_masked(scatter.operands.size());
  if (is_diagonal || !keys_fit || is_masked || indices_of(scatter).empty()) return std::nullopt;
  return form;
}

ValueId sorted_scatter(const Graph& old, Rewriter& rewriter, const Node& scatter, const ScatterForm& form) {
  return ScatterSorter(old, rewriter, scatter, form).run();
}

}  // namespace cutline
