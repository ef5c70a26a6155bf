// The vector attention kernels against a plain loop in double.
#include <cmath>
#include <random>

#include "runtime/cpu/vector_attention.h"
#include "tests/support/catch.h"

namespace cutline::tiles {
namespace {

// With gaps between its rows, which hold NaN.
struct Operand {
  Operand(int64_t batch, int64_t heads, int64_t rows, int64_t columns)
      : floats(batch * heads * rows * (columns + 3), NAN),
        heads{floats.data(), {rows * heads * (columns + 3), columns + 3, heads * (columns + 3)}} {
    for (size_t i = 0; i < floats.size(); ++i) is_element.push_back(i % (columns + 3) < columns);
  }

  Heads filled(std::mt19937& bits) {
    std::normal_distribution<float> normal;
    for (size_t i = 0; i < floats.size(); ++i) floats[i] = is_element[i] ? normal(bits) : NAN;
    return heads;
  }

  double& wanted(int64_t batch, int64_t head, int64_t row, int64_t column) {
    exact.resize(floats.size());
    return exact[heads.row(batch, head, row) + column - floats.data()];
  }

  // Infinite if a gap was written, or an element was not.
  double worst_error() {
    exact.resize(floats.size());
    double worst = 0;
    for (size_t i = 0; i < floats.size(); ++i) {
      if (std::isnan(floats[i]) == is_element[i]) return INFINITY;
      if (is_element[i]) worst = std::max(worst, std::abs(floats[i] - exact[i]) / (1 + std::abs(exact[i])));
    }
    return worst;
  }

  std::vector<float> floats;
  Heads heads;
  std::vector<bool> is_element;
  std::vector<double> exact;
};

struct Results {
  explicit Results(const AttentionCall& it)
      : output(it.batch, it.heads, it.queries, it.width),
        log_sum_exp(it.batch, it.heads, it.queries, 1),
        query(it.batch, it.heads, it.queries, it.width),
        key(it.batch, it.key_heads, it.keys, it.width),
        value(it.batch, it.key_heads, it.keys, it.width) {}

  Operand output, log_sum_exp, query, key, value;
};

void work_out_row(const AttentionCall& it, int64_t batch, int64_t head, int64_t row, Results& results) {
  const int64_t group = head / (it.heads / it.key_heads),
                seen = it.is_causal ? std::min(row + 1, it.keys) : it.keys;
  const auto dot = [&](const float* a, const float* b) {
    double total = 0;
    for (int64_t i = 0; i < it.width; ++i) total += double{a[i]} * b[i];
    return total;
  };
  const float *query = it.query.row(batch, head, row), *gradient = it.output_gradient.row(batch, head, row);
  std::vector<double> weights(seen), slopes(seen);
  double sum = 0, mean = 0;
  for (int64_t key = 0; key < seen; ++key) {
    const double bias = it.mask.data ? it.mask.row(batch, head, row)[key] : 0;
    sum += weights[key] = std::exp(it.scale * dot(query, it.key.row(batch, group, key)) + bias);
    slopes[key] = dot(gradient, it.value.row(batch, group, key));
    mean += weights[key] * slopes[key];
  }
  if (sum == 0) return;
  results.log_sum_exp.wanted(batch, head, row, 0) = std::log(sum);
  for (int64_t key = 0; key < seen; ++key) {
    const double weight = weights[key] / sum, slope = weight * (slopes[key] - mean / sum) * it.scale;
    for (int64_t i = 0; i < it.width; ++i) {
      results.output.wanted(batch, head, row, i) += weight * it.value.row(batch, group, key)[i];
      results.query.wanted(batch, head, row, i) += slope * it.key.row(batch, group, key)[i];
      results.key.wanted(batch, group, key, i) += slope * query[i];
      results.value.wanted(batch, group, key, i) += weight * gradient[i];
    }
  }
}

enum class Mask : uint8_t { None, Keys, Band };

void check_kernel(VectorAttention kernel, AttentionCall it, Mask kind) {
  std::mt19937 bits(it.queries);
  Results given(it), results(it);
  Operand mask(it.batch, 1, 1, it.keys), line(1, 1, 1, it.queries + it.keys);
  it.query = given.query.filled(bits);
  it.key = given.key.filled(bits);
  it.value = given.value.filled(bits);
  it.output = results.output.heads;
  it.log_sum_exp = results.log_sum_exp.heads;
  if (kind == Mask::Band) {
    // Each row is the last one shifted, so whole blocks are hidden before and after those that it sees.
    it.mask = {line.filled(bits).data, {0, 0, 1}};
    for (int64_t i = 0; i < it.queries + it.keys; ++i) {
      if (i < it.keys - 1 || i > it.keys + 20) it.mask.data[i] = -INFINITY;
    }
  } else if (kind == Mask::Keys) {
    it.mask = {mask.filled(bits).data, {mask.heads.strides[0], 0, 0}};
    // As left padding does, this leaves a causal call's first rows nothing to see.
    std::fill_n(it.mask.data, it.keys * 3 / 4, -INFINITY);
  }
  for (int64_t task = 0; task < it.tasks(); ++task) kernel(it, task);
  it.output_gradient = given.output.filled(bits);
  it.query_gradient = results.query.heads;
  it.key_gradient = results.key.heads;
  it.value_gradient = results.value.heads;
  for (int64_t task = 0; task < it.tasks(); ++task) kernel(it, task);

  for (int64_t i = 0; i < it.batch * it.heads * it.queries; ++i)
    work_out_row(it, i / it.queries / it.heads, i / it.queries % it.heads, i % it.queries, results);
  for (Operand* result :
       {&results.output, &results.log_sum_exp, &results.query, &results.key, &results.value})
    CHECK(result->worst_error() < 1e-5);
}

TEST_CASE("vector attention at the edges of its blocks") {
  const auto [queries, keys, width] = GENERATE(table<int, int, int>(
      {{1, 1, 1}, {13, 7, 5}, {49, 129, 16}, {130, 47, 72}, {200, 200, 33}, {530, 270, 3}, {530, 400, 3}}));
  for (const VectorAttention kernel : {avx2_attention(), avx512_attention(), wide_avx512_attention()}) {
    for (int kind = 0; kernel && kind < 6; ++kind) {
      INFO(queries << " by " << keys << " by " << width << ", kind " << kind);
      check_kernel(kernel,
                   {.batch = queries < 100 ? 2 : 1,
                    .heads = queries < 100 ? 4 : 2,
                    .key_heads = queries < 100 ? 2 : 1,
                    .queries = queries,
                    .keys = keys,
                    .width = width,
                    .scale = 0.2F,
                    .is_causal = kind % 2 == 1},
                   static_cast<Mask>(kind / 2));
    }
  }
}

}  // namespace
}  // namespace cutline::tiles
