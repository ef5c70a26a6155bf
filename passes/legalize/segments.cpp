#include "passes/legalize/segments.h"

#include <array>
#include <bit>

#include "compiler/ir/identity.h"

namespace cutline {
namespace {

// A part of a product may overflow where the whole does not.
DType partial_type(Combine combine, DType dtype) {
  return combine == Combine::Product && is_float(dtype) ? DType::F64 : arithmetic_type(dtype);
}

// Along the middle of three dimensions: each run by itself, and then the runs' totals.
ValueId scanned_in_runs(Builder& b, Combine combine, ValueId value) {
  const auto [dtype, shape] = b.type(value);
  if (shape[1] <= 2 * kChainSteps) return b.scan(combine, value, 1);
  const int64_t runs = ceil_div(shape[1], kChainSteps);
  const auto identities = [&](int64_t length) {
    return b.splat(identity_of(combine, dtype), {dtype, {shape[0], length, shape[2]}});
  };
  if (shape[1] % kChainSteps != 0) value = b.insert(identities(runs * kChainSteps), value, 1, 0);
  const ValueId own =
      b.scan(combine, b.fixed_along(2, b.reshape(value, {shape[0], runs, kChainSteps, shape[2]})), 2);
  const ValueId totals = b.slice(b.slice(own, 2, kChainSteps - 1, 1), 1, 0, runs - 1);
  const ValueId running = scanned_in_runs(b, combine, b.reshape(totals, {shape[0], runs - 1, shape[2]}));
  const ValueId before = b.reshape(b.insert(identities(runs), running, 1, 1), {shape[0], runs, 1, shape[2]});
  const ValueId whole =
      b.reshape(combined(b, combine, before, own), {shape[0], runs * kChainSteps, shape[2]});
  return b.slice(whole, 1, 0, shape[1]);
}

}  // namespace

ValueId combined(Builder& b, Combine combine, ValueId so_far, ValueId next) {
  if (combine == Combine::Replace) return next;
  const bool grows = combine == Combine::Sum || combine == Combine::Max;
  if (b.dtype(next) == DType::Bool) return b.map(grows ? Fn::Or : Fn::And, {so_far, next});
  constexpr Fn kFns[] = {Fn::Add, Fn::Mul, Fn::Min, Fn::Max};
  return b.map(kFns[static_cast<int>(combine)], {so_far, next}, b.dtype(next));
}

ValueId scanned_in_chains(Builder& b, const op::Scan& scan, ValueId value, DType dtype) {
  const Shape whole = b.shape(value);
  const std::span shape(whole);
  const Shape folded{element_count(shape.first(scan.dim)), shape[scan.dim],
                     element_count(shape.subspan(scan.dim + 1))};
  value = b.convert(b.convert(value, arithmetic_type(dtype)), partial_type(scan.combine, dtype));
  const ValueId running = scanned_in_runs(b, scan.combine, b.reshape(value, folded));
  return b.map(Fn::Convert, {b.reshape(running, whole)}, dtype);
}

ValueId rows_at(Builder& b, ValueId matrix, ValueId places) {
  return b.gather(matrix, {op::kIndexed, 1}, std::array{places}, {b.shape(places)[0], b.shape(matrix)[1]});
}

ValueId segment_totals(Builder& b, Combine combine, const Segments& segments, ValueId places) {
  const int64_t count = b.shape(segments.owners)[0], columns = b.shape(segments.terms)[1];
  const int64_t runs = ceil_div(count, kChainSteps);
  const auto with = [&](Fn fn, ValueId value, int64_t number) {
    return b.map(fn, {value, b.integer(number)});
  };
  const auto previous = [&](ValueId place) { return with(Fn::Max, with(Fn::Sub, place, 1), 0); };

  // The first row of every run, then the second of every run, and so on.
  const ValueId order =
      with(Fn::Min,
           b.reshape(b.transpose(b.fixed_along(1, b.varying_along(0, b.iota({runs, kChainSteps})))),
                     {kChainSteps * runs, 1}),
           count - 1);
  const ValueId owners = rows_at(b, segments.owners, order);
  const ValueId starts = b.map(Fn::Ne, {owners, rows_at(b, segments.owners, previous(order))});
  const ValueId terms = rows_at(b, segments.terms, rows_at(b, segments.sources, order));
  const Shape chains{kChainSteps, runs * columns};
  const auto as_chains = [&](ValueId value) { return b.fixed_along(0, b.reshape(value, chains)); };
  const ValueId running = b.reshape(
      b.add_one(op::Scan{combine, 0}, {as_chains(terms), as_chains(b.broadcast(starts, b.shape(terms)))},
                {partial_type(combine, b.dtype(terms)), chains}),
      b.shape(terms));
  const ValueId run = with(Fn::Shr, places, std::countr_zero<uint64_t>(kChainSteps));
  const ValueId own =
      rows_at(b, running, b.map(Fn::Add, {with(Fn::Mul, with(Fn::And, places, kChainSteps - 1), runs), run}));
  if (runs == 1) return own;

  const ValueId each_run = b.varying_along(0, b.iota({runs - 1, 1}));
  const Segments ends{running, with(Fn::Add, each_run, (kChainSteps - 1) * runs),
                      b.slice(segments.owners, 0, kChainSteps - 1, runs - 1, kChainSteps)};
  const ValueId carried = rows_at(b, segment_totals(b, combine, ends, each_run), previous(run));
  const ValueId is_same =
      b.map(Fn::Eq, {rows_at(b, ends.owners, previous(run)), rows_at(b, segments.owners, places)});
  const ValueId goes_on = b.map(Fn::And, {with(Fn::Gt, run, 0), is_same});
  return b.map(Fn::Select, {goes_on, combined(b, combine, carried, own), own});
}

}  // namespace cutline
