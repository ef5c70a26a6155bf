#include "compiler/codegen/row_reductions.h"

#include <limits>

#include "compiler/ir/identity.h"

namespace cutline::codegen {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

DType RowReductions::partial_type(InstrId id) const {
  const bool widened =
      type_of(id) == DType::F32 && combine_of(id) == Combine::Sum && machine_.widens_row_sums();
  return widened ? DType::F64 : type_of(id);
}

Vals RowReductions::start() const {
  Vals partials;
  const int lanes = machine_.has_serial_lanes() ? 1 : body_.geometry().lanes;
  const auto add = [&](const Scalar& value, DType type) {
    partials.push_back(body_.code().spread(body_.scalars().constant(value, type), lanes));
  };
  for (const InstrId id : reductions_) {
    const DType type = partial_type(id);
    if (combine_of(id) == Combine::MaxSumExp) {
      // A finite start, so that an element of -inf adds 0 and not NaN.
      add(type == DType::F64 ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest(),
          type);
      add(0.0, type);
    } else {
      add(identity_of(combine_of(id), type), type);
    }
  }
  return partials;
}

Vals RowReductions::update(const Scope& scope, Vals partials) const {
  const ScalarCode& scalars = body_.scalars();
  const Val mask = both(scope.active, scope.lanes);
  auto partial = partials.begin();
  for (const InstrId id : reductions_) {
    const DType type = partial_type(id);
    Val element = scalars.convert(scope.values[body_.kernel().instrs[id].operands[0]], type_of(id), type);
    if (machine_.has_serial_lanes()) {
      update_thread(combine_of(id), type, body_.code().spread(element, body_.geometry().lanes), scope,
                    partial);
      continue;
    }
    if (combine_of(id) != Combine::MaxSumExp) {
      const Val next = scalars.combine(combine_of(id), type, *partial, element);
      *partial = mask ? select(mask, next, *partial) : next;
      ++partial;
      continue;
    }
    // The sum is kept relative to the running maximum. One exponential either rescales it or adds to it.
    if (mask) element = select(mask, element, element.like(-kInfinity));
    Val &max = *partial++, &sum = *partial++;
    const Val ratio = exp(-abs(element - max));
    sum = select(element > max, fma(sum, ratio, sum.like(1)), sum + ratio);
    max = scalars.combine(Combine::Max, type, max, element);
  }
  return partials;
}

// The lanes are joined first, so that a thread has one partial result, and rescales its sum once for them
// all.
void RowReductions::update_thread(Combine combine, DType type, Val elements, const Scope& scope,
                                  Vals::iterator& partial) const {
  const ScalarCode& scalars = body_.scalars();
  const Combine first = combine == Combine::MaxSumExp ? Combine::Max : combine;
  const auto advance = [&](Val& held, Val next) {
    held = scope.active ? select(scope.active, next, held) : next;
  };
  if (scope.edge)
    elements = machine_.within(scope.edge, elements, scalars.constant(identity_of(first, type), type));
  const Val before = *partial,
            after = scalars.combine(first, type, before, joined_lanes(first, type, elements).value);
  advance(*partial++, after);
  if (combine != Combine::MaxSumExp) return;
  const Val terms = joined_lanes(Combine::Sum, type, exp(elements - after)).value;
  advance(*partial, fma(*partial, exp(before - after), terms));
  ++partial;
}

RowReductions::Part RowReductions::joined_lanes(Combine combine, DType type, Val partial) const {
  return {combine, type, body_.code().fold_lanes(partial, [&](Val a, Val b) {
            return body_.scalars().combine(combine, type, a, b);
          })};
}

void RowReductions::finish(const Vals& partials, const JoinThreads& join_threads, Scope& row) const {
  std::vector<Part> parts;
  std::vector<size_t> first_partials;
  size_t next = 0;
  for (const InstrId id : reductions_) {
    const bool pair = combine_of(id) == Combine::MaxSumExp;
    parts.push_back(joined_lanes(pair ? Combine::Max : combine_of(id), partial_type(id), partials[next]));
    first_partials.push_back(next);
    next += pair ? 2 : 1;
  }
  if (join_threads) join_threads(parts);

  for (size_t i = 0; i < reductions_.size(); ++i) {
    const InstrId id = reductions_[i];
    row.values[id] = body_.scalars().convert(parts[i].value, parts[i].type, type_of(id));
    if (combine_of(id) != Combine::MaxSumExp) continue;
    const Val lane_max = partials[first_partials[i]], lane_sum = partials[first_partials[i] + 1];
    std::vector<Part> sum{joined_lanes(Combine::Sum, type_of(id), lane_sum * exp(lane_max - row.values[id]))};
    if (join_threads) join_threads(sum);
    finish_max_sum_exp(id, row.values[id], sum[0].value, row);
  }
}

// Only a row of nothing but -inf sums to 0. As in two passes, its maximum is -inf, and its sum NaN.
void RowReductions::finish_max_sum_exp(InstrId id, Val max, Val sum, Scope& row) const {
  const Val empty = sum == 0;
  row.values[id] = select(empty, max.like(-kInfinity), max);
  const std::vector<kernel::Instr>& instrs = body_.kernel().instrs;
  for (InstrId other = id; other < std::ssize(instrs); ++other) {
    if (!instrs[other].as<kernel::SumOfExps>() || instrs[other].operands[0] != id) continue;
    row.values[other] = select(empty, sum.like(std::numeric_limits<double>::quiet_NaN()), sum);
  }
}

}  // namespace cutline::codegen
