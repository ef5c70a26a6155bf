#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "compiler/ir/reference/ops.h"

namespace cutline::reference {
namespace {

// A tensor as rows of its last dimension, in f64 (T is double) or i64 (T is uint64_t, which wraps).
template <typename T = double>
class Unpacked {
 public:
  static constexpr DType kType = std::is_same_v<T, double> ? DType::F64 : DType::I64;

  explicit Unpacked(const Tensor& tensor) : tensor_(converted(tensor, kType)) {}
  // Zeros.
  explicit Unpacked(const TensorType& type) : tensor_({kType, type.shape}) {}

  std::span<T> operator[](int64_t row) const {
    const size_t width = tensor_.type().shape.back();
    return {reinterpret_cast<T*>(tensor_.data()) + row * width, width};
  }
  Tensor packed(const TensorType& type) const { return converted(tensor_, type.dtype); }

 private:
  Tensor tensor_;
};

template <typename T>
void add_scaled(std::span<T> total, T factor, std::span<T> row) {
  for (size_t i = 0; i < total.size(); ++i) total[i] += factor * row[i];
}

double dot(std::span<double> a, std::span<double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

template <typename T>
Tensor multiply(const Tensors& operands, const TensorType& type) {
  if (type.elements() == 0) return Tensor(type);
  const Unpacked<T> lhs(operands[0]), rhs(operands[1]), product(type);
  const int64_t height = type.shape[type.rank() - 2], depth = operands[0].type().shape.back();
  const int64_t rows = type.elements() / type.shape.back();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) add_scaled(product[row], lhs[row][k], rhs[row / height * depth + k]);
  }
  if (operands.size() == 3) {
    const Unpacked<T> bias(operands[2]);
    for (int64_t row = 0; row < rows; ++row) add_scaled(product[row], T{1}, bias[0]);
  }
  return product.packed(type);
}

// What both directions of attention share. A query is a row of q, counted through all batches and heads.
struct Scores {
  // `inputs` begin with q, k and v.
  Scores(const op::AttentionOptions& options, uint64_t seed, std::span<const Tensor> inputs,
         const Tensor* mask)
      : options(options), seed(seed), q(inputs[0]), k(inputs[1]), v(inputs[2]) {
    const Shape &q_shape = inputs[0].type().shape, &k_shape = inputs[1].type().shape;
    length = q_shape[2];
    queries = q_shape[0] * q_shape[1] * length;
    keys = k_shape[2];
    queries_per_group = queries == 0 ? 1 : q_shape[1] / k_shape[1] * length;
    if (mask) this->mask.emplace(*mask);
  }

  // The row of k and v.
  int64_t row_of(int64_t query, int64_t key) const { return query / queries_per_group * keys + key; }

  double score(int64_t query, int64_t key) const {
    if (options.causal && key > query % length) return -INFINITY;
    return options.scale * dot(q[query], k[row_of(query, key)]) + (mask ? (*mask)[query][key] : 0);
  }

  double after_dropout(double weight, int64_t query, int64_t key) const {
    if (options.dropout == 0) return weight;
    const bool kept =
        uniform(seed, options.stream, query * keys + key) >= static_cast<float>(options.dropout);
    return kept ? weight / (1 - options.dropout) : 0;
  }

  op::AttentionOptions options;
  uint64_t seed;
  Unpacked<> q, k, v;
  std::optional<Unpacked<>> mask;
  int64_t length, queries, keys, queries_per_group;
};

}  // namespace

Tensor matmul(const Tensors& operands, const TensorType& type) {
  return is_float(type.dtype) ? multiply<double>(operands, type) : multiply<uint64_t>(operands, type);
}

Tensors attention(const op::AttentionOptions& options, uint64_t seed, const Tensors& operands,
                  const std::vector<TensorType>& types) {
  const Scores in(options, seed, operands, operands.size() == 4 ? &operands[3] : nullptr);
  const Unpacked<> output(types[0]);
  Tensor log_sum_exp(types[1]);
  std::vector<double> scores(in.keys);
  for (int64_t query = 0; query < in.queries; ++query) {
    double most = -INFINITY, total = 0;
    for (int64_t key = 0; key < in.keys; ++key) {
      scores[key] = in.score(query, key);
      most = combined(Combine::Max, most, scores[key]);
    }
    for (const double score : scores) total += std::exp(score - most);
    if (most == -INFINITY) {
      most = 0;
      total = 1;
    }
    log_sum_exp.set_real(query, most + std::log(total));
    for (int64_t key = 0; key < in.keys; ++key) {
      const double weight = in.after_dropout(std::exp(scores[key] - most) / total, query, key);
      add_scaled(output[query], weight, in.v[in.row_of(query, key)]);
    }
  }
  return {output.packed(types[0]), log_sum_exp};
}

Tensors attention_backward(const op::AttentionOptions& options, uint64_t seed, const Tensors& operands,
                           const std::vector<TensorType>& types) {
  const Scores in(options, seed, std::span(operands).subspan(1),
                  operands.size() == 7 ? &operands[6] : nullptr);
  const Unpacked<> d_output(operands[0]), output(operands[4]);
  const std::vector<Unpacked<>> gradients(types.begin(), types.end());
  const Unpacked<>&dq = gradients[0], &dk = gradients[1], &dv = gradients[2];
  for (int64_t query = 0; query < in.queries; ++query) {
    const double mean_d_weight = dot(d_output[query], output[query]);
    for (int64_t key = 0; key < in.keys; ++key) {
      const int64_t row = in.row_of(query, key);
      const double weight = std::exp(in.score(query, key) - operands[5].real(query));
      const double d_weight = in.after_dropout(dot(d_output[query], in.v[row]), query, key);
      const double d_score = weight * (d_weight - mean_d_weight);
      add_scaled(dq[query], options.scale * d_score, in.k[row]);
      add_scaled(dk[row], options.scale * d_score, in.q[query]);
      add_scaled(dv[row], in.after_dropout(weight, query, key), d_output[query]);
      if (gradients.size() == 4) gradients[3][query][key] = d_score;
    }
  }
  Tensors results;
  for (size_t i = 0; i < types.size(); ++i) results.push_back(gradients[i].packed(types[i]));
  return results;
}

}  // namespace cutline::reference
