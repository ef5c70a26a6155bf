// The loops of attention, on the blocks of blocked_matmul.h and for its instruction sets. Keys are packed a
// block at a time, and all the queries that see a block pass over it while it is in the cache.
#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <vector>

#include "runtime/cpu/blocked_matmul.h"
#include "runtime/cpu/vector_attention.h"

namespace cutline::tiles {

template <typename Isa>
class BlockedAttention {
 public:
  static void run(const AttentionCall& call, int64_t task) {
    BlockedAttention attention(call);
    if (call.is_backward()) return attention.backward(task / call.key_heads, task % call.key_heads);
    // The last queries see most keys, so they are begun first.
    const int64_t span = call.spans() - 1 - task % call.spans(), head = task / call.spans();
    attention.forward(head / call.heads, head % call.heads, span * AttentionCall::kSpan);
  }

 private:
  using Matmul = BlockedMatmul<Isa>;
  using Vector = typename Isa::Vector;
  using Integers = decltype(Vector{} < Vector{});

  static constexpr int64_t kLanes = Isa::kLanes, kPanel = Isa::kBlockVectors * kLanes;
  // Scores are made for a strip of queries at a time, and keys' gradients summed over several strips.
  static constexpr int64_t kKeys = 128, kStrip = 2 * Isa::kBlockRows, kQueries = 48;
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static_assert(kKeys % kPanel == 0 && kQueries % kStrip == 0);

  struct alignas(64) Line {
    float floats[16];
  };

  // The keys, or queries, from `first` on.
  struct Block {
    int64_t first, count;
  };

  explicit BlockedAttention(const AttentionCall& call) : call_(call) {
    thread_local std::vector<Line> room;
    const int64_t width = round_up(call.width, std::max<int64_t>(kPanel, 16));
    const int64_t floats = 3 * kKeys * width + 2 * kQueries * (width + kKeys);
    room.resize(std::max<size_t>(room.size(), floats / 16));
    float* next = room.front().floats;
    const auto take = [&](int64_t count) { return std::exchange(next, next + count); };
    turned_keys_ = take(kKeys * width);
    values_ = take(kKeys * width);
    keys_ = take(kKeys * width);
    queries_ = take(kQueries * width);
    gradients_ = take(kQueries * width);
    weights_ = take(kQueries * kKeys);
    slopes_ = take(kQueries * kKeys);
  }

  void forward(int64_t batch, int64_t head, int64_t begin) {
    const int64_t end = std::min(begin + AttentionCall::kSpan, call_.queries);
    const int64_t group = head / (call_.heads / call_.key_heads);
    std::array<float, AttentionCall::kSpan> tops, sums{};
    tops.fill(-kInfinity);
    for (int64_t first = 0; first < seen_by(end - 1, {0, call_.keys}); first += kKeys) {
      const Block block{first, std::min(kKeys, call_.keys - first)};
      pack_turned(call_.key, batch, group, block, turned_keys_);
      pack(call_.value, batch, group, block, values_);
      for (int64_t row = std::max(begin, first_to_see(block)); row < end; row += kStrip) {
        const int64_t rows = std::min(kStrip, end - row), seen = seen_by(row + rows - 1, block);
        if (skips(batch, head, {row, rows}, block, call_.output)) continue;
        multiply_turned(call_.query, batch, head, row, rows, turned_keys_, seen, weights_);
        for (int64_t i = 0; i < rows; ++i) {
          float* const weights = weights_ + i * kKeys;
          const float top = score(weights, batch, head, row + i, block, seen);
          const float earlier =
              add_to_softmax(weights, seen, top, tops[row + i - begin], sums[row + i - begin]);
          if (first > 0 && earlier != 1) scale_row(call_.output.row(batch, head, row + i), earlier);
        }
        Matmul::template multiply_packed<false>(
            {weights_, kKeys, values_, seen, block.count, call_.width, call_.output.row(batch, head, row),
             call_.output.strides[2], first > 0},
            rows);
      }
    }
    for (int64_t row = begin; row < end; ++row) {
      const float sum = sums[row - begin];
      if (sum != 0) scale_row(call_.output.row(batch, head, row), 1 / sum);
      *call_.log_sum_exp.row(batch, head, row) = sum == 0 ? 0 : tops[row - begin] + std::log(sum);
    }
  }

  // Head by head, since every block passes over all the queries, and a whole group's would leave the cache.
  void backward(int64_t batch, int64_t group) {
    for (int64_t key = 0; key < call_.keys; ++key) {
      std::fill_n(call_.key_gradient.row(batch, group, key), call_.width, 0.0F);
      std::fill_n(call_.value_gradient.row(batch, group, key), call_.width, 0.0F);
    }
    const int64_t heads = call_.heads / call_.key_heads;
    std::vector<float> means(call_.queries);
    for (int64_t head = group * heads; head < (group + 1) * heads; ++head) {
      for (int64_t row = 0; row < call_.queries; ++row)
        means[row] = dot(call_.output.row(batch, head, row), call_.output_gradient.row(batch, head, row));
      for (int64_t first = 0; first < call_.keys; first += kKeys) {
        const Block block{first, std::min(kKeys, call_.keys - first)};
        pack_turned(call_.key, batch, group, block, turned_keys_);
        pack_turned(call_.value, batch, group, block, values_);
        pack(call_.key, batch, group, block, keys_);
        for (int64_t row = first_to_see(block); row < call_.queries; row += kQueries)
          backward_of(batch, group, head, row, block, means.data());
      }
    }
  }

  // One block's share of the gradients, from kQueries queries. `means` has each query's mean of its weights'
  // gradients.
  void backward_of(int64_t batch, int64_t group, int64_t head, int64_t begin, const Block& block,
                   const float* means) {
    const int64_t count = std::min(kQueries, call_.queries - begin), most = seen_by(begin + count - 1, block);
    if (skips(batch, head, {begin, count}, block, call_.query_gradient)) return;
    for (int64_t at = 0; at < count; at += kStrip) {
      const int64_t row = begin + at, rows = std::min(kStrip, count - at),
                    seen = seen_by(row + rows - 1, block);
      multiply_turned(call_.query, batch, head, row, rows, turned_keys_, seen, weights_ + at * kKeys);
      multiply_turned(call_.output_gradient, batch, head, row, rows, values_, seen, slopes_ + at * kKeys);
      for (int64_t i = 0; i < rows; ++i) {
        float *weights = weights_ + (at + i) * kKeys, *slopes = slopes_ + (at + i) * kKeys;
        score(weights, batch, head, row + i, block, most);
        differentiate(weights, slopes, seen_by(row + i, block), most,
                      *call_.log_sum_exp.row(batch, head, row + i), means[row + i]);
      }
      Matmul::template multiply_packed<false>(
          {slopes_ + at * kKeys, kKeys, keys_, seen, block.count, call_.width,
           call_.query_gradient.row(batch, head, row), call_.query_gradient.strides[2], block.first > 0},
          rows);
    }
    pack(call_.query, batch, head, {begin, count}, queries_);
    pack(call_.output_gradient, batch, head, {begin, count}, gradients_);
    for (int64_t key = 0; key < most; key += kStrip) {
      // Earlier queries see none of these keys.
      const int64_t skipped = std::max<int64_t>(first_to_see({block.first + key, 1}) - begin, 0);
      const auto add = [&](const float* factors, const float* packed, const Heads& sums) {
        Matmul::template multiply_packed<true>(
            {factors + skipped * kKeys + key, kKeys, packed + skipped * kPanel, count - skipped, count,
             call_.width, sums.row(batch, group, block.first + key), sums.strides[2], true},
            std::min(kStrip, most - key));
      };
      add(weights_, gradients_, call_.value_gradient);
      add(slopes_, queries_, call_.key_gradient);
    }
  }

  // Whether the mask hides the whole block from these queries. If so, the first block still starts their
  // sums.
  bool skips(int64_t batch, int64_t head, const Block& rows, const Block& block, const Heads& sums) const {
    if (!call_.mask.data) return false;
    const int64_t last = rows.first + rows.count - 1;
    for (int64_t row = call_.mask.strides[2] == 0 ? last : rows.first; row <= last; ++row) {
      if (!hides(call_.mask.row(batch, head, row) + block.first, block.count)) return false;
    }
    for (int64_t row = rows.first; block.first == 0 && row <= last; ++row)
      std::fill_n(sums.row(batch, head, row), call_.width, 0.0F);
    return true;
  }

  [[CUTLINE_VECTORS]] static bool hides(const float* mask, int64_t count) {
    Vector shown{};
    for (int64_t at = 0; at < count; at += kLanes)
      shown = within(count - at, load(mask + at, count - at), -kInfinity) == -kInfinity ? shown : spread(1);
    return across_lanes(shown, std::plus()) == 0;
  }

  int64_t first_to_see(const Block& block) const { return call_.is_causal ? block.first : 0; }
  int64_t seen_by(int64_t row, const Block& block) const {
    return call_.is_causal ? std::min(row + 1 - block.first, block.count) : block.count;
  }

  static Matrix matrix_of(const Heads& heads, int64_t batch, int64_t head, int64_t row, bool transposed) {
    return {{.transposed = transposed, .pitch = heads.strides[2]},
            reinterpret_cast<std::byte*>(heads.row(batch, head, row))};
  }
  void pack(const Heads& heads, int64_t batch, int64_t head, const Block& rows, float* packed) const {
    Matmul::pack(matrix_of(heads, batch, head, rows.first, false), rows.count, call_.width, packed);
  }
  void pack_turned(const Heads& heads, int64_t batch, int64_t head, const Block& rows, float* packed) const {
    Matmul::pack(matrix_of(heads, batch, head, rows.first, true), call_.width, rows.count, packed);
  }

  // Each row's products with the first `seen` of the turned rows. Packing has filled the last vector.
  void multiply_turned(const Heads& heads, int64_t batch, int64_t head, int64_t row, int64_t rows,
                       const float* packed, int64_t seen, float* products) const {
    Matmul::template multiply_packed<false>(
        {heads.row(batch, head, row), heads.strides[2], packed, call_.width, call_.width,
         round_up(seen, kLanes), products, kKeys},
        rows);
  }

  [[CUTLINE_VECTORS, gnu::always_inline]] static Vector load(const float* from, int64_t lanes = kLanes) {
    return Isa::load(from, Isa::first_lanes(lanes));
  }
  [[CUTLINE_VECTORS, gnu::always_inline]] static Vector spread(float value) { return value - Vector{}; }

  // `value` in the first `lanes`, and `otherwise` in the rest.
  [[CUTLINE_VECTORS, gnu::always_inline]] static Vector within(int64_t lanes, Vector value, float otherwise) {
    alignas(64) static constexpr float kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(kNumbers) < static_cast<float>(lanes) ? value : spread(otherwise);
  }

  template <typename Combine>
  [[CUTLINE_VECTORS, gnu::always_inline]] static float across_lanes(Vector vector, Combine combine) {
    float lanes[kLanes];
    std::memcpy(lanes, &vector, sizeof(lanes));
#pragma GCC unroll 4
    for (int64_t half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
    }
    return lanes[0];
  }

  // Within an ulp for x up to 88, and 0 where the result would not be a normal number.
  [[CUTLINE_VECTORS, gnu::always_inline]] static Vector exp_of(Vector x) {
    // Adding this leaves the nearest integer, with an exponent's bias, in the lowest bits.
    constexpr float kRounder = 0x1.8p23F + 127;
    const Vector rounded = Isa::multiply_add(x, spread(std::numbers::log2e_v<float>), spread(kRounder)),
                 twos = rounded - kRounder;
    // The first part of ln 2 has so few bits that its product is exact.
    const Vector rest =
        Isa::multiply_add(twos, spread(-0x1.7f7d1cp-20F), Isa::multiply_add(twos, spread(-0x1.62e4p-1F), x));
    Vector series = spread(1.0F / 5040);
#pragma GCC unroll 8
    for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
      series = Isa::multiply_add(series, rest, spread(term));
    return x < -87.0F ? Vector{}
                      : series * reinterpret_cast<Vector>(reinterpret_cast<Integers>(rounded) << 23);
  }

  // Turns a row's products into scores, in whole vectors that cover `count`. Gives the greatest that is no
  // NaN.
  [[CUTLINE_VECTORS]] float score(float* products, int64_t batch, int64_t head, int64_t row,
                                  const Block& block, int64_t count) const {
    const float* const mask = call_.mask.data ? call_.mask.row(batch, head, row) + block.first : nullptr;
    const int64_t seen = seen_by(row, block);
    const float scale = call_.scale;
    Vector top = spread(-kInfinity);
    for (int64_t at = 0; at < count; at += kLanes) {
      Vector scores = load(products + at) * scale;
      if (mask && at < seen) scores += load(mask + at, seen - at);
      if (at + kLanes > seen) scores = within(seen - at, scores, -kInfinity);
      top = scores > top ? scores : top;
      Isa::store(products + at, scores);
    }
    return across_lanes(top, [](float a, float b) { return std::max(a, b); });
  }

  // Turns scores into weights, as of the greatest so far. Gives the factor for the earlier ones.
  [[CUTLINE_VECTORS]] static float add_to_softmax(float* scores, int64_t count, float greatest, float& top,
                                                  float& sum) {
    const float earlier = greatest > top ? exp_of(spread(top - greatest))[0] : 1;
    top = std::max(top, greatest);
    const float shift = top == -kInfinity ? 0 : top;
    Vector sums{};
    for (int64_t at = 0; at < count; at += kLanes) {
      const Vector weights = exp_of(load(scores + at) - shift);
      sums += weights;
      Isa::store(scores + at, weights);
    }
    sum = sum * earlier + across_lanes(sums, std::plus());
    return earlier;
  }

  // Turns scores into weights, and the weights' gradients into the products'. From `seen` on both are 0.
  [[CUTLINE_VECTORS]] void differentiate(float* scores, float* gradients, int64_t seen, int64_t count,
                                         float log_sum_exp, float mean) const {
    const float scale = call_.scale;
    for (int64_t at = 0; at < count; at += kLanes) {
      Vector weights = exp_of(load(scores + at) - log_sum_exp);
      Vector slopes = weights * (load(gradients + at) - mean) * scale;
      if (at + kLanes > seen) {
        weights = within(seen - at, weights, 0);
        slopes = within(seen - at, slopes, 0);
      }
      Isa::store(scores + at, weights);
      Isa::store(gradients + at, slopes);
    }
  }

  [[CUTLINE_VECTORS]] void scale_row(float* row, float factor) const {
    for (int64_t at = 0, width = call_.width; at < width; at += kLanes)
      Isa::store(row + at, load(row + at, width - at) * factor, Isa::first_lanes(width - at));
  }

  [[CUTLINE_VECTORS]] float dot(const float* a, const float* b) const {
    Vector sums{};
    for (int64_t at = 0; at < call_.width; at += kLanes)
      sums += load(a + at, call_.width - at) * load(b + at, call_.width - at);
    return across_lanes(sums, std::plus());
  }

  const AttentionCall& call_;
  // Packed. The values are turned in backward.
  float *turned_keys_, *values_, *keys_, *queries_, *gradients_;
  // For each query of a block, with a pitch of kKeys.
  float *weights_, *slopes_;
};

}  // namespace cutline::tiles
