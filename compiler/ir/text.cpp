#include "compiler/ir/text.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include <fmt/format.h>

#include "compiler/format/json_file.h"
#include "compiler/ir/library_calls.h"
#include "compiler/ir/text_tokens.h"

namespace cutline {
namespace {

using BodyNumbers = std::map<const Graph*, size_t>;

// A name that starts with a digit would pass for a number.
std::string spelled(const std::string& name) {
  const bool is_bare =
      !name.empty() && !is_number(name.substr(0, 1)) && std::ranges::all_of(name, is_word_letter);
  return is_bare ? name : json_quoted(name);
}

std::string spelled(int64_t number) { return std::to_string(number); }

std::string spelled(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string spelled(int number) { return std::to_string(number); }
std::string spelled(const Scalar& scalar) {
  return std::visit([](auto number) { return spelled(number); }, scalar);
}
std::string spelled(DType dtype) { return std::string(name_of(dtype)); }
std::string spelled(Combine combine) { return std::string(name_of(combine)); }

template <typename T>
std::string spelled(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += (text.empty() ? "" : ", ") + spelled(item);
  return "[" + text + "]";
}

// False and empty are left out.
template <typename T>
std::string attribute(std::string_view key, const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? fmt::format(" {}", key) : "";
  } else if constexpr (requires { value.has_value(); }) {
    return value ? attribute(key, *value) : "";
  } else {
    if constexpr (requires { value.empty(); }) {
      if (value.empty()) return "";
    }
    return fmt::format(" {}={}", key, spelled(value));
  }
}

std::string offload_mark(Offload mark) {
  return mark == Offload::Free ? "" : fmt::format(" offload={}", kOffloadWords[static_cast<int>(mark)]);
}

// An elementwise op goes by its function, and a library call by its routine.
std::string_view spelled_name(const Node& node) {
  return routine_of(node) ? routine_of(node)->name : name_of(node.op);
}

std::string attributes_of(const Graph& graph, const Node& node, const BodyNumbers& bodies) {
  std::string text;
  for_each_attribute(
      node.op, Overloaded{
                   [](std::string_view, const Fn&) {},
                   [](std::string_view, const Routine&) {},
                   [&](std::string_view key, const DType& compute) {
                     if (node.results.empty() || compute != arithmetic_type(graph.type(node.result()).dtype))
                       text += attribute(key, compute);
                   },
                   [&](std::string_view key, const std::string& value) {
                     const std::span bytes(reinterpret_cast<const uint8_t*>(value.data()), value.size());
                     text += node.as<op::Constant>() ? fmt::format(" {}=0x{:02x}", key, fmt::join(bytes, ""))
                                                     : attribute(key, value);
                   },
                   [&](std::string_view key, const std::shared_ptr<const Graph>& body) {
                     if (bodies.contains(body.get()))
                       text += fmt::format(" {}={}", key, bodies.at(body.get()));
                   },
                   [&](std::string_view key, const auto& value) { text += attribute(key, value); },
               });
  if (node.recompute != Recompute::Free)
    text += fmt::format(" recompute={}", kMarkWords[static_cast<int>(node.recompute)]);
  return text;
}

std::string node_text(const Graph& graph, const Node& node, const auto& label, const BodyNumbers& bodies) {
  std::string results, operands;
  for (const ValueId value : node.results)
    results +=
        fmt::format("{}{}: {}", results.empty() ? "" : ", ", label(value), to_string(graph.type(value)));
  for (const ValueId value : node.operands) operands += (operands.empty() ? "" : ", ") + label(value);
  return fmt::format("{}{}{}({}){}", results, results.empty() ? "" : " = ", spelled_name(node), operands,
                     attributes_of(graph, node, bodies));
}

// Numbers follow the text and not the graph's ids, so that what is read back prints the same.
class Labels {
 public:
  Labels(char sigil, size_t count) : sigil_(sigil), labels_(count) {}

  // `name` must outlive this.
  const std::string& add(int32_t id, const std::string& name) {
    const int number = added_++;
    if (name.empty()) return labels_[id] = fmt::format("{}{}", sigil_, number);
    const bool is_first = names_.insert(name).second;
    return labels_[id] = sigil_ + spelled(name) + (is_first ? "" : fmt::format("~{}", number));
  }

  // Empty until it is added.
  const std::string& operator()(int32_t id) const { return labels_[id]; }

 private:
  char sigil_;
  std::vector<std::string> labels_;
  std::unordered_set<std::string_view> names_;
  int added_ = 0;
};

class Printer {
 public:
  std::string run(const Graph& graph, const Schedule* schedule) {
    print_bodies_of(graph);
    const Labels labels = print(graph, "graph");
    if (schedule) {
      print_pass(graph, labels, "forward", schedule->forward);
      print_pass(graph, labels, "backward", schedule->backward);
      print_offloading(labels, schedule->offloading);
    }
    return std::move(text_);
  }

 private:
  void line(const std::string& text) { text_.append("  ").append(text).append("\n"); }

  // Each once, before whatever runs it.
  void print_bodies_of(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      const auto* loop = node.as<op::Loop>();
      if (!loop) continue;
      for (const Graph* body : {loop->body.get(), loop->tail.get()}) {
        if (!body || bodies_.contains(body)) continue;
        print_bodies_of(*body);
        print(*body, fmt::format("body {}", bodies_.size()));
        bodies_.emplace(body, bodies_.size());
      }
    }
  }

  Labels print(const Graph& graph, const std::string& title) {
    text_ += title + (graph.name.empty() ? "" : " " + spelled(graph.name)) + "\n";
    Labels values('%', graph.values.size()), origins('@', graph.origins.size());
    for (const GraphInput& input : graph.inputs) {
      const TensorType& type = graph.type(input.value);
      line(fmt::format(
          "{} {}: {}{}{}{}", kRoleWords[static_cast<int>(input.role)],
          values.add(input.value, graph.values[input.value].name), to_string(type),
          input.strides == row_major_strides(type.shape) ? "" : attribute("strides", input.strides),
          attribute("default", input.default_value), attribute("tangent_of", input.tangent_of)));
    }
    for (const Node& node : graph.nodes) {
      if (node.origin != kNone && origins(node.origin).empty()) {
        const Origin& origin = graph.origins[node.origin];
        line("origin " + origins.add(node.origin, origin.name) + attribute("op", origin.op) +
             attribute("scope", origin.scope) + attribute("source", origin.source) +
             attribute("flops", origin.flops) + offload_mark(origin.offload));
      }
      for (const ValueId value : node.results) values.add(value, graph.values[value].name);
      line(node_text(graph, node, values, bodies_) +
           (node.origin == kNone ? "" : " " + origins(node.origin)));
    }
    for (const NamedValue& result : graph.outputs) print_result("output", result, values);
    for (const NamedValue& result : graph.gradients) print_result("gradient", result, values);
    for (const auto& [input, value] : graph.updates)
      line(fmt::format("update {} = {}", values(input), values(value)));
    for (const ValueId input : graph.differentiate) line("differentiate " + values(input));
    return values;
  }

  void print_result(std::string_view kind, const NamedValue& result, const Labels& values) {
    line(fmt::format("{} {} = {}{}{}", kind, spelled(result.name), values(result.value),
                     attribute("strides", result.strides), attribute("accumulated", result.accumulated)));
  }

  void print_pass(const Graph& graph, const Labels& values, std::string_view title,
                  const std::vector<NodeId>& nodes) {
    text_.append(title).append("\n");
    for (const NodeId id : nodes) {
      const Node& node = graph.nodes[id];
      line(fmt::format("run {}  // {}", node.results.empty() ? std::to_string(id) : values(node.result()),
                       spelled_name(node)));
    }
  }

  void print_offloading(const Labels& values, const Offloading& offloading) {
    if (offloading.values.empty()) return;
    text_ += "offload" + (offloading.peak == Offloading::kAnyPeak ? "" : attribute("peak", offloading.peak)) +
             "\n";
    for (const ValueId value : offloading.values) line("copy " + values(value));
  }

  std::string text_;
  BodyNumbers bodies_;
};

}  // namespace

std::string to_text(const Graph& graph) { return Printer().run(graph, nullptr); }

std::string to_text(const Graph& graph, const Schedule& schedule) { return Printer().run(graph, &schedule); }

std::string to_text(const Graph& graph, const Node& node) {
  const auto label = [&](ValueId value) {
    const std::string& name = graph.values[value].name;
    return "%" + (name.empty() ? std::to_string(value) : spelled(name));
  };
  return node_text(graph, node, label, {});
}

}  // namespace cutline
