// Every kernel's form of attention is op::Attention. They differ in argument names and in extra results.
#include <cmath>

#include "compiler/aten/ops/family.h"

namespace cutline::aten {
namespace {

enum class Kernel : uint8_t { Any, Flash };

struct Operands {
  // As op::Attention takes them.
  ValueId query, key, value, mask = kNone;
  op::AttentionOptions options;
  // The query's shape before its leading dimensions were folded into [B, H], less the last dimension.
  Shape rows;
};

// [..., heads, rows, columns] as [B, heads, rows, columns], where B covers all of `batch`.
ValueId folded(Site& site, ValueId value, const Shape& batch, std::span<const int64_t> tail) {
  Shape whole = batch, shape{element_count(batch)};
  whole.insert(whole.end(), tail.begin(), tail.end());
  shape.insert(shape.end(), tail.begin(), tail.end());
  return site.reshape(site.broadcast(value, whole), shape);
}

ValueId additive(Site& site, ValueId mask, DType dtype) {
  if (site.dtype(mask) == DType::Bool)
    return site.map(Fn::Select, {mask, site.real(0), site.real(-kInfinity)}, dtype);
  if (!is_float(site.dtype(mask)))
    throw UserError("a mask must be bool or float, not {}", to_string(site.type(mask)));
  return mask;
}

// The flash kernel lines the last query up with the last key, where op::Attention lines up the first ones.
ValueId trailing_causal_mask(Site& site, int64_t queries, int64_t keys) {
  const Term reach = site.term(site.iota_along(0, queries, 2)) + (keys - queries);
  return (site.term(site.iota_along(1, keys, 2)) <= reach).value();
}

Operands operands_of(Site& site, Kernel kernel) {
  const ValueId given[] = {site.tensor("query"), site.tensor("key"), site.tensor("value")};
  const DType dtype = require_float(site.dtype(given[0]));
  Shape batch, tails[3];
  int rank = 0;
  for (int i = 0; i < 3; ++i) {
    require_rank(site, given[i], 2);
    require_same_dtype(site.type(given[0]), site.type(given[i]));
    Shape shape = site.shape(given[i]);
    rank = std::max(rank, site.rank(given[i]));
    if (shape.size() == 2) shape.insert(shape.begin(), 1);
    batch = broadcast_shapes(batch, {shape.begin(), shape.end() - 3});
    tails[i].assign(shape.end() - 3, shape.end());
  }
  auto& [q, k, v] = tails;
  if (k[0] == 1 || v[0] == 1) k[0] = v[0] = k[0] * v[0];
  if (q[0] == 1) q[0] = k[0];
  const bool may_group = k[0] == 1 || !site.has("enable_gqa") || site.flag("enable_gqa");
  if (k[0] != v[0] || (q[0] != k[0] && (!may_group || k[0] == 0 || q[0] % k[0] != 0)) || q[2] != k[2] ||
      k[1] != v[1]) {
    throw UserError("query {}, key {} and value {} do not fit together{}", to_string(site.type(given[0])),
                    to_string(site.type(given[1])), to_string(site.type(given[2])),
                    q[0] != k[0] && !may_group ? "; for grouped heads, set 'enable_gqa'" : "");
  }

  Operands operands{folded(site, given[0], batch, q), folded(site, given[1], batch, k),
                    folded(site, given[2], batch, v)};
  operands.options = {.scale = site.has("scale")
                                   ? site.number("scale")
                                   : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(q[2], 1))),
                      .causal = site.flag("is_causal"),
                      .dropout = probability_of(site, "dropout_p")};
  ValueId mask = site.tensor(site.has("attn_mask") ? "attn_mask" : "attn_bias");
  if (kernel == Kernel::Flash && operands.options.causal && q[1] != k[1]) {
    mask = trailing_causal_mask(site, q[1], k[1]);
    operands.options.causal = false;
  }
  if (mask != kNone)
    operands.mask = folded(site, additive(site, mask, dtype), batch, Shape{q[0], q[1], k[1]});
  operands.rows = batch;
  if (rank > 2) operands.rows.push_back(q[0]);
  operands.rows.push_back(q[1]);
  return operands;
}

std::vector<ValueId> attend(Site& site, Operands& operands) {
  // Without dropout the stream stays 0, so that equal calls can be merged.
  if (operands.options.dropout > 0) operands.options.stream = site.stream();
  const TensorType query = site.type(operands.query);
  std::vector<ValueId> inputs{operands.query, operands.key, operands.value};
  if (operands.mask != kNone) inputs.push_back(operands.mask);
  return site.add(op::Attention{operands.options}, std::move(inputs),
                  {{query.dtype, resized(query.shape, 3, site.shape(operands.value)[3])},
                   {arithmetic_type(query.dtype), {query.shape.begin(), query.shape.end() - 1}}});
}

ValueId unfolded(Site& site, ValueId output, Shape rows) {
  rows.push_back(site.shape(output).back());
  return site.reshape(output, std::move(rows));
}

Results attention(Site& site) {
  Operands operands = operands_of(site, Kernel::Any);
  return {unfolded(site, attend(site, operands)[0], operands.rows)};
}

// The efficient kernel pads the rows of its log-sum-exp, or leaves it empty, and cuDNN adds a dimension.
ValueId as_declared(Site& site, ValueId log_sum_exp, const Shape& rows) {
  const Shape wanted = site.declared(1).shape.value_or(rows), own = site.shape(log_sum_exp);
  if (wanted.size() == 3 && wanted != own && wanted == resized(own, 2, wanted[2])) {
    if (wanted[2] < own[2]) return wanted[2] == 0 ? site.slice(log_sum_exp, 2, 0, 0) : log_sum_exp;
    return site.insert(zeros(site, {site.dtype(log_sum_exp), wanted}), log_sum_exp, 2, 0);
  }
  return site.reshape(log_sum_exp, element_count(wanted) == element_count(rows) ? wanted : rows);
}

// Results after the second are bookkeeping that only the kernel's own backward reads. Here they are zeros.
template <Kernel Which, size_t Count>
Results traced(Site& site) {
  if (site.flag("return_debug_mask")) throw Unsupported("the debug mask cannot be computed");
  Operands operands = operands_of(site, Which);
  const std::vector<ValueId> values = attend(site, operands);
  Results results{unfolded(site, values[0], operands.rows), as_declared(site, values[1], operands.rows)};
  for (size_t index = 2; index < std::min(Count, site.declared_count()); ++index) {
    const CallResult& declared = site.declared(index);
    const TensorType type{declared.dtype.value_or(DType::I64), declared.shape.value_or(Shape{})};
    results.push_back(site.wants(index) ? zeros(site, type) : kNone);
  }
  return results;
}

// The forward call is the one that made the log-sum-exp.
int64_t forward_stream(const Graph& graph, ValueId log_sum_exp) {
  for (const Node* node = graph.producer(log_sum_exp); node;) {
    if (const auto* forward = node->as<op::Attention>()) return forward->options.stream;
    if (node->kind() != OpKind::View && !node->as<op::Insert>() && !is_copy(graph, *node)) break;
    node = graph.producer(node->operands.back());
  }
  throw Unsupported("with dropout, 'logsumexp' must come from a forward call in this graph");
}

ValueId saved_log_sum_exp(Site& site, const Shape& rows) {
  ValueId saved = site.tensor("logsumexp");
  if (site.rank(saved) == 3 && site.shape(saved)[2] > rows[2]) saved = site.slice(saved, 2, 0, rows[2]);
  return site.convert(site.reshape(saved, rows), arithmetic_type(site.dtype(site.self())));
}

template <Kernel Which, size_t Count>
Results backward(Site& site) {
  for (const std::string_view name : {"query", "key", "value"}) {
    if (site.rank(site.tensor(name)) != 4) throw Unsupported("'{}' must have rank 4", name);
  }
  Operands operands = operands_of(site, Which);
  if (operands.options.dropout > 0)
    operands.options.stream = forward_stream(site.graph(), site.tensor("logsumexp"));
  std::vector<ValueId> inputs{site.self(),    operands.query,     operands.key,
                              operands.value, site.tensor("out"), saved_log_sum_exp(site, operands.rows)};
  std::vector<TensorType> types{site.type(operands.query), site.type(operands.key),
                                site.type(operands.value)};
  if (operands.mask != kNone) inputs.push_back(operands.mask);
  if (Count > 3 && site.wants(3) && operands.mask != kNone) types.push_back(site.type(operands.mask));
  Results results = site.add(op::AttentionBackward{operands.options}, std::move(inputs), std::move(types));
  results.resize(Count, kNone);
  return results;
}

constexpr OpRow kRows[] = {
    {"scaled_dot_product_attention",
     "tensor query, tensor key, tensor value, tensor? attn_mask, number dropout_p=0.0, "
     "bool is_causal=false, *, number? scale, bool enable_gqa=false",
     attention},
    {"_scaled_dot_product_flash_attention_for_cpu",
     "tensor query, tensor key, tensor value, number dropout_p=0.0, bool is_causal=false, *, "
     "tensor? attn_mask, number? scale",
     traced<Kernel::Any, 2>},
    {"_scaled_dot_product_flash_attention_for_cpu_backward",
     "tensor grad_out, tensor query, tensor key, tensor value, tensor out, tensor logsumexp, "
     "number dropout_p, bool is_causal, *, tensor? attn_mask, number? scale",
     backward<Kernel::Any, 3>},
    {"_scaled_dot_product_flash_attention",
     "tensor query, tensor key, tensor value, number dropout_p=0.0, bool is_causal=false, "
     "bool return_debug_mask=false, *, number? scale",
     traced<Kernel::Flash, 9>},
    {"_scaled_dot_product_flash_attention_backward",
     "tensor grad_out, tensor query, tensor key, tensor value, tensor out, tensor logsumexp, any cum_seq_q, "
     "any cum_seq_k, any max_q, any max_k, number dropout_p, bool is_causal, any philox_seed, "
     "any philox_offset, *, number? scale",
     backward<Kernel::Flash, 3>},
    {"_scaled_dot_product_efficient_attention",
     "tensor query, tensor key, tensor value, tensor? attn_bias, bool compute_log_sumexp, "
     "number dropout_p=0.0, bool is_causal=false, *, number? scale",
     traced<Kernel::Any, 4>},
    {"_scaled_dot_product_efficient_attention_backward",
     "tensor grad_out_, tensor query, tensor key, tensor value, tensor? attn_bias, tensor out, "
     "tensor logsumexp, any philox_seed, any philox_offset, number dropout_p, any grad_input_mask, "
     "bool is_causal=false, *, number? scale",
     backward<Kernel::Any, 4>},
    {"_scaled_dot_product_cudnn_attention",
     "tensor query, tensor key, tensor value, tensor? attn_bias, bool compute_log_sumexp, "
     "number dropout_p=0.0, bool is_causal=false, bool return_debug_mask=false, *, number? scale",
     traced<Kernel::Any, 9>},
    {"_scaled_dot_product_cudnn_attention_backward",
     "tensor grad_out, tensor query, tensor key, tensor value, tensor out, tensor logsumexp, "
     "any philox_seed, any philox_offset, tensor? attn_bias, any cum_seq_q, any cum_seq_k, any max_q, "
     "any max_k, number dropout_p, bool is_causal, *, number? scale",
     backward<Kernel::Any, 3>},
};

}  // namespace

Family attention_ops() { return {"Attention", kRows}; }

}  // namespace cutline::aten
