#include "passes/legalize/sorting.h"

#include <algorithm>
#include <array>
#include <bit>

namespace cutline {
namespace {

// Each key counts the smaller ones, and each place then finds the key with its count.
ValueId sorted_short_rows(Builder& b, ValueId keys) {
  const int64_t rows = b.shape(keys)[0], length = b.shape(keys)[1];
  const ValueId across = b.reshape(keys, {rows, 1, length}), down = b.reshape(keys, {rows, length, 1});
  const ValueId ranks = b.reduce(Combine::Sum, b.map(Fn::Lt, {across, down}), {2}, DType::I32);
  const ValueId belongs = b.map(Fn::Eq, {b.reshape(ranks, {rows, 1, length}), b.iota_along(1, length, 3)});
  return b.reshape(b.reduce(Combine::Sum, b.map(Fn::Select, {belongs, across, b.integer(0)}), {2}),
                   {rows, length});
}

// The key at each place of its row, or the largest i64 beyond the row's end.
ValueId next_key(Builder& b, ValueId keys, ValueId places) {
  const ValueId last = b.integer(b.shape(keys)[1] - 1);
  const ValueId key =
      b.gather(keys, {0, op::kIndexed}, std::array{b.map(Fn::Min, {places, last})}, b.shape(places));
  return b.map(Fn::Select, {b.map(Fn::Le, {places, last}), key, b.integer(INT64_MAX)});
}

// Joins neighbouring rows. Each place finds how many keys of the first row come before it.
ValueId merged_pairs(Builder& b, ValueId keys) {
  const int64_t pairs = b.shape(keys)[0] / 2, length = b.shape(keys)[1];
  const ValueId first = b.slice(keys, 0, 0, pairs, 2), second = b.slice(keys, 0, 1, pairs, 2);
  const ValueId homes = b.map(Fn::Add, {search(b, second, first), b.iota_along(1, length, 2)});
  const ValueId places = b.broadcast(b.iota_along(1, 2 * length, 2), {pairs, 2 * length});
  const ValueId taken = search(b, homes, places);
  return b.map(Fn::Min, {next_key(b, first, taken), next_key(b, second, b.map(Fn::Sub, {places, taken}))});
}

}  // namespace

int64_t sortable_length(int64_t length) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(length)); }

ValueId sorted_rows(Builder& b, ValueId keys) {
  // About as long as a merge's two launches take.
  constexpr int64_t kMostComparisons = 1 << 22;
  const int64_t count = b.type(keys).elements(), length = b.shape(keys)[1];
  const auto affordable = static_cast<int64_t>(std::bit_floor<uint64_t>(kMostComparisons / count));
  const int64_t run = std::min(length, std::clamp<int64_t>(affordable, 32, 256));
  keys = sorted_short_rows(b, b.reshape(keys, {count / run, run}));
  while (b.shape(keys)[1] < length) keys = merged_pairs(b, keys);
  return keys;
}

ValueId search(Builder& b, ValueId sorted, ValueId queries) {
  return b.add_one(op::Search{}, {sorted, queries}, b.type(queries));
}

}  // namespace cutline
