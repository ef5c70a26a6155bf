#include "passes/rewrite/attention/tile.h"

#include <cmath>

namespace cutline::attention {
namespace {

constexpr int kRank = 5, kKeyDim = 4;

class TileBuilder {
 public:
  TileBuilder(Builder& b, const Tile& tile, const op::AttentionOptions& options, int64_t length)
      : b_(b),
        tile_(tile),
        options_(options),
        length_(length),
        q_shape_(b.shape(tile.q)),
        keys_(b.shape(tile.k)[3]),
        narrow_(b.dtype(tile.q)),
        wide_(arithmetic_type(narrow_)) {}

  // The weights are divided by their sum after the second matmul: there are fewer numbers to divide, one
  // exponential serves both, and weights near 1 do not underflow in f16.
  std::vector<ValueId> forward() {
    const ValueId scores = this->scores(stacked(tile_.q));
    const ValueId maximum = b_.reduce(Combine::Max, scores, {kKeyDim});
    const ValueId sees_nothing = wide(Fn::Eq, {maximum, b_.real(-INFINITY)});
    const ValueId shift = wide(Fn::Select, {sees_nothing, b_.real(0), maximum});
    const ValueId weights = wide(Fn::Exp, {wide(Fn::Sub, {scores, shift})});
    const ValueId total =
        wide(Fn::Select, {sees_nothing, b_.real(1), b_.reduce(Combine::Sum, weights, {kKeyDim})});
    const ValueId log_sum_exp = wide(Fn::Add, {shift, wide(Fn::Log, {total})});

    const ValueId kept = stacked(b_.convert(dropped(weights, keep_mask()), narrow_));
    const ValueId mixed = by_position(unstacked(b_.matmul(kept, tile_.v, kNone, wide_)));
    return {b_.map(Fn::Div, {scaled(mixed, dropout_gain()), by_position(total)}, narrow_), log_sum_exp};
  }

  std::vector<ValueId> backward(const std::vector<DType>& dtypes) {
    const ValueId mean_d_weight =
        b_.reduce(Combine::Sum, wide(Fn::Mul, {tile_.d_output, tile_.output}), {kKeyDim});
    const ValueId q = stacked(tile_.q), d_output = stacked(tile_.d_output);
    const ValueId d_kept = unstacked(b_.matmul(d_output, b_.transpose(tile_.v), kNone, wide_));
    const ValueId weights = wide(Fn::Exp, {wide(Fn::Sub, {scores(q), tile_.log_sum_exp})});
    const ValueId keep = keep_mask();
    const ValueId kept = stacked(b_.convert(dropped(scaled(weights, dropout_gain()), keep), narrow_));
    const ValueId d_weights = dropped(scaled(d_kept, dropout_gain()), keep);
    const ValueId d_scores = wide(Fn::Mul, {weights, wide(Fn::Sub, {d_weights, mean_d_weight})});
    const ValueId d_mask = dtypes.size() == 4 ? b_.convert(d_scores, dtypes[3]) : kNone;
    const ValueId d_products = stacked(b_.convert(scaled(d_scores, options_.scale), narrow_));

    std::vector<ValueId> gradients{by_position(unstacked(b_.matmul(d_products, tile_.k, kNone, dtypes[0]))),
                                   by_position(b_.matmul(b_.transpose(d_products), q, kNone, dtypes[1])),
                                   by_position(b_.matmul(b_.transpose(kept), d_output, kNone, dtypes[2]))};
    if (d_mask != kNone) gradients.push_back(d_mask);
    return gradients;
  }

 private:
  ValueId wide(Fn fn, std::vector<ValueId> operands) { return b_.map(fn, std::move(operands), wide_); }
  ValueId whole(Fn fn, std::vector<ValueId> operands) { return b_.map(fn, std::move(operands), DType::I64); }
  ValueId scaled(ValueId value, double factor) {
    return factor == 1 ? value : wide(Fn::Mul, {value, b_.real(factor)});
  }

  // A group's heads become one tall matrix. So k and v are never repeated, and the matmuls that give their
  // gradients also sum over the heads.
  ValueId stacked(ValueId value) {
    return b_.reshape(value,
                      {q_shape_[0], q_shape_[1], 1, q_shape_[2] * q_shape_[3], b_.shape(value).back()});
  }

  ValueId unstacked(ValueId value) {
    Shape shape = q_shape_;
    shape.back() = b_.shape(value).back();
    return b_.reshape(value, std::move(shape));
  }

  ValueId by_position(ValueId value) { return b_.permute(value, {0, 3, 1, 2, 4}); }
  ValueId columns() { return b_.iota_along(kKeyDim, keys_, kRank); }

  ValueId scores(ValueId stacked_q) {
    ValueId scores =
        scaled(unstacked(b_.matmul(stacked_q, b_.transpose(tile_.k), kNone, wide_)), options_.scale);
    if (tile_.mask != kNone) scores = wide(Fn::Add, {scores, tile_.mask});
    if (!options_.causal) return scores;
    return wide(Fn::Select, {whole(Fn::Le, {columns(), tile_.rows}), scores, b_.real(-INFINITY)});
  }

  // kNone without dropout.
  ValueId keep_mask() {
    if (options_.dropout == 0) return kNone;
    const ValueId query = whole(Fn::Add, {whole(Fn::Mul, {tile_.heads, b_.integer(length_)}), tile_.rows});
    const ValueId counter = whole(Fn::Add, {whole(Fn::Mul, {query, b_.integer(keys_)}), columns()});
    return b_.map(Fn::Ge, {b_.random(options_.stream, counter), b_.real(options_.dropout)}, DType::F32);
  }

  ValueId dropped(ValueId value, ValueId keep) {
    return keep == kNone ? value : wide(Fn::Select, {keep, value, b_.real(0)});
  }
  double dropout_gain() const { return options_.dropout == 1 ? 1 : 1 / (1 - options_.dropout); }

  Builder& b_;
  const Tile& tile_;
  const op::AttentionOptions& options_;
  int64_t length_;
  Shape q_shape_;
  int64_t keys_;
  DType narrow_, wide_;
};

}  // namespace

std::vector<ValueId> forward_tile(Builder& b, const Tile& tile, const op::AttentionOptions& options,
                                  int64_t length) {
  return TileBuilder(b, tile, options, length).forward();
}

std::vector<ValueId> backward_tile(Builder& b, const Tile& tile, const op::AttentionOptions& options,
                                   int64_t length, const std::vector<DType>& dtypes) {
  return TileBuilder(b, tile, options, length).backward(dtypes);
}

}  // namespace cutline::attention
