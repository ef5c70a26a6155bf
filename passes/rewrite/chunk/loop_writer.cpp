#include "passes/rewrite/chunk/loop_writer.h"

#include <algorithm>
#include <span>

#include "compiler/ir/rewriter.h"
#include "runtime/error.h"

namespace cutline::chunk {
namespace {

RowDims dims_of(const Shape& shape, const Rows& rows) {
  const std::optional<RowDims> dims = locate(shape, rows);
  ensure(dims.has_value(), "a chunked value has lost its rows");
  return dims.value_or(RowDims{});
}

RowDims dims_of(const Piece& piece) { return dims_of(piece.shape, piece.rows.value_or(Rows{})); }

// [before, outer, middle, inner and the rest]: the shape in which a window is a slice of dimension 2.
Shape around_window(const Shape& shape, const Rows& rows, int64_t middle) {
  const Window& window = rows.window;
  return {rows.before, window.outer, middle,
          element_count(shape) / rows.before / window.outer / window.count};
}

// The loop's operands. Its body and its tail ask for the same ones in the same order.
class Operands {
 public:
  explicit Operands(Builder& builder) : b_(builder) {}

  enum class Source : uint8_t { Value, RowNumbers, WindowMask };
  struct Request {
    Source source;
    ValueId value;
    Piece piece;
  };

  size_t index_of(const Request& request) {
    const auto known = std::ranges::find_if(requests_, [&](const Request& other) {
      return other.source == request.source && other.value == request.value &&
             other.piece.rows == request.piece.rows && other.piece.shape == request.piece.shape;
    });
    if (known != requests_.end()) return known - requests_.begin();
    requests_.push_back(request);
    values.push_back(prepared(request));
    dims.push_back(request.piece.rows ? dims_of(request.piece).first : op::kWhole);
    return values.size() - 1;
  }

  TensorType type_in_body(size_t index, int64_t height) const {
    TensorType type = b_.type(values[index]);
    if (dims[index] != op::kWhole) type.shape[dims[index]] = height;
    return type;
  }

  std::vector<ValueId> values;
  std::vector<int> dims;

 private:
  ValueId prepared(const Request& request) {
    const auto& [shape, rows] = request.piece;
    ValueId value = request.value;
    if (request.source == Source::RowNumbers) value = b_.iota(shape);
    if (request.source == Source::WindowMask) value = b_.splat(int64_t{1}, {DType::Bool, shape});
    if (!rows) return b_.reshape(value, shape);
    value = b_.type(value).elements() == element_count(shape) ? b_.reshape(value, shape)
                                                              : b_.broadcast(value, shape);
    const Window& window = rows->window;
    if (!window.is_all()) {
      const ValueId zeros = b_.splat(int64_t{0}, {b_.dtype(value), around_window(shape, *rows, window.size)});
      value = b_.insert(zeros, b_.reshape(value, around_window(shape, *rows, window.count)), 2, window.start,
                        window.step);
    }
    return b_.reshape(value, dims_of(request.piece).in_body(shape, window.loop_rows()));
  }

  Builder& b_;
  std::vector<Request> requests_;
};

class BodyWriter {
 public:
  BodyWriter(const Graph& graph, const RowLoop& loop, const LoopSettings& settings, Operands& operands,
             int64_t height)
      : graph_(graph), loop_(loop), settings_(settings), operands_(operands), height_(height) {}

  std::shared_ptr<const Graph> write() {
    body_.name = "chunk";
    for (const NodeId id : running_order()) {
      const Node& node = graph_.nodes[id];
      const Split& split = loop_.nodes.at(id);
      set_origin(node);
      std::vector<ValueId> operands = node.operands;
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = read(operands[i], split.operands[i]);
      const std::vector<ValueId> results = split.flow == Flow::ByRows
                                               ? by_rows(node, split, operands)
                                               : std::vector{across_rows(node, split, operands)};
      for (size_t i = 0; i < results.size(); ++i) {
        made_[node.results[i]] = results[i];
        if (body_.values[results[i]].name.empty())
          body_.values[results[i]].name = graph_.values[node.results[i]].name;
      }
    }
    for (const ValueId value : loop_.exports) body_.outputs.push_back({graph_.label(value), made_.at(value)});
    return std::make_shared<const Graph>(without_dead_nodes(std::move(body_)));
  }

 private:
  // Exported gathers come first, so that the kernel which reduces their source may also overwrite it.
  std::vector<NodeId> running_order() const {
    std::set<NodeId> early;
    for (const ValueId value : loop_.exports) {
      if (!graph_.produced_by<op::Gather>(value)) continue;
      std::set<NodeId> needed{graph_.values[value].producer};
      for (auto id = needed.rbegin(); id != needed.rend(); ++id) {
        for (const ValueId operand : graph_.nodes[*id].operands) {
          if (loop_.nodes.contains(graph_.values[operand].producer))
            needed.insert(graph_.values[operand].producer);
        }
      }
      if (std::ranges::none_of(needed, [&](NodeId id) { return graph_.nodes[id].kind() == OpKind::Looped; }))
        early.merge(needed);
    }
    std::vector<NodeId> order(early.begin(), early.end());
    for (const auto& [id, split] : loop_.nodes) {
      if (!early.contains(id)) order.push_back(id);
    }
    return order;
  }

  // Stated FLOPs are those of all the rows.
  void set_origin(const Node& node) {
    if (node.origin == kNone) return b_.set_origin(kNone);
    const auto [entry, fresh] = origins_.try_emplace(node.origin, body_.origins.size());
    if (fresh) {
      Origin origin = graph_.origins[node.origin];
      origin.flops.reset();
      body_.origins.push_back(std::move(origin));
    }
    b_.set_origin(entry->second);
  }

  ValueId input(const Operands::Request& request) {
    const size_t index = operands_.index_of(request);
    if (index == body_.inputs.size())
      b_.input("in" + std::to_string(index), operands_.type_in_body(index, height_));
    return body_.inputs[index].value;
  }

  // Generators take no memory, so they are made again in the body.
  ValueId read(ValueId value, const Piece& piece) {
    const Shape shape = piece.rows ? dims_of(piece).in_body(piece.shape, height_) : piece.shape;
    if (const auto made = made_.find(value); made != made_.end()) return b_.reshape(made->second, shape);
    const TensorType& type = graph_.type(value);
    if (const auto* splat = graph_.produced_by<op::Splat>(value))
      return b_.splat(splat->value, {type.dtype, shape});
    if (graph_.produced_by<op::Iota>(value) && type.elements() == element_count(piece.shape))
      return piece.rows ? positions(shape, dims_of(piece).first, piece.rows->window) : b_.iota(shape);
    const auto stand_in = settings_.stand_ins.find(value);
    return input(
        {Operands::Source::Value, stand_in == settings_.stand_ins.end() ? value : stand_in->second, piece});
  }

  // One number for each row, ready to broadcast to a value of `rank` whose rows lie along `dim`.
  ValueId per_row(Operands::Source source, const Window& window, int dim, int rank) {
    Shape shape(rank, 1);
    shape[dim] = height_;
    return b_.reshape(input({source, kNone, {{window.rows()}, Rows{1, window}}}), shape);
  }

  // Where the chunk's elements lie in the whole tensor, so that it draws the same random numbers.
  ValueId positions(const Shape& shape, int dim, const Window& window) {
    const int rank = static_cast<int>(shape.size());
    const Shape after(shape.begin() + dim + 1, shape.end());
    ValueId row = per_row(Operands::Source::RowNumbers, window, dim, rank);
    Shape before(shape.begin(), shape.begin() + dim);
    before.resize(rank, 1);
    if (dim > 0) row = b_.map(Fn::Add, {b_.map(Fn::Mul, {b_.iota(before), b_.integer(window.rows())}), row});
    return b_.map(Fn::Add, {b_.map(Fn::Mul, {row, b_.integer(element_count(after))}), b_.iota(after)});
  }

  // `value` in the rows of the piece's window, and `otherwise` in the padding.
  ValueId within_window(ValueId value, const Piece& piece, ValueId otherwise) {
    const Window window = piece.rows.value_or(Rows{}).window;
    if (window.is_all()) return value;
    const ValueId mask = per_row(Operands::Source::WindowMask, window, dims_of(piece).first, b_.rank(value));
    return b_.map(Fn::Select, {mask, value, otherwise}, b_.dtype(value));
  }

  static std::vector<int> indexing_in_body(const std::vector<int>& from, const Piece& table, RowDims walked) {
    const RowDims rows = table.rows ? dims_of(table) : RowDims{};
    std::vector<int> result;
    for (int dim = 0; dim < std::ssize(from); ++dim) {
      if (!rows.contains(dim) || dim == rows.first) result.push_back(walked.in_body(from[dim]));
    }
    return result;
  }

  static Op op_in_body(Op op, const Split& split, RowDims dims) {
    const auto move = [&](int& dim) { dim = dims.in_body(dim); };
    const auto cases = Overloaded{
        [&](op::Permute& permute) {
          permute.order.erase(permute.order.begin() + dims.first + 1, permute.order.begin() + dims.last);
          for (int& dim : permute.order) dim = dims_of(split.operands[0]).in_body(dim);
        },
        [&](op::Gather& gather) { gather.from = indexing_in_body(gather.from, split.operands[0], dims); },
        [&](op::Scatter& scatter) {
          scatter.from = indexing_in_body(scatter.from, split.operands[0], dims_of(split.operands[1]));
        },
        [&](op::Reduce& reduce) { std::ranges::for_each(reduce.dims, move); },
        [&](auto& other) {
          if constexpr (requires { other.dim; }) move(other.dim);
        },
    };
    std::visit(cases, op);
    return op;
  }

  std::vector<ValueId> by_rows(const Node& node, const Split& split, const std::vector<ValueId>& operands) {
    const RowDims dims = dims_of(split.shape, split.rows);
    const Shape shape = dims.in_body(split.shape, height_);
    const std::optional<Rows>& last = split.operands.back().rows;
    const bool changes_window = last && last->window != split.rows.window;
    if (node.as<op::Reshape>() || (node.as<op::Slice>() && changes_window))
      return {b_.reshape(operands[0], shape)};
    if (node.as<op::Insert>() && changes_window) {
      const ValueId part = b_.reshape(operands[1], shape);
      const ValueId mask = per_row(Operands::Source::WindowMask, last->window, dims.first, b_.rank(part));
      return {b_.map(Fn::Select, {mask, part, operands[0]}, b_.dtype(part))};
    }
    std::vector<TensorType> types;
    types.reserve(node.results.size());
    for (const ValueId result : node.results) types.push_back({graph_.type(result).dtype, shape});
    if (settings_.widened.contains(node.result())) types[0].dtype = arithmetic_type(types[0].dtype);
    return b_.add(op_in_body(node.op, split, dims), operands, std::move(types));
  }

  ValueId across_rows(const Node& node, const Split& split, std::vector<ValueId> operands) {
    const TensorType& type = graph_.type(node.result());
    const DType dtype = arithmetic_type(type.dtype);
    if (split.flow == Flow::Summed) {
      for (size_t i = 0; i < operands.size(); ++i)
        operands[i] = within_window(operands[i], split.operands[i], b_.real(0));
    }
    const auto* reduce = node.as<op::Reduce>();
    if (!reduce) return b_.matmul(operands[0], operands[1], kNone, dtype);
    const RowDims rows = dims_of(split.operands[0]);
    std::vector<int> dims;
    for (const int dim : reduce->dims) {
      if (!rows.contains(dim)) dims.push_back(rows.in_body(dim));
    }
    if (split.flow == Flow::Partial) return b_.reduce(reduce->combine, operands[0], dims, dtype);
    dims.push_back(rows.first);
    return b_.reshape(b_.reduce(Combine::Sum, operands[0], dims, dtype), type.shape);
  }

  const Graph& graph_;
  const RowLoop& loop_;
  const LoopSettings& settings_;
  Operands& operands_;
  int64_t height_;
  Graph body_;
  Builder b_{body_};
  std::map<ValueId, ValueId> made_;
  std::map<OriginId, OriginId> origins_;
};

// From the joined chunks to the node's own result.
ValueId finished(const Graph& graph, const Node& node, const Split& split, ValueId joined, Builder& b) {
  if (split.flow == Flow::Summed) return joined;
  const Window& window = split.rows.window;
  if (!window.is_all()) {
    joined = b.slice(b.reshape(joined, around_window(split.shape, split.rows, window.size)), 2, window.start,
                     window.count, window.step);
  }
  joined = b.reshape(joined, split.shape);
  if (split.flow == Flow::ByRows) return joined;
  const auto& reduce = std::get<op::Reduce>(node.op);
  return b.reduce(reduce.combine, joined, reduce.dims, arithmetic_type(graph.type(node.result()).dtype));
}

}  // namespace

std::vector<ValueId> write_loop(const Graph& graph, const RowLoop& loop, const LoopSettings& settings,
                                Builder& builder) {
  Operands operands(builder);
  op::Loop op{.extent = settings.rows, .chunk = settings.height};
  op.body = BodyWriter(graph, loop, settings, operands, settings.height).write();
  if (const int64_t rest = settings.rows % settings.height)
    op.tail = BodyWriter(graph, loop, settings, operands, rest).write();
  op.operand_dims = operands.dims;

  const auto split_of = [&](ValueId value) -> const Split& {
    return loop.nodes.at(graph.values[value].producer);
  };
  std::vector<TensorType> types;
  for (size_t i = 0; i < loop.exports.size(); ++i) {
    const Split& split = split_of(loop.exports[i]);
    const int dim = split.flow == Flow::Summed ? op::kWhole : dims_of(split.shape, split.rows).first;
    op.result_dims.push_back(dim);
    types.push_back(op.body->type(op.body->outputs[i].value));
    if (dim != op::kWhole) types.back().shape[dim] = settings.rows;
  }
  std::vector<ValueId> results = builder.add(std::move(op), operands.values, std::move(types));
  builder.graph().nodes.back().recompute = loop.mark;
  for (size_t i = 0; i < results.size(); ++i) {
    const Node& node = *graph.producer(loop.exports[i]);
    builder.set_origin(node.origin, node.recompute);
    results[i] = finished(graph, node, split_of(loop.exports[i]), results[i], builder);
  }
  return results;
}

}  // namespace cutline::chunk
