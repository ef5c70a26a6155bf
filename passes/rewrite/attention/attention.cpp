#include "passes/rewrite/attention/attention.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "compiler/ir/rewriter.h"
#include "passes/rewrite/attention/tile.h"

namespace cutline {
namespace {

using attention::Tile;

// What a loop can run over, outermost first.
enum Axis : uint8_t { Batches, Groups, Rows };

// A tensor's dimension along each axis.
using AxisDims = std::array<int, 3>;
constexpr AxisDims kPerQuery{0, 1, 3}, kPerGroup{0, 1, op::kWhole}, kPerRow{op::kWhole, op::kWhole, 3};
constexpr AxisDims kQueryResult{0, 2, 1}, kKeyResult{0, 2, op::kWhole};

struct Piece {
  TensorType type;
  AxisDims dims;
  // For an operand, what it is to the tile.
  ValueId Tile::* role = nullptr;
  bool operator==(const Piece&) const = default;
};

// Everything that an attention node's loop depends on.
struct Problem {
  op::AttentionOptions options;
  bool is_backward = false;
  int64_t batches = 0, groups = 0, heads_per_group = 0, rows = 0, keys = 0;
  std::vector<Piece> operands, results;
  bool operator==(const Problem&) const = default;
};

struct Level {
  Axis axis;
  int64_t extent, chunk;
};

// At most `most`. Prefers a divisor, since a ragged tail is a second set of kernels to compile.
int64_t chunk_of(int64_t extent, int64_t most) {
  most = std::clamp<int64_t>(most, 1, extent);
  for (int64_t chunk = most; 2 * chunk > most; --chunk) {
    if (extent % chunk == 0) return chunk;
  }
  return ceil_div(extent, ceil_div(extent, most));
}

// The loops, outermost first.
// The first is never over rows: their sums are wide, and an enclosing body has to narrow them.
std::vector<Level> choose_levels(const Problem& problem, const TileLimits& limits) {
  const int64_t batches = problem.batches, groups = problem.groups, heads = problem.heads_per_group,
                rows = problem.rows;
  const int64_t per_group = heads * rows * problem.keys, per_batch = groups * per_group;

  // Even what would fit is halved, so that no tile holds every head.
  const bool share = per_batch < limits.small_batch;
  const int64_t most_batches = share ? std::min(limits.most_scores / per_batch, ceil_div(batches, 2)) : 1;
  const int64_t most_groups =
      std::min(limits.most_scores / per_group, batches == 1 ? ceil_div(groups, 2) : groups);
  int64_t most_rows =
      std::max(limits.most_scores / (heads * problem.keys), ceil_div(limits.fewest_rows, heads));
  if (batches * groups == 1 && heads > 1) most_rows = std::min(most_rows, ceil_div(rows, 2));

  std::vector<Level> levels;
  if (batches > 1 || groups == 1) levels.push_back({Batches, batches, chunk_of(batches, most_batches)});
  if (groups > 1 && most_groups < groups) levels.push_back({Groups, groups, chunk_of(groups, most_groups)});
  if (most_rows < rows) levels.push_back({Rows, rows, chunk_of(rows, most_rows)});
  return levels;
}

// The pieces that one trip of `size` sees.
std::vector<Piece> cut(std::vector<Piece> pieces, Axis axis, int64_t size) {
  for (Piece& piece : pieces) {
    if (piece.dims[axis] != op::kWhole) piece.type.shape[piece.dims[axis]] = size;
  }
  return pieces;
}

std::vector<Piece> with_wide_sums(std::vector<Piece> results, Axis axis) {
  for (Piece& result : results) {
    if (result.dims[axis] == op::kWhole) result.type.dtype = arithmetic_type(result.type.dtype);
  }
  return results;
}

std::vector<TensorType> types_of(const std::vector<Piece>& pieces) {
  std::vector<TensorType> types;
  types.reserve(pieces.size());
  for (const Piece& piece : pieces) types.push_back(piece.type);
  return types;
}

class LoopNest {
 public:
  LoopNest(const Problem& problem, const TileLimits& limits)
      : problem_(problem), levels_(choose_levels(problem, limits)) {}

  op::Loop loop(size_t depth, const std::vector<Piece>& operands, const std::vector<Piece>& results) const {
    const Level& level = levels_[depth];
    const auto trip = [&](int64_t size) {
      return body(depth + 1, cut(operands, level.axis, size), cut(results, level.axis, size));
    };
    op::Loop loop{.body = trip(level.chunk), .extent = level.extent, .chunk = level.chunk};
    if (level.extent % level.chunk != 0) loop.tail = trip(level.extent % level.chunk);
    for (const Piece& operand : operands) loop.operand_dims.push_back(operand.dims[level.axis]);
    for (const Piece& result : results) loop.result_dims.push_back(result.dims[level.axis]);
    return loop;
  }

 private:
  std::shared_ptr<const Graph> body(size_t depth, const std::vector<Piece>& operands,
                                    const std::vector<Piece>& results) const {
    auto graph = std::make_shared<Graph>();
    graph->name = problem_.is_backward ? "attention_backward" : "attention";
    Builder b(*graph);
    Tile tile;
    std::vector<ValueId> inputs, values;
    for (const Piece& operand : operands) {
      tile.*operand.role = b.input(fmt::format("operand_{}", inputs.size()), operand.type);
      inputs.push_back(tile.*operand.role);
    }
    if (depth < levels_.size()) {
      const std::vector<Piece> sums = with_wide_sums(results, levels_[depth].axis);
      values = b.add(loop(depth, operands, sums), inputs, types_of(sums));
    } else if (problem_.is_backward) {
      std::vector<DType> dtypes;
      dtypes.reserve(results.size());
      for (const Piece& result : results) dtypes.push_back(result.type.dtype);
      values = attention::backward_tile(b, tile, problem_.options, problem_.rows, dtypes);
    } else {
      values = attention::forward_tile(b, tile, problem_.options, problem_.rows);
    }
    for (size_t i = 0; i < results.size(); ++i)
      graph->outputs.push_back({fmt::format("result_{}", i), b.convert(values[i], results[i].type.dtype)});
    return graph;
  }

  const Problem& problem_;
  std::vector<Level> levels_;
};

// The node's operands come first, in its own order, and then the positions that the options call for.
Problem problem_of(const Graph& graph, const Node& node) {
  Problem p;
  p.is_backward = node.as<op::AttentionBackward>() != nullptr;
  p.options = p.is_backward ? node.as<op::AttentionBackward>()->options : node.as<op::Attention>()->options;
  const Shape &q = graph.type(node.operands[p.is_backward]).shape,
              &k = graph.type(node.operands[p.is_backward + 1]).shape;
  p.batches = q[0];
  p.groups = k[1];
  p.heads_per_group = k[1] == 0 ? 0 : q[1] / k[1];
  p.rows = q[2];
  p.keys = k[2];

  const auto split_heads = [&](ValueId value, bool is_per_query) {
    const auto& [dtype, shape] = graph.type(value);
    return TensorType{dtype,
                      {p.batches, p.groups, is_per_query ? p.heads_per_group : 1, shape[2],
                       shape.size() == 4 ? shape[3] : 1}};
  };
  const auto roles = p.is_backward ? std::vector{&Tile::d_output, &Tile::q,           &Tile::k,   &Tile::v,
                                                 &Tile::output,   &Tile::log_sum_exp, &Tile::mask}
                                   : std::vector{&Tile::q, &Tile::k, &Tile::v, &Tile::mask};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const bool is_per_query = roles[i] != &Tile::k && roles[i] != &Tile::v;
    p.operands.push_back(
        {split_heads(node.operands[i], is_per_query), is_per_query ? kPerQuery : kPerGroup, roles[i]});
  }
  if (p.options.causal || p.options.dropout > 0)
    p.operands.push_back({{DType::I64, {1, 1, 1, p.rows, 1}}, kPerRow, &Tile::rows});
  if (p.options.dropout > 0)
    p.operands.push_back(
        {{DType::I64, {p.batches, p.groups, p.heads_per_group, 1, 1}}, kPerGroup, &Tile::heads});

  const auto dims = p.is_backward ? std::vector{kQueryResult, kKeyResult, kKeyResult, kPerQuery}
                                  : std::vector{kQueryResult, kPerQuery};
  for (size_t i = 0; i < node.results.size(); ++i) {
    TensorType type = split_heads(node.results[i], dims[i] != kKeyResult);
    if (dims[i] != kPerQuery)
      std::rotate(type.shape.begin() + 1, type.shape.begin() + 3, type.shape.begin() + 4);
    p.results.push_back({std::move(type), dims[i]});
  }
  return p;
}

class Expander {
 public:
  Expander(const Graph& old, const TileLimits& limits) : old_(old), limits_(limits), rewriter_(old) {}

  Graph run() {
    for (const Node& node : old_.nodes) {
      if (node.as<op::Attention>() || node.as<op::AttentionBackward>()) {
        expand(node, problem_of(old_, node));
      } else {
        rewriter_.keep(node);
      }
    }
    return rewriter_.finish();
  }

 private:
  void expand(const Node& node, const Problem& problem) {
    Builder& b = rewriter_.builder();
    b.set_origin(node.origin);
    // Also refuses a score matrix whose size would overflow.
    if (element_count(std::array{problem.batches, problem.groups, problem.heads_per_group, problem.rows,
                                 problem.keys}) == 0) {
      for (const ValueId result : node.results) rewriter_.replace(result, b.splat(0.0, old_.type(result)));
      return;
    }
    std::vector<ValueId> operands;
    for (size_t i = 0; i < problem.operands.size(); ++i) {
      const Shape& shape = problem.operands[i].type.shape;
      operands.push_back(i < node.operands.size() ? b.reshape(rewriter_[node.operands[i]], shape)
                                                  : b.iota(shape));
    }
    const std::vector<ValueId> results =
        rewriter_.at(node).add(loop_for(problem), operands, types_of(problem.results));
    for (size_t i = 0; i < results.size(); ++i) {
      const Shape& shape = old_.type(node.results[i]).shape;
      const ValueId view =
          problem.results[i].dims == kPerQuery
              ? b.reshape(results[i], shape)
              : b.permute(b.reshape(results[i], {shape[0], shape[2], shape[1], shape[3]}), {0, 2, 1, 3});
      rewriter_.replace(node.results[i], view);
      // The name goes with the storage, which is what gets saved.
      std::swap(b.graph().values[results[i]].name, b.graph().values[view].name);
    }
  }

  // Equal layers share their bodies, so that later passes can do each once.
  const op::Loop& loop_for(const Problem& problem) {
    for (const auto& [known, loop] : loops_) {
      if (known == problem) return loop;
    }
    return loops_.emplace_back(problem, LoopNest(problem, limits_).loop(0, problem.operands, problem.results))
        .second;
  }

  const Graph& old_;
  const TileLimits& limits_;
  Rewriter rewriter_;
  std::vector<std::pair<Problem, op::Loop>> loops_;
};

}  // namespace

// Chosen by reasoning, not by measurement. On the CPU, 2 MiB of f32 scores stay in the caches between the
// matmuls. On a GPU, 64 MiB take long enough to hide the launches. Under 128 rows a matmul is bound by
// reading k and v.
TileLimits tile_limits(Target target) {
  if (target == Target::Cpu) return {.most_scores = 1 << 19, .fewest_rows = 128, .small_batch = 1 << 15};
  return {.most_scores = 1 << 24, .fewest_rows = 128, .small_batch = 1 << 22};
}

Graph expand_attention(const Graph& graph, const TileLimits& limits) { return Expander(graph, limits).run(); }

Graph expand_attention(const Graph& graph, Target target) {
  return expand_attention(graph, tile_limits(target));
}

}  // namespace cutline
