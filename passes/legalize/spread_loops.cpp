#include "passes/legalize/spread_loops.h"

#include <algorithm>
#include <array>
#include <bit>

#include "compiler/ir/identity.h"
#include "compiler/ir/rewriter.h"
#include "passes/legalize/sorting.h"

namespace cutline {
namespace {

// The steps of one chain.
constexpr int64_t kRun = 16;

// A step waits for memory, and a few hundred of them outlast the launches that would replace them.
bool is_too_serial(int64_t steps, int64_t chains, const Hardware& hardware) {
  constexpr int64_t kMostSteps = 256, kMostElements = 1 << 19;
  return steps > kRun && chains > 0 && chains < hardware.resident_threads / 4 &&
         (steps > kMostSteps || steps * chains > kMostElements);
}

ValueId combined(Builder& b, Combine combine, ValueId so_far, ValueId next) {
  if (combine == Combine::Replace) return next;
  const bool grows = combine == Combine::Sum || combine == Combine::Max;
  if (b.dtype(next) == DType::Bool) return b.map(grows ? Fn::Or : Fn::And, {so_far, next});
  constexpr Fn kFns[] = {Fn::Add, Fn::Mul, Fn::Min, Fn::Max};
  return b.map(kFns[static_cast<int>(combine)], {so_far, next}, b.dtype(next));
}

// A part of a product may overflow where the whole does not.
DType partial_type(Combine combine, DType dtype) {
  return combine == Combine::Product && is_float(dtype) ? DType::F64 : arithmetic_type(dtype);
}

// Along the middle of three dimensions: each run by itself, and then the runs' totals.
ValueId scanned_in_runs(Builder& b, Combine combine, ValueId value) {
  const auto [dtype, shape] = b.type(value);
  if (shape[1] <= 2 * kRun) return b.scan(combine, value, 1);
  const int64_t runs = ceil_div(shape[1], kRun);
  const auto identities = [&](int64_t length) {
    return b.splat(identity_of(combine, dtype), {dtype, {shape[0], length, shape[2]}});
  };
  if (shape[1] % kRun != 0) value = b.insert(identities(runs * kRun), value, 1, 0);
  const ValueId own = b.scan(combine, b.reshape(value, {shape[0], runs, kRun, shape[2]}), 2);
  const ValueId totals = b.slice(b.slice(own, 2, kRun - 1, 1), 1, 0, runs - 1);
  const ValueId running = scanned_in_runs(b, combine, b.reshape(totals, {shape[0], runs - 1, shape[2]}));
  const ValueId before = b.reshape(b.insert(identities(runs), running, 1, 1), {shape[0], runs, 1, shape[2]});
  const ValueId whole = b.reshape(combined(b, combine, before, own), {shape[0], runs * kRun, shape[2]});
  return b.slice(whole, 1, 0, shape[1]);
}

ValueId spread_scan(Builder& b, const op::Scan& scan, ValueId value, const TensorType& type) {
  const std::span shape(type.shape);
  const Shape folded{element_count(shape.first(scan.dim)), shape[scan.dim],
                     element_count(shape.subspan(scan.dim + 1))};
  value = b.convert(b.convert(value, arithmetic_type(type.dtype)), partial_type(scan.combine, type.dtype));
  const ValueId running = scanned_in_runs(b, scan.combine, b.reshape(value, folded));
  return b.map(Fn::Convert, {b.reshape(running, type.shape)}, type.dtype);
}

// The matrix's rows at a column of places.
ValueId rows_at(Builder& b, ValueId matrix, ValueId places) {
  return b.gather(matrix, {op::kIndexed, 1}, std::array{places}, {b.shape(places)[0], b.shape(matrix)[1]});
}

// Rows in an order that keeps each owner's together: row `sources[i]` of `terms` belongs to `owners[i]`.
struct Segments {
  ValueId terms, sources, owners;
};

// For each of `places`, its owner's rows up to that one, combined.
ValueId segment_totals(Builder& b, Combine combine, const Segments& segments, ValueId places) {
  const int64_t count = b.shape(segments.owners)[0], columns = b.shape(segments.terms)[1];
  const int64_t runs = ceil_div(count, kRun);
  const auto with = [&](Fn fn, ValueId value, int64_t number) {
    return b.map(fn, {value, b.integer(number)});
  };
  const auto previous = [&](ValueId place) { return with(Fn::Max, with(Fn::Sub, place, 1), 0); };

  // The first row of every run, then the second of every run, and so on.
  const ValueId order =
      with(Fn::Min, b.reshape(b.transpose(b.iota({runs, kRun})), {kRun * runs, 1}), count - 1);
  const ValueId owners = rows_at(b, segments.owners, order);
  const ValueId starts = b.map(Fn::Ne, {owners, rows_at(b, segments.owners, previous(order))});
  const ValueId terms = rows_at(b, segments.terms, rows_at(b, segments.sources, order));
  const Shape chains{kRun, runs * columns};
  const ValueId running =
      b.reshape(b.add_one(op::Scan{combine, 0},
                          {b.reshape(terms, chains), b.reshape(b.broadcast(starts, b.shape(terms)), chains)},
                          {partial_type(combine, b.dtype(terms)), chains}),
                b.shape(terms));
  const ValueId run = with(Fn::Shr, places, std::countr_zero<uint64_t>(kRun));
  const ValueId own =
      rows_at(b, running, b.map(Fn::Add, {with(Fn::Mul, with(Fn::And, places, kRun - 1), runs), run}));
  if (runs == 1) return own;

  const ValueId each_run = b.iota({runs - 1, 1});
  const Segments ends{running, with(Fn::Add, each_run, (kRun - 1) * runs),
                      b.slice(segments.owners, 0, kRun - 1, runs - 1, kRun)};
  const ValueId carried = rows_at(b, segment_totals(b, combine, ends, each_run), previous(run));
  const ValueId is_same =
      b.map(Fn::Eq, {rows_at(b, ends.owners, previous(run)), rows_at(b, segments.owners, places)});
  const ValueId goes_on = b.map(Fn::And, {with(Fn::Gt, run, 0), is_same});
  return b.map(Fn::Select, {goes_on, combined(b, combine, carried, own), own});
}

// A scatter as updates [batches, rows, columns] into a base [batches, places, columns].
struct ScatterForm {
  std::vector<int> update_order, base_order;
  int64_t batches = 1, rows = 1, places = 1, columns = 1;
  // How many of the updates' dimensions come before the columns, in that order.
  int indexed_rank = 0;
};

class Spreader {
 public:
  Spreader(const Graph& graph, const Hardware& hardware) : old_(graph), hardware_(hardware) {}

  bool applies_to(const Node& node) const {
    if (const auto* scan = node.as<op::Scan>(); scan && node.operands.size() == 1) {
      const TensorType& type = old_.type(node.result());
      const int64_t steps = type.shape[scan->dim];
      return is_too_serial(steps, type.elements() / std::max<int64_t>(1, steps), hardware_);
    }
    const std::optional<ScatterForm> form = node.as<op::Scatter>() ? form_of(node) : std::nullopt;
    return form && is_too_serial(form->rows, form->batches * form->columns, hardware_) &&
           !changes_input(node);
  }

  Graph run() const {
    Rewriter rewriter(old_);
    for (const Node& node : old_.nodes) {
      if (!applies_to(node)) {
        rewriter.keep(node);
        continue;
      }
      Builder& b = rewriter.at(node);
      const std::vector<ValueId> operands = rewriter.operands_of(node);
      const auto* scan = node.as<op::Scan>();
      rewriter.replace(node.result(), scan ? spread_scan(b, *scan, operands[0], old_.type(node.result()))
                                           : sorted_scatter(b, node, operands));
    }
    return rewriter.finish();
  }

 private:
  // Made in place, it touches only its own rows, and none at a bad index.
  bool changes_input(const Node& node) const {
    ValueId base = node.operands[0];
    for (const Node* maker;
         (maker = old_.producer(base)) && (maker->kind() == OpKind::View || maker->has(ChangesBase));)
      base = maker->operands[0];
    return std::ranges::count(old_.updates, base, &Update::input) > 0;
  }

  // Indices are often expanded to the updates' shape.
  bool varies_along(ValueId index, int dim) const {
    if (old_.type(index).shape[dim] == 1) return false;
    const Node* maker = old_.producer(index);
    if (!maker || !(maker->as<op::Broadcast>() || maker->as<op::CheckIndex>())) {
      const auto input = std::ranges::find(old_.inputs, index, &GraphInput::value);
      return input == old_.inputs.end() || input->strides.empty() || input->strides[dim] != 0;
    }
    dim -= old_.type(index).rank() - old_.type(maker->operands[0]).rank();
    return dim >= 0 && varies_along(maker->operands[0], dim);
  }

  // Nothing unless the updates cover all of each dimension that is not indexed.
  std::optional<ScatterForm> form_of(const Node& node) const {
    const std::vector<int>& from = node.as<op::Scatter>()->from;
    const Shape &base = old_.type(node.result()).shape, &updates = old_.type(node.operands[1]).shape;
    const auto is_batch = [&](int dim) {
      return std::ranges::any_of(std::span(node.operands).subspan(2),
                                 [&](ValueId index) { return varies_along(index, dim); });
    };
    ScatterForm form;
    const auto take_shared = [&](bool batches) {
      for (int dim = 0; dim < std::ssize(base); ++dim) {
        if (from[dim] == op::kIndexed || is_batch(from[dim]) != batches) continue;
        form.base_order.push_back(dim);
        form.update_order.push_back(from[dim]);
        (batches ? form.batches : form.columns) *= base[dim];
      }
    };
    take_shared(true);
    for (int dim = 0; dim < std::ssize(base); ++dim) {
      if (from[dim] == op::kIndexed) {
        form.base_order.push_back(dim);
        form.places *= base[dim];
      } else if (base[dim] != updates[from[dim]] || std::ranges::count(from, from[dim]) > 1) {
        return std::nullopt;
      }
    }
    for (int dim = 0; dim < std::ssize(updates); ++dim) {
      if (std::ranges::count(from, dim) > 0) continue;
      form.update_order.push_back(dim);
      form.rows *= updates[dim];
    }
    form.indexed_rank = static_cast<int>(form.update_order.size());
    take_shared(false);
    const bool keys_fit = form.rows > 0 && form.places < INT64_MAX / 4 / form.rows;
    return keys_fit && node.operands.size() > 2 ? std::optional(form) : std::nullopt;
  }

  // [batches, rows]
  ValueId destinations(Builder& b, const Node& node, const ScatterForm& form,
                       std::span<const ValueId> operands) const {
    const std::vector<int>& from = node.as<op::Scatter>()->from;
    ValueId place = kNone;
    for (size_t dim = 0, next = 2; dim < from.size(); ++dim) {
      if (from[dim] != op::kIndexed) continue;
      ValueId index = b.permute(b.broadcast(operands[next++], b.shape(operands[1])), form.update_order);
      for (int column = form.indexed_rank; column < b.rank(index); ++column)
        index = b.slice(index, column, 0, 1);
      index = b.reshape(index, {form.batches, form.rows});
      const ValueId size = b.integer(b.shape(operands[0])[dim]);
      place = place == kNone ? index : b.map(Fn::Add, {b.map(Fn::Mul, {place, size}), index});
    }
    return place;
  }

  // Sorts the updates by destination. Each element of the result then fetches its own total.
  ValueId sorted_scatter(Builder& b, const Node& node, std::span<const ValueId> operands) const {
    const ScatterForm form = *form_of(node);
    const Combine combine = node.as<op::Scatter>()->combine;
    const auto with = [&](Fn fn, ValueId value, int64_t number) {
      return b.map(fn, {value, b.integer(number)});
    };
    // From a number within each batch to one column of numbers for all of them.
    const auto across_batches = [&](ValueId number, int64_t each) {
      const ValueId sum = b.map(Fn::Add, {number, with(Fn::Mul, b.iota({form.batches, 1}), each)});
      return b.reshape(sum, {b.type(sum).elements(), 1});
    };

    const int64_t length = sortable_length(form.rows), shift = std::countr_zero<uint64_t>(length);
    ValueId keys = destinations(b, node, form, operands);
    if (length > form.rows)
      keys = b.insert(b.splat(form.places, {DType::I64, {form.batches, length}}), keys, 1, 0);
    keys = sorted_rows(b, b.map(Fn::Or, {with(Fn::Shl, keys, shift), b.iota({1, length})}));
    keys = b.slice(keys, 1, 0, form.rows);
    const Segments segments{
        b.reshape(b.permute(operands[1], form.update_order), {form.batches * form.rows, form.columns}),
        across_batches(with(Fn::And, keys, length - 1), form.rows),
        across_batches(with(Fn::Shr, keys, shift), form.places)};

    const ValueId places = b.broadcast(b.iota({1, form.places}), {form.batches, form.places});
    const ValueId ends = search(b, keys, with(Fn::Shl, with(Fn::Add, places, 1), shift));
    const ValueId last = across_batches(with(Fn::Max, with(Fn::Sub, ends, 1), 0), form.rows);
    const ValueId is_reached =
        b.map(Fn::Eq, {rows_at(b, segments.owners, last), b.iota({form.batches * form.places, 1})});
    const ValueId totals = combine == Combine::Replace
                               ? rows_at(b, segments.terms, rows_at(b, segments.sources, last))
                               : segment_totals(b, combine, segments, last);

    // Back in the base's own shape, so that the result is an ordinary pointwise value.
    std::vector<int> back(form.base_order.size());
    Shape permuted;
    for (int dim = 0; dim < std::ssize(back); ++dim) {
      back[form.base_order[dim]] = dim;
      permuted.push_back(b.shape(operands[0])[form.base_order[dim]]);
    }
    const auto in_base = [&](ValueId matrix) {
      return b.permute(b.reshape(b.broadcast(matrix, b.shape(totals)), permuted), back);
    };
    const ValueId changed =
        b.convert(combined(b, combine, operands[0], in_base(totals)), b.dtype(operands[0]));
    return b.map(Fn::Select, {in_base(is_reached), changed, operands[0]});
  }

  const Graph& old_;
  const Hardware& hardware_;
};

}  // namespace

std::optional<Graph> spread_loops(const Graph& graph, const Hardware& hardware) {
  const Spreader spreader(graph, hardware);
  const auto applies = [&](const Node& node) { return spreader.applies_to(node); };
  if (hardware.target == Target::Cpu || std::ranges::none_of(graph.nodes, applies)) return std::nullopt;
  return spreader.run();
}

}  // namespace cutline
