#include "compiler/ir/interpreter.h"

#include <algorithm>
#include <cstring>

#include "compiler/ir/reference/ops.h"
#include "runtime/error.h"

namespace cutline {
namespace {

using reference::Tensors;

// The last node that reads or makes each value. What the graph gives back lives to the end.
std::vector<NodeId> last_uses(const Graph& graph) {
  const auto end = static_cast<NodeId>(graph.nodes.size());
  std::vector<NodeId> last(graph.values.size(), kNone);
  for (NodeId id = 0; id < end; ++id) {
    for (const ValueId value : graph.nodes[id].operands) last[value] = id;
    for (const ValueId value : graph.nodes[id].results) last[value] = id;
  }
  for (const NamedValue& output : graph.outputs) last[output.value] = end;
  for (const NamedValue& gradient : graph.gradients) last[gradient.value] = end;
  for (const Update& update : graph.updates) last[update.value] = end;
  return last;
}

class Interpreter {
 public:
  explicit Interpreter(const InterpretOptions& options) : options_(options) {}

  Tensor bind(const Graph& graph, const GraphInput& input, const NamedTensors& given) const {
    const Value& value = graph.values[input.value];
    const auto found = given.find(value.name);
    if (found == given.end()) {
      if (input.default_value) return reference::splat(*input.default_value, held(value.type));
      throw UserError("input '{}' is missing; it must be {}", value.name, to_string(value.type));
    }
    const TensorType& type = found->second.type();
    if (type != value.type && type != held(value.type))
      throw UserError("input '{}' is {}, but must be {}", value.name, to_string(type), to_string(value.type));
    return reference::converted(found->second, held(value.type.dtype));
  }

  // A tensor for each value; those that the graph does not give back are freed on the way.
  Tensors run(const Graph& graph, Tensors inputs) const {
    const std::vector<NodeId> last_use = last_uses(graph);
    Tensors tensors(graph.values.size());
    const auto define = [&](ValueId value, Tensor tensor) {
      ensure(tensor.type() == held(graph.type(value)), "the interpreter gave a result of the wrong type");
      tensors[value] = std::move(tensor);
    };
    for (size_t i = 0; i < inputs.size(); ++i) define(graph.inputs[i].value, std::move(inputs[i]));
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      Tensors operands;
      for (const ValueId value : node.operands) operands.push_back(tensors[value]);
      Tensors results = evaluate(graph, node, operands);
      for (size_t i = 0; i < node.results.size(); ++i) define(node.results[i], std::move(results[i]));
      for (const auto* values : {&node.operands, &node.results}) {
        for (const ValueId value : *values) {
          if (last_use[value] == id) tensors[value] = {};
        }
      }
    }
    return tensors;
  }

 private:
  DType held(DType dtype) const { return options_.float64 && is_float(dtype) ? DType::F64 : dtype; }
  TensorType held(const TensorType& type) const { return {held(type.dtype), type.shape}; }

  Tensors evaluate(const Graph& graph, const Node& node, const Tensors& in) const {
    namespace r = reference;
    if (node.is_opaque()) {
      throw UserError("node '{}' cannot be run: its op '{}' is not known", graph.origin_name(node),
                      name_of(node.op));
    }
    std::vector<TensorType> types;
    types.reserve(node.results.size());
    for (const ValueId result : node.results) types.push_back(held(graph.type(result)));
    if (types.empty()) return {};
    const TensorType& type = types[0];
    const auto cases = Overloaded{
        [&](const op::Splat& op) { return Tensors{r::splat(op.value, type)}; },
        [&](const op::Iota&) { return Tensors{r::iota(type.shape)}; },
        [&](const op::Constant& op) {
          const Tensor tensor(graph.type(node.result()));
          std::memcpy(tensor.data(), op.bytes.data(), op.bytes.size());
          return Tensors{r::converted(tensor, type.dtype)};
        },
        [&](const op::Alias&) { return in; },
        [&](const op::Reshape&) { return Tensors{r::reshaped(in[0], type.shape)}; },
        [&](const op::Permute& op) { return Tensors{r::permuted(in[0], op.order)}; },
        [&](const op::Broadcast&) { return Tensors{r::broadcast(in[0], type.shape)}; },
        [&](const op::Slice& op) { return Tensors{r::sliced(in[0], op, type.shape[op.dim])}; },
        [&](const op::Restride& op) { return Tensors{r::restrided(in[0], type.shape, op)}; },
        [&](const op::Elementwise& op) {
          return Tensors{r::elementwise({op.fn, held(op.compute)}, in, type)};
        },
        [&](const op::Random& op) { return Tensors{r::random(options_.seed, op.stream, in[0], type.dtype)}; },
        [&](const op::CheckIndex& op) {
          return Tensors{r::checked_index(op, in[0], graph.origin_name(node))};
        },
        [&](const op::Concat& op) { return Tensors{r::concat(in, op.dim, type)}; },
        [&](const op::Insert& op) { return Tensors{r::inserted(in[0], in[1], op)}; },
        [&](const op::Rotate& op) {
          const int64_t kept = type.shape[op.dim] - op.shift;
          const Tensors parts{r::sliced(in[0], {op.dim, kept, 1}, op.shift),
                              r::sliced(in[0], {op.dim, 0, 1}, kept)};
          return Tensors{r::concat(parts, op.dim, type)};
        },
        [&](const op::Gather& op) { return Tensors{r::gather(op, in, type)}; },
        [&](const op::Search&) { return Tensors{r::search(in[0], in[1])}; },
        [&](const op::Scatter& op) { return Tensors{r::scatter(op, in)}; },
        [&](const op::Reduce& op) { return r::reduce(op, in[0], type); },
        [&](const op::ColumnReduce& op) { return r::column_reduce(op, in[0], type); },
        [&](const op::Scan& op) { return Tensors{r::scan(op, in, type.dtype)}; },
        [&](const op::LibraryCall&) { return Tensors{r::matmul(in, type)}; },
        [&](const op::Attention& op) { return r::attention(op.options, options_.seed, in, types); },
        [&](const op::AttentionBackward& op) {
          return r::attention_backward(op.options, options_.seed, in, types);
        },
        [&](const op::Loop& op) { return run_loop(op, in, types); },
    };
    return std::visit(cases, node.op);
  }

  Tensors run_loop(const op::Loop& loop, const Tensors& operands,
                   const std::vector<TensorType>& types) const {
    Tensors results(types.begin(), types.end());
    for (int64_t start = 0; start < loop.extent; start += loop.chunk) {
      const int64_t size = std::min(loop.chunk, loop.extent - start);
      const Graph& body = size == loop.chunk ? *loop.body : *loop.tail;
      Tensors pieces = operands;
      for (size_t i = 0; i < pieces.size(); ++i) {
        if (const int dim = loop.operand_dims[i]; dim != op::kWhole)
          pieces[i] = reference::sliced(operands[i], {dim, start, 1}, size);
      }
      const Tensors values = run(body, std::move(pieces));
      for (size_t i = 0; i < results.size(); ++i) {
        const Tensor& piece = values[body.outputs[i].value];
        if (const int dim = loop.result_dims[i]; dim != op::kWhole) {
          reference::write_part(results[i], piece, {dim, start, 1});
        } else {
          results[i] = reference::elementwise({Fn::Add, types[i].dtype}, {results[i], piece}, types[i]);
        }
      }
    }
    return results;
  }

  const InterpretOptions& options_;
};

}  // namespace

NamedTensors interpret(const Graph& graph, const NamedTensors& inputs, const InterpretOptions& options) {
  const Interpreter interpreter(options);
  Tensors bound;
  for (const GraphInput& input : graph.inputs) bound.push_back(interpreter.bind(graph, input, inputs));
  const Tensors values = interpreter.run(graph, std::move(bound));

  NamedTensors results;
  for (const Update& update : graph.updates) results[graph.values[update.input].name] = values[update.value];
  for (const NamedValue& output : graph.outputs) results[output.name] = values[output.value];
  for (const NamedValue& gradient : graph.gradients)
    results["grad." + gradient.name] = values[gradient.value];
  return results;
}

}  // namespace cutline
