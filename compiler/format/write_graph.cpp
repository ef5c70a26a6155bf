#include <cmath>

#include <fmt/core.h>

#include "compiler/format/graph_json.h"
#include "compiler/format/json_file.h"

namespace cutline {
namespace {

template <typename Items, typename Write>
std::string joined(const Items& items, const Write& write, std::string_view separator = ", ") {
  std::string text;
  for (const auto& item : items) {
    if (!text.empty()) text += separator;
    text += write(item);
  }
  return text;
}

// 2.0 keeps its point: it promotes an integer tensor, and 2 does not.
std::string real_text(double value) {
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string list_text(const Argument::List& list) {
  return "[" + joined(list, [](const Argument& item) { return to_string(item); }) + "]";
}

std::string field(std::string_view key, std::string_view json) {
  return fmt::format(", \"{}\": {}", key, json);
}

std::string optional_text(std::string_view key, std::string_view text) {
  return text.empty() ? "" : field(key, json_quoted(text));
}

std::string type_fields(const CallResult& result) {
  std::string text;
  if (result.dtype) text += optional_text("dtype", name_of(*result.dtype));
  if (result.shape) text += field("shape", to_string(*result.shape));
  if (!result.strides.empty()) text += field("strides", to_string(result.strides));
  return text;
}

std::string named(std::string_view name, std::string_view fields) {
  return fmt::format("{{\"name\": {}{}}}", json_quoted(name), fields);
}

std::string input_text(const TraceInput& input) {
  return named(input.name, optional_text("role", kRoleNames[static_cast<int>(input.role)]) +
                               type_fields({"", input.type.dtype, input.type.shape, input.strides}) +
                               optional_text("tangent_of", input.tangent_of));
}

std::string result_text(const CallResult& result) {
  return result.name.empty() ? "null" : named(result.name, type_fields(result));
}

std::string keyword_text(const Keyword& keyword) {
  return json_quoted(keyword.name) + ": " + to_string(keyword.value);
}

std::string call_text(const Call& call) {
  std::string text = field("op", json_quoted(call.op)) + field("args", list_text(call.args));
  if (!call.kwargs.empty()) text += field("kwargs", "{" + joined(call.kwargs, keyword_text) + "}");
  const bool single = call.results.size() == 1 && call.results[0].name == call.name;
  text +=
      single ? type_fields(call.results[0]) : field("results", "[" + joined(call.results, result_text) + "]");
  text += optional_text("scope", call.scope) + optional_text("source", call.source);
  if (call.flops) text += field("flops", std::to_string(*call.flops));
  if (call.recompute != Recompute::Free)
    text += optional_text("recompute", kRecomputeNames[static_cast<int>(call.recompute)]);
  if (call.offload != Offload::Free)
    text += optional_text("offload", kOffloadNames[static_cast<int>(call.offload)]);
  return named(call.name, text);
}

std::string binding_text(const InputBinding& binding) {
  return json_quoted(binding.input) + ": " + json_quoted(binding.value);
}

}  // namespace

std::string to_string(const Argument& argument) {
  return std::visit(Overloaded{[](std::monostate) { return std::string("null"); },
                               [](bool value) { return std::string(value ? "true" : "false"); },
                               [](int64_t value) { return std::to_string(value); },
                               [](double value) { return real_text(value); },
                               [](const std::string& text) { return json_quoted(text); },
                               [](const Reference& reference) { return json_quoted("%" + reference.name); },
                               [](const Argument::List& list) { return list_text(list); }},
                    argument.value);
}

std::string write_trace(const Trace& trace) {
  std::string text = fmt::format("{{\"format\": \"cutline-graph\", \"version\": {}{}", kGraphFormatVersion,
                                 optional_text("name", trace.name));
  text += ",\n\"inputs\": [\n  " + joined(trace.inputs, input_text, ",\n  ") + "\n]";
  text += ",\n\"nodes\": [\n  " + joined(trace.calls, call_text, ",\n  ") + "\n]";
  text += ",\n\"outputs\": [" + joined(trace.outputs, json_quoted) + "]";
  if (!trace.updates.empty()) text += ",\n\"updates\": {" + joined(trace.updates, binding_text) + "}";
  if (trace.differentiate.empty()) {
    text += ",\n\"gradients\": {" + joined(trace.gradients, binding_text) + "}";
  } else {
    text += ",\n\"differentiate\": [" + joined(trace.differentiate, json_quoted) + "]";
  }
  return text + "}\n";
}

}  // namespace cutline
