#include "compiler/aten/lower.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/aten/opaque.h"
#include "compiler/aten/site.h"
#include "compiler/aten/streams.h"
#include "compiler/format/graph_json.h"
#include "compiler/ir/contracts.h"

namespace cutline {
namespace {

using aten::Overload;
using aten::Results;

Origin origin_of(const Call& call) {
  const std::string_view plain = aten::plain_name(call.op);
  return {call.name,   call.op.substr(plain.data() - call.op.data()),
          call.scope,  call.source,
          call.flops,  0,
          call.varies, call.offload};
}

void check_declared_type(const CallResult& result, const TensorType& type) {
  if (result.shape && *result.shape != type.shape) {
    throw UserError("'{}' is declared with shape {}, but the op gives {}", result.name,
                    to_string(*result.shape), to_string(type));
  }
  if (result.dtype && *result.dtype != type.dtype) {
    throw UserError("'{}' is declared with dtype {}, but the op gives {}", result.name,
                    name_of(*result.dtype), to_string(type));
  }
  if (!result.strides.empty() && result.strides.size() != type.shape.size())
    throw UserError("strides {} do not have the rank of {}", to_string(result.strides), to_string(type));
  if (type.rank() > kMostRank)
    throw UserError("'{}' has rank {}, and the limit is {}", result.name, type.rank(), kMostRank);
}

Strides strides_in(const std::map<std::string, Strides>& wanted, const std::string& name) {
  const auto found = wanted.find(name);
  return found == wanted.end() ? Strides() : found->second;
}

class Lowerer {
 public:
  explicit Lowerer(const Trace& trace) : trace_(trace), scope_{NameTable<ValueId>(count_names(trace))} {
    // Measured on traced transformers, where a call is 1.1 to 1.4 nodes.
    const size_t expected = trace.inputs.size() + trace.calls.size() * 3 / 2;
    graph_.nodes.reserve(expected);
    graph_.values.reserve(expected);

    scope_.builds_backward = !trace.differentiate.empty();
    graph_.name = trace.name;
    for (const Call& call : trace.calls) {
      Origin origin = origin_of(call);
      if (const auto known = trace.workspaces.find(call.name); known != trace.workspaces.end())
        origin.workspace_bytes = known->second;
      if (const auto known = trace.workspaces_in_pieces.find(call.name);
          known != trace.workspaces_in_pieces.end())
        origin.workspace_in_pieces = known->second;
      graph_.origins.push_back(std::move(origin));
    }
  }

  Graph run() {
    for (const TraceInput& input : trace_.inputs) add_input(input);
    for (const InputBinding& update : trace_.updates) copy_before_update(update.input);
    for (int index = 0; index < trace_.calls.size(); ++index) {
      try {
        lower_call(index);
      } catch (const UserError& error) {
        const Call& call = trace_.calls[index];
        throw LoweringError(call.name,
                            fmt::format("{} ({}): {}", place_of(trace_, call), call.op, error.what()));
      }
    }
    connect_results();
    check_forward_needs_no_tangent();
    aten::number_streams(graph_);
    return std::move(graph_);
  }

 private:
  void add_input(const TraceInput& input) {
    if (input.type.rank() > kMostRank)
      throw UserError("{}: the rank is above the limit of {}", place_of(trace_, input), kMostRank);
    const ValueId value = builder_.input(input.name, input.type, input.role, input.strides);
    graph_.inputs.back().tangent_of = input.tangent_of;
    graph_.values[value].sizes = input.sizes;
    if (!scope_.values.add(input.name, value)) throw UserError("{}: duplicate name", place_of(trace_, input));
    if (!input.strides.empty()) scope_.strides[value] = &input.strides;
  }

  // From here on the input's name stands for the copy.
  void copy_before_update(std::string_view name) {
    const ValueId input = input_named(name, "updates");
    const std::string copy_name = fmt::format("{}.before", name);
    builder_.set_origin(static_cast<OriginId>(graph_.origins.size()), Recompute::Never);
    graph_.origins.push_back({.name = copy_name, .op = "clone"});
    const ValueId copy = builder_.copy(input);
    graph_.values[copy].name = copy_name;
    scope_.values.replace(name, copy);
    if (scope_.strides.contains(input)) scope_.strides[copy] = scope_.strides[input];
  }

  void lower_call(int index) {
    const Call& call = trace_.calls[index];
    const std::string_view name = aten::plain_name(call.op);
    const std::span<const Overload> overloads = aten::overloads_of(name);
    if (overloads.empty() && !aten::has_result_types(call)) {
      const std::string suggestion = aten::suggest_op(name);
      throw UserError(
          "unknown op '{}'{} To plan around an op that Cutline lacks, give its 'dtype' and 'shape'", call.op,
          suggestion.empty() ? "." : suggestion);
    }
    first_node_ = static_cast<NodeId>(graph_.nodes.size());
    first_value_ = static_cast<ValueId>(graph_.values.size());
    if (!overloads.empty()) {
      try {
        return lower_known(index, choose(call, overloads));
      } catch (const aten::Unsupported& error) {
        if (!aten::has_result_types(call))
          throw UserError("{}. To plan around the node, give its 'dtype' and 'shape'", error.what());
        graph_.nodes.resize(first_node_);
        graph_.values.resize(first_value_);
      }
    }
    const Results results = aten::lower_as_opaque(graph_, scope_, call, index);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != kNone) name_result(call.results[i], results[i]);
    }
  }

  const Overload& choose(const Call& call, std::span<const Overload> overloads) {
    std::optional<aten::Mismatch> nearest;
    std::string_view signature;
    for (const Overload& overload : overloads) {
      auto mismatch = overload.signature->bind(call, arguments_);
      if (!mismatch) return overload;
      if (nearest && nearest->progress >= mismatch->progress) continue;
      nearest = std::move(mismatch);
      signature = overload.row->signature;
    }
    if (nearest->needs_constant) throw aten::Unsupported("{}", nearest->cause);
    throw UserError("{} (the arguments are: {})", nearest->cause, signature);
  }

  void lower_known(int index, const Overload& overload) {
    const Call& call = trace_.calls[index];
    aten::Site site(graph_, scope_, call, index, *overload.signature, arguments_);
    const Results results = overload.row->lower(site);
    check_new_nodes();
    if (results.size() != call.results.size()) {
      throw UserError("the op gives {} result{}, and the node names {}; list each in 'results', or put null",
                      results.size(), results.size() == 1 ? "" : "s", call.results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const CallResult& declared = call.results[i];
      if (declared.name.empty()) continue;
      ValueId value = results[i];
      if (value == kNone) throw UserError("with these arguments the op does not give '{}'", declared.name);
      if (overload.is_view && !is_unclaimed(value)) value = site.alias(value);
      if (!overload.is_view && !owns_storage(value, call.recompute)) value = site.copy(value);
      check_declared_type(declared, graph_.type(value));
      name_result(declared, value);
    }
  }

  // Operands that no lowering objects to may still be of a kind on which a primitive is not defined.
  void check_new_nodes() const {
    for (const Node& node : std::span(graph_.nodes).subspan(first_node_)) {
      const char* rule = broken_contract(graph_, node);
      if (!rule) continue;
      if (const auto* elementwise = node.as<op::Elementwise>(); elementwise && elementwise->fn != Fn::Select)
        throw UserError("the op is not defined on {} tensors", name_of(elementwise->compute));
      std::string types;
      for (const ValueId operand : node.operands) types += " " + to_string(graph_.type(operand));
      throw UserError("{}, which fails for{}", rule, types);
    }
  }

  bool is_unclaimed(ValueId value) const {
    return value >= first_value_ && graph_.values[value].name.empty();
  }

  // Whether the value covers, exactly, storage that this call made and that no other result has taken.
  bool owns_storage(ValueId value, Recompute mark) {
    const int64_t elements = graph_.type(value).elements();
    const bool direct = is_unclaimed(value) && graph_.producer(value)->kind() != OpKind::View;
    while (is_unclaimed(value) && graph_.producer(value)->kind() == OpKind::View) {
      if (graph_.produced_by<op::Alias>(value) && graph_.produced_by<op::Alias>(value)->stops_gradient)
        return false;
      value = graph_.producer(value)->operands[0];
      if (graph_.type(value).elements() != elements) return false;
    }
    if (!is_unclaimed(value) || viewed_.contains(value)) return false;
    if (!direct) viewed_.insert(value);
    const bool must_keep = mark == Recompute::Never || mark == Recompute::Avoid;
    return !must_keep || graph_.producer(value)->kind() != OpKind::Generator;
  }

  void name_result(const CallResult& result, ValueId value) {
    graph_.values[value].name = result.name;
    graph_.values[value].sizes = result.sizes;
    if (!scope_.values.add(result.name, value)) throw UserError("duplicate name '{}'", result.name);
    if (!result.strides.empty()) scope_.strides[value] = &result.strides;
  }

  ValueId value_named(std::string_view name, std::string_view section) const {
    const ValueId* found = scope_.values.find(name);
    if (!found) throw UserError("{}: unknown name '{}'", place_of(trace_, section), name);
    return *found;
  }

  ValueId input_named(std::string_view name, std::string_view section) const {
    const ValueId value = value_named(name, section);
    const Node* node = graph_.producer(value);
    if (node && node->origin < trace_.calls.size())
      throw UserError("{}: '{}' is not an input", place_of(trace_, section), name);
    return node ? node->operands[0] : value;
  }

  [[noreturn]] void report_misfit(const InputBinding& binding, std::string_view section) const {
    throw UserError("{}: '{}' is {}, which does not fit the input '{}', {}", place_of(trace_, section),
                    binding.value, to_string(graph_.type(value_named(binding.value, section))), binding.input,
                    to_string(graph_.type(input_named(binding.input, section))));
  }

  void connect_results() {
    for (const std::string& name : trace_.outputs)
      graph_.outputs.push_back({name, value_named(name, "outputs"), strides_in(trace_.output_strides, name)});
    for (const InputBinding& binding : trace_.gradients) {
      const ValueId value = value_named(binding.value, "gradients");
      if (graph_.type(value).shape != graph_.type(input_named(binding.input, "gradients")).shape)
        report_misfit(binding, "gradients");
      graph_.gradients.push_back({binding.input, value, strides_in(trace_.gradient_strides, binding.input)});
      graph_.gradients.back().taken_early =
          std::ranges::count(trace_.gradients_taken_early, binding.input) > 0;
    }
    for (const InputBinding& binding : trace_.updates) {
      const Update update{input_named(binding.input, "updates"), value_named(binding.value, "updates")};
      if (graph_.type(update.input) != graph_.type(update.value)) report_misfit(binding, "updates");
      if (scope_.values.find(binding.input + ".before")) {
        throw UserError("{}: the name '{}.before' is reserved for the old contents of '{}'",
                        place_of(trace_, "updates"), binding.input, binding.input);
      }
      graph_.updates.push_back(update);
    }
    for (const std::string& name : trace_.differentiate) {
      const ValueId input = input_named(name, "differentiate");
      if (!is_float(graph_.type(input).dtype)) {
        throw UserError("{}: '{}' is {}, and only floats have gradients", place_of(trace_, "differentiate"),
                        name, to_string(graph_.type(input)));
      }
      graph_.differentiate.push_back(input);
    }
  }

  void check_forward_needs_no_tangent() const {
    const std::vector<bool> late = depends_on_tangent(graph_);
    const auto check = [&](ValueId value, std::string_view section) {
      if (!late[value]) return;
      throw UserError("{}: '{}' depends on a tangent, so the forward pass cannot compute it",
                      place_of(trace_, section), graph_.label(value));
    };
    for (const NamedValue& output : graph_.outputs) check(output.value, "outputs");
    for (const Update& update : graph_.updates) {
      check(update.input, "updates");
      check(update.value, "updates");
    }
  }

  const Trace& trace_;
  Graph graph_;
  Builder builder_{graph_};
  aten::Scope scope_;

  // Of the call being lowered.
  std::vector<const Argument*> arguments_;
  NodeId first_node_ = 0;
  ValueId first_value_ = 0;
  // Nameless values whose storage belongs to a named view.
  std::unordered_set<ValueId> viewed_;
};

}  // namespace

Graph lower(const Trace& trace) { return Lowerer(trace).run(); }

}  // namespace cutline
