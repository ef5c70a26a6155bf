#include "compiler/format/trace.h"

#include <algorithm>

#include "compiler/format/name_table.h"
#include "compiler/format/spelling.h"
#include "runtime/error.h"

namespace cutline {
namespace {

void add_references(const Argument& argument, std::vector<std::string_view>& names) {
  if (const auto* reference = argument.as<Reference>()) names.emplace_back(reference->name);
  if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& item : *list) add_references(item, names);
  }
}

void add_references(const Call& call, std::vector<std::string_view>& names) {
  for (const Argument& argument : call.args) add_references(argument, names);
  for (const Keyword& keyword : call.kwargs) add_references(keyword.value, names);
}

std::string place(const Trace& trace, int line, std::string_view what) {
  return fmt::format("{}{}{}{}", trace.where, trace.where.empty() ? "" : ": ",
                     line > 0 ? fmt::format("line {}: ", line) : "", what);
}

struct Definition {
  // kNone for an input.
  int call;
  int line;
  // False for the name of a node that names its results separately.
  bool is_value;
};

class Names {
 public:
  explicit Names(const Trace& trace) : trace_(trace), table_(count_names(trace)) {
    for (const TraceInput& input : trace.inputs) define(input, input.name, {kNone, input.line, true});
    for (int index = 0; index < trace.calls.size(); ++index) {
      const Call& call = trace.calls[index];
      const auto namesakes = std::ranges::count(call.results, call.name, &CallResult::name);
      if (namesakes == 0) define(call, call.name, {index, call.line, false});
      for (const CallResult& result : call.results) {
        if (!result.name.empty()) define(call, result.name, {index, call.line, true});
      }
    }
  }

  // The call that makes the value `name`, which `user` mentions.
  template <typename User>
  int producer(std::string_view name, const User& user) const {
    const Definition* found = table_.find(name);
    if (!found || !found->is_value) throw UserError("{}: {}", place_of(trace_, user), why_missing(name));
    return found->call;
  }

  void require_input(std::string_view name, std::string_view section) const {
    if (producer(name, section) != kNone)
      throw UserError("{}: '{}' is not an input", place_of(trace_, section), name);
  }

 private:
  template <typename Owner>
  void define(const Owner& owner, std::string_view name, Definition definition) {
    if (name.empty()) throw UserError("{}: the name is empty", place_of(trace_, owner));
    if (table_.add(name, definition)) return;
    const int line = table_.find(name)->line;
    throw UserError("{}: duplicate name '{}'{}", place_of(trace_, owner), name,
                    line > 0 ? fmt::format(", first defined on line {}", line) : "");
  }

  std::string why_missing(std::string_view name) const {
    if (table_.find(name))
      return fmt::format("'{}' is a node and not a value; use a name from its 'results'", name);
    std::vector<std::string_view> known;
    for (const auto& [other, definition] : table_.entries()) {
      if (definition.is_value) known.push_back(other);
    }
    return fmt::format("unknown name '{}'{}", name, suggestion_for(name, known));
  }

  const Trace& trace_;
  NameTable<Definition> table_;
};

void require_distinct(const Trace& trace, std::vector<std::string_view> names, std::string_view section) {
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end())
    throw UserError("{}: duplicate entry '{}'", place_of(trace, section), *twice);
}

void check_bindings(const Trace& trace, const Names& names, const std::vector<InputBinding>& bindings,
                    std::string_view section) {
  std::vector<std::string_view> inputs;
  for (const InputBinding& binding : bindings) {
    names.require_input(binding.input, section);
    names.producer(binding.value, section);
    inputs.emplace_back(binding.input);
  }
  require_distinct(trace, std::move(inputs), section);
}

void check_interface(const Trace& trace, const Names& names) {
  for (const std::string& output : trace.outputs) names.producer(output, std::string_view("outputs"));
  check_bindings(trace, names, trace.gradients, "gradients");
  check_bindings(trace, names, trace.updates, "updates");
  for (const std::string& input : trace.differentiate) names.require_input(input, "differentiate");
  require_distinct(trace, {trace.differentiate.begin(), trace.differentiate.end()}, "differentiate");
  std::vector<std::string_view> outputs(trace.outputs.begin(), trace.outputs.end());
  std::ranges::sort(outputs);
  for (const TraceInput& input : trace.inputs) {
    if (input.tangent_of.empty() || std::ranges::binary_search(outputs, input.tangent_of)) continue;
    throw UserError("{}: 'tangent_of' names '{}', which is not an output{}", place_of(trace, input),
                    input.tangent_of, suggestion_for(input.tangent_of, outputs));
  }
}

// For call i, the calls that it reads are producers[starts[i]] up to producers[starts[i + 1]].
struct Dependencies {
  std::vector<int> producers, starts{0};
  bool in_order = true;
};

Dependencies dependencies_of(const Trace& trace, const Names& names) {
  Dependencies edges;
  std::vector<std::string_view> references;
  for (int index = 0; index < trace.calls.size(); ++index) {
    references.clear();
    add_references(trace.calls[index], references);
    for (const std::string_view name : references) {
      const int producer = names.producer(name, trace.calls[index]);
      if (producer != kNone) edges.producers.push_back(producer);
      edges.in_order &= producer < index;
    }
    edges.starts.push_back(static_cast<int>(edges.producers.size()));
  }
  return edges;
}

// Each call in `cycle` reads the next, and the last reads the first.
[[noreturn]] void report_cycle(const Trace& trace, std::span<const int> cycle) {
  constexpr size_t kShown = 12;
  std::string path;
  for (const int call : cycle.first(std::min(cycle.size(), kShown))) path += trace.calls[call].name + " -> ";
  if (cycle.size() > kShown) path += fmt::format("({} more) -> ", cycle.size() - kShown);
  const Call& first = trace.calls[cycle.front()];
  throw UserError("{}: the graph has a cycle, in which each node reads the next: {}{}",
                  place_of(trace, first), path, first.name);
}

// Depth first from each call in turn, so a call moves only to get ahead of one that needs it.
std::vector<int> running_order(const Trace& trace, const Dependencies& edges) {
  enum class State : uint8_t { New, Open, Placed };
  std::vector<State> states(trace.calls.size(), State::New);
  std::vector<int> next_edge = edges.starts, order, path;
  for (int root = 0; root < trace.calls.size(); ++root) {
    if (states[root] == State::New) path.push_back(root);
    while (!path.empty()) {
      const int call = path.back();
      states[call] = State::Open;
      if (next_edge[call] == edges.starts[call + 1]) {
        states[call] = State::Placed;
        order.push_back(call);
        path.pop_back();
        continue;
      }
      const int producer = edges.producers[next_edge[call]++];
      if (states[producer] == State::Open)
        report_cycle(trace, {std::ranges::find(path, producer), path.end()});
      if (states[producer] == State::New) path.push_back(producer);
    }
  }
  return order;
}

}  // namespace

std::vector<std::string_view> references_of(const Call& call) {
  std::vector<std::string_view> names;
  add_references(call, names);
  return names;
}

size_t count_names(const Trace& trace) {
  size_t count = trace.inputs.size();
  for (const Call& call : trace.calls) count += call.results.size() + 1;
  return count;
}

std::string place_of(const Trace& trace, const Call& call) {
  return place(trace, call.line, fmt::format("node '{}'", call.name));
}

std::string place_of(const Trace& trace, const TraceInput& input) {
  return place(trace, input.line, fmt::format("input '{}'", input.name));
}

std::string place_of(const Trace& trace, std::string_view section) { return place(trace, 0, section); }

void resolve_names(Trace& trace) {
  const Names names(trace);
  const Dependencies edges = dependencies_of(trace, names);
  check_interface(trace, names);
  if (edges.in_order) return;
  std::vector<Call> sorted;
  sorted.reserve(trace.calls.size());
  for (const int call : running_order(trace, edges)) sorted.push_back(std::move(trace.calls[call]));
  trace.calls = std::move(sorted);
}

}  // namespace cutline
