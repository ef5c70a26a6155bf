// What every family of ops includes.
#pragma once

#include <algorithm>
#include <limits>

#include "compiler/aten/dims.h"
#include "compiler/aten/promotion.h"
#include "compiler/aten/site.h"

namespace cutline::aten {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// `x` to a constant power, by multiplying or a root where that is cheaper.
Term power(Term x, double exponent);

// log(sigmoid(x)), without overflow.
Term log_sigmoid(Term x);

// max(x) and sum(exp(x - max)), in the form that a later pass merges into one reduction.
struct SoftmaxParts {
  Term max, shifted, exps, total;
};

SoftmaxParts softmax_parts(Term x, const std::vector<int>& dims);

// result[.., i, ..] = source[.., index[.., i, ..], ..], as ATen's gather. The index is already checked.
ValueId gather_along(Builder& builder, ValueId source, int dim, ValueId index);

// ATen's scatter. The index is already checked, and broadcasts to the updates.
ValueId scatter_along(Builder& builder, Combine combine, ValueId base, int dim, ValueId index,
                      ValueId updates);

// The call's "size" and "dtype". What it leaves out comes from "self", if it has one.
TensorType new_tensor_type(const Site& site, DType fallback);

// A UserError unless the argument lies in [0, 1].
double probability_of(const Site& site, std::string_view name);

// An i64 zero, which fails the step with `cause` where `bad` holds. Only what reads it keeps it alive.
enum class CheckedOn : uint8_t { Cpu, Both };
Term refusal(Site& site, Term bad, std::string cause, CheckedOn where = CheckedOn::Both);

// True for NaN too.
Term is_outside(Term x, double low, double high);

// The call's "start", "end" and "step", over `whole` elements.
Range range_of(const Site& site, int64_t whole);

// Where a value lies in the framework's memory, which as_strided and its kin address.
struct Placement {
  // The value that owns the storage, and its dimensions from the slowest to the fastest.
  ValueId owner;
  std::vector<int> order;
  int64_t offset;
  // A detach lies between the owner and the value.
  bool detached;
};

Placement placement_of(const Site& site, ValueId value);

}  // namespace cutline::aten
