// Reads a graph's text form.
#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>
#include <unordered_map>

#include "compiler/format/encoding.h"
#include "compiler/format/graph_json.h"
#include "compiler/format/spelling.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/contracts.h"
#include "compiler/ir/library_calls.h"
#include "compiler/ir/text.h"
#include "compiler/ir/text_tokens.h"
#include "compiler/ir/verify.h"
#include "runtime/error.h"
#include "runtime/verify_program.h"

namespace cutline {
namespace {

template <typename Number, typename... Base>
Number number_of(std::string_view word, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number, base...);
  if (error == std::errc() && end == word.end()) return number;
  throw UserError("'{}' is not a {}number in range", word, std::is_integral_v<Number> ? "whole " : "");
}

size_t index_in(std::span<const std::string_view> words, std::string_view word, std::string_view kind) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) throw UserError("unknown {} '{}'{}", kind, word, suggestion_for(word, words));
  return found - words.begin();
}

template <typename... Ops>
void add_ops(std::vector<Op>& ops, const std::variant<Ops...>* /*any*/) {
  (ops.emplace_back(Ops{}), ...);
}

// Every op by its name in the text, with its other attributes zero.
struct OpNames {
  OpNames() {
    add_ops(ops, static_cast<Op*>(nullptr));
    std::erase_if(ops, [](const Op& op) {
      return std::holds_alternative<op::Elementwise>(op) || std::holds_alternative<op::LibraryCall>(op);
    });
    for (size_t fn = 0; fn < std::size(kFnTable); ++fn)
      ops.emplace_back(op::Elementwise{static_cast<Fn>(fn)});
    for (size_t row = 0; row < routines().size(); ++row)
      ops.emplace_back(op::LibraryCall{static_cast<Routine>(row)});
    for (const Op& op : ops) names.push_back(name_of(op));
  }

  std::vector<Op> ops;
  std::vector<std::string_view> names;
};

std::string from_hex(std::string_view digits) {
  if (!digits.starts_with("0x") || digits.size() % 2 != 0)
    throw UserError("bytes are 0x, and two hex digits each");
  std::string bytes;
  for (size_t at = 2; at < digits.size(); at += 2)
    bytes += static_cast<char>(number_of<uint8_t>(digits.substr(at, 2), 16));
  return bytes;
}

void check_strides(const TensorType& type, const Strides& strides) {
  constexpr double kMostSpan = 0x1p56;
  if (strides.size() != type.shape.size())
    throw UserError("{} needs one stride for each dimension", to_string(type));
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (strides[dim] < 0 ||
        static_cast<double>(strides[dim]) * static_cast<double>(type.shape[dim]) > kMostSpan)
      throw UserError("the stride {} is out of range", strides[dim]);
  }
}

// "%x", "%x~7" for a second of that name, or "%7" for one with none.
struct Label {
  std::string name, spelling;
};

class Reader {
 public:
  void read_line(std::string_view line) {
    in_ = Tokens(line);
    if (in_.at_end()) return;
    Tokens ahead = in_;
    const std::string_view first = ahead.next_is('%') ? "" : ahead.word();
    if (first.empty() || ahead.next_is('(')) {
      read_node();
    } else {
      in_ = ahead;
      read_statement(first);
    }
    if (!in_.at_end()) in_.refuse("the end of the line");
  }

  GraphText finish() {
    if (!is_main_) throw UserError("the text has no line that starts with 'graph'");
    close_graph();
    return {std::move(*graph_), std::move(schedule_)};
  }

 private:
  struct Body {
    std::shared_ptr<const Graph> graph;
    int depth;
  };

  void read_statement(std::string_view first) {
    constexpr std::string_view kWords[] = {"graph",   "body",     "input",    "parameter", "tangent",
                                           "origin",  "output",   "gradient", "update",    "differentiate",
                                           "forward", "backward", "run",      "offload",   "copy"};
    index_in(kWords, first, "word");
    if (first == "graph" || first == "body") return open_graph(first == "graph");
    if (first == "origin") return read_origin();
    if (first == "output") return read_result(graph().outputs);
    if (first == "gradient") return read_result(graph().gradients);
    if (first == "differentiate") return graph().differentiate.push_back(value());
    if (first == "update") return read_update();
    if (first == "forward" || first == "backward") return open_pass(first == "forward");
    if (first == "run") return read_run();
    if (first == "offload") return read_attributes([&](auto each) { each("peak", offloading().peak); });
    if (first == "copy") return offloading().values.push_back(value());
    read_input(static_cast<Role>(index_in(kRoleWords, first, "word")));
  }

  Graph& graph() {
    if (!graph_) throw UserError("the text must start with 'graph' or 'body'");
    return *graph_;
  }

  void open_graph(bool is_main) {
    if (is_main_) throw UserError("there is one graph, and it comes after the bodies");
    if (graph_) {
      close_graph();
      bodies_.push_back({graph_, depth_});
    }
    if (!is_main && number_of<size_t>(in_.word()) != bodies_.size())
      throw UserError("bodies are numbered in order, so this one is {}", bodies_.size());
    graph_ = std::make_shared<Graph>();
    if (!in_.at_end()) graph_->name = in_.name();
    is_main_ = is_main;
    depth_ = 0;
    values_.clear();
    origins_.clear();
  }

  void close_graph() {
    if (const std::optional<std::string> rule = broken_rule(*graph_))
      throw UserError("above here, {}", *rule);
  }

  void open_pass(bool is_forward) {
    if (!is_main_) throw UserError("a schedule comes after the graph");
    if (!schedule_) schedule_.emplace();
    pass_ = is_forward ? &schedule_->forward : &schedule_->backward;
  }

  Offloading& offloading() {
    if (!schedule_) throw UserError("'offload' and 'copy' come after a schedule's passes");
    return schedule_->offloading;
  }

  void read_run() {
    if (!pass_) throw UserError("'run' comes after 'forward' or 'backward'");
    const NodeId id = in_.next_is('%') ? graph().values[value()].producer : number_of<NodeId>(in_.word());
    if (id < 0 || id >= std::ssize(graph().nodes)) throw UserError("that is not a node");
    pass_->push_back(id);
  }

  Label label(char sigil) {
    in_.expect(sigil);
    const bool is_quoted = in_.next_is('"');
    std::string name = in_.name();
    if (!is_quoted && is_number(name)) return {"", sigil + name};
    const std::string repeat = in_.take('~') ? fmt::format("~{}", in_.word()) : "";
    return {name, fmt::format("{}'{}'{}", sigil, name, repeat)};
  }

  using Ids = std::unordered_map<std::string, int32_t>;

  static void define(Ids& ids, const Label& label, size_t id) {
    if (!ids.emplace(label.spelling, id).second) throw UserError("{} is defined twice", label.spelling);
  }

  static int32_t find(const Ids& ids, const Label& label) {
    const auto found = ids.find(label.spelling);
    if (found == ids.end()) throw UserError("{} is not defined above", label.spelling);
    return found->second;
  }

  ValueId value() { return find(values_, label('%')); }

  std::pair<Label, TensorType> declaration() {
    Label name = label('%');
    in_.expect(':');
    TensorType type;
    read(type.dtype);
    read(type.shape);
    if (type.rank() > kMostRank || std::ranges::any_of(type.shape, [](int64_t size) { return size < 0; }))
      throw UserError("a shape has at most {} sizes, and none is negative", kMostRank);
    element_count(type.shape);
    return {std::move(name), std::move(type)};
  }

  void read_input(Role role) {
    const auto [name, type] = declaration();
    define(values_, name, Builder(graph()).input(name.name, type, role));
    GraphInput& input = graph().inputs.back();
    read_attributes([&](auto each) {
      each("strides", input.strides);
      each("default", input.default_value);
      each("tangent_of", input.tangent_of);
    });
    check_strides(type, input.strides);
  }

  void read_origin() {
    const Label name = label('@');
    define(origins_, name, graph().origins.size());
    Origin origin{name.name};
    read_attributes([&](auto each) {
      each("op", origin.op);
      each("scope", origin.scope);
      each("source", origin.source);
      each("flops", origin.flops);
      each("offload", origin.offload);
    });
    if (origin.flops.value_or(0) < 0) throw UserError("'flops' must not be negative");
    graph().origins.push_back(std::move(origin));
  }

  void read_result(std::vector<NamedValue>& results) {
    NamedValue& result = results.emplace_back(NamedValue{in_.name()});
    in_.expect('=');
    result.value = value();
    read_attributes([&](auto each) {
      each("strides", result.strides);
      each("accumulated", result.accumulated);
    });
    if (!result.strides.empty()) check_strides(graph().type(result.value), result.strides);
  }

  void read_update() {
    const ValueId input = value();
    in_.expect('=');
    graph().updates.push_back({input, value()});
  }

  void read_node() {
    std::vector<Label> names;
    std::vector<TensorType> types;
    if (in_.next_is('%')) {
      do {
        std::tie(names.emplace_back(), types.emplace_back()) = declaration();
      } while (in_.take(','));
      in_.expect('=');
    }
    Op op = known_.ops[index_in(known_.names, in_.word(), "op")];
    if (auto* elementwise = std::get_if<op::Elementwise>(&op); elementwise && !types.empty())
      elementwise->compute = arithmetic_type(types[0].dtype);
    for_each_attribute(op, Overloaded{[](std::string_view key, int64_t& number) {
                                        if (key == "step") number = 1;
                                      },
                                      [](std::string_view, auto&) {}});
    std::vector<ValueId> operands;
    read_list('(', ')', [&] { operands.push_back(value()); });
    Recompute mark = Recompute::Free;
    read_attributes([&](auto each) {
      // The op's name has said which function or routine it is.
      for_each_attribute(op,
                         Overloaded{each, [](std::string_view, Fn&) {}, [](std::string_view, Routine&) {}});
      each("recompute", mark);
    });
    if (auto* constant = std::get_if<op::Constant>(&op)) constant->bytes = from_hex(constant->bytes);
    if (const auto* call = std::get_if<op::LibraryCall>(&op)) {
      for (size_t i = 0; i < std::min(types.size(), call->result_strides.size()); ++i)
        check_strides(types[i], call->result_strides[i]);
    }
    Builder builder(graph());
    builder.set_origin(in_.next_is('@') ? find(origins_, label('@')) : kNone, mark);
    const std::vector<ValueId> results = builder.add(std::move(op), std::move(operands), std::move(types));
    for (size_t i = 0; i < results.size(); ++i) {
      define(values_, names[i], results[i]);
      graph().values[results[i]].name = std::move(names[i].name);
    }
    if (const char* rule = broken_contract(graph(), graph().nodes.back())) throw UserError("{}", rule);
  }

  // `list(each)` calls `each(key, place)` for every attribute that may stand here.
  void read_attributes(const auto& list) {
    std::vector<std::string_view> keys;
    std::set<std::string_view> seen;
    list([&](std::string_view key, auto& /*place*/) { keys.push_back(key); });
    while (!in_.at_end() && !in_.next_is('@')) {
      const std::string_view given = keys[index_in(keys, in_.word(), "attribute")];
      if (!seen.insert(given).second) throw UserError("'{}' is given twice", given);
      list([&]<typename T>(std::string_view key, T& place) {
        if (key != given) return;
        if constexpr (!std::is_same_v<T, bool>) in_.expect('=');
        read(place);
      });
    }
  }

  void read_list(char open, char close, const auto& read_item) {
    in_.expect(open);
    while (!in_.take(close)) {
      read_item();
      if (!in_.next_is(close)) in_.expect(',');
    }
  }

  static void read(bool& flag) { flag = true; }
  void read(int& number) { number = number_of<int>(in_.word()); }
  void read(int64_t& number) { number = number_of<int64_t>(in_.word()); }
  void read(double& number) { number = number_of<double>(in_.word()); }
  void read(std::string& text) { text = in_.name(); }
  void read(Recompute& mark) { mark = static_cast<Recompute>(index_in(kMarkWords, in_.word(), "mark")); }
  void read(Offload& mark) { mark = static_cast<Offload>(index_in(kOffloadWords, in_.word(), "mark")); }
  void read(Combine& combine) {
    combine = static_cast<Combine>(index_in(kCombineNames, in_.word(), "combination"));
  }

  void read(Scalar& scalar) {
    const std::string_view word = in_.word();
    const bool is_whole = is_number(word.substr(word.starts_with('-') ? 1 : 0));
    scalar = is_whole ? Scalar(number_of<int64_t>(word)) : Scalar(number_of<double>(word));
  }

  void read(DType& dtype) {
    const std::string_view word = in_.word();
    const std::optional<DType> named = dtype_named(word);
    if (!named) throw UserError("unknown type '{}'", word);
    dtype = *named;
  }

  void read(std::shared_ptr<const Graph>& body) {
    const auto number = number_of<size_t>(in_.word());
    if (number >= bodies_.size()) throw UserError("body {} is not defined above", number);
    body = bodies_[number].graph;
    depth_ = std::max(depth_, bodies_[number].depth + 1);
    if (depth_ > kMostLoopDepth) throw UserError("loops nest deeper than the limit of {}", kMostLoopDepth);
  }

  template <typename T>
  void read(std::optional<T>& value) {
    read(value.emplace());
  }

  template <typename T>
  void read(std::vector<T>& items) {
    items.clear();
    read_list('[', ']', [&] { read(items.emplace_back()); });
  }

  const OpNames known_;
  Tokens in_{""};
  std::vector<Body> bodies_;
  // The graph or body that is being read, and how deeply its loops nest.
  std::shared_ptr<Graph> graph_;
  int depth_ = 0;
  bool is_main_ = false;
  Ids values_, origins_;
  std::optional<Schedule> schedule_;
  std::vector<NodeId>* pass_ = nullptr;
};

}  // namespace

GraphText parse_graph_text(std::string_view bytes, std::string_view where) {
  const std::string text = to_utf8(bytes, where);
  if (Tokens(text).next_is('{'))
    throw UserError("{}: this is JSON; 'cutline partition --dump DIR' writes a graph file's text form",
                    where);
  Reader reader;
  int line = 0;
  try {
    for (const auto& letters : std::views::split(std::string_view(text), '\n')) {
      ++line;
      reader.read_line({letters.begin(), letters.end()});
    }
    return reader.finish();
  } catch (const UserError& error) {
    throw UserError("{}: line {}: {}", where, std::max(line, 1), error.what());
  }
}

}  // namespace cutline
