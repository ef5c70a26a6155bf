#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <limits>
#include <memory>
#include <tuple>

#include "compiler/format/graph_json.h"
#include "compiler/format/json_fields.h"
#include "compiler/format/spelling.h"
#include "runtime/error.h"

namespace cutline {
namespace {

using namespace json_fields;

int64_t count_of(const Json& json) {
  const auto whole = json.kind == Kind::Integer ? json.integer
                     : json.kind == Kind::Real  ? whole_number(json.real)
                                                : std::nullopt;
  if (!whole || *whole < 0) refuse(json, "a whole number from 0 to 2^63 - 1");
  return *whole;
}

DType dtype_of(const Json& json) {
  if (const auto dtype = dtype_spelled(text_of(json))) return *dtype;
  throw Fault{&json, unknown_dtype_message(json.text)};
}

std::vector<int64_t> counts_of(const Json& json) {
  expect(json, Kind::List, "a list of numbers");
  if (json.children > kMostRank) {
    throw Fault{&json,
                fmt::format("'{}' has rank {}, and the limit is {}", json.key, json.children, kMostRank)};
  }
  std::vector<int64_t> counts;
  counts.reserve(json.children);
  try {
    for (const Json& item : json) counts.push_back(count_of(item));
  } catch (const Fault& fault) {
    throw Fault{fault.at, fmt::format("in '{}', {}", json.key, fault.message)};
  }
  return counts;
}

Shape shape_of(const Json& json) {
  Shape shape = counts_of(json);
  try {
    element_count(shape);
  } catch (const UserError& error) {
    throw Fault{&json, error.what()};
  }
  return shape;
}

Strides strides_of(const Json& json, const Shape* shape) {
  constexpr double kMostSpan = 0x1p44;
  Strides strides = counts_of(json);
  if (!shape) return strides;
  if (strides.size() != shape->size()) {
    throw Fault{&json, fmt::format("strides {} do not have the rank of shape {}", to_string(strides),
                                   to_string(*shape))};
  }
  double span = 0;
  for (size_t dim = 0; dim < strides.size(); ++dim)
    span += static_cast<double>(strides[dim]) * static_cast<double>(std::max<int64_t>((*shape)[dim] - 1, 1));
  if (span > kMostSpan)
    throw Fault{&json, fmt::format("strides {} span more than 2^44 elements", to_string(strides))};
  return strides;
}

Argument::List arguments_of(const Json& list);

Argument argument_of(const Json& json) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (json.kind) {
    case Kind::Null:
      return {};
    case Kind::Bool:
      return {json.integer != 0};
    case Kind::Integer:
      return {json.integer};
    case Kind::Real:
      return {json.real};
    case Kind::List:
      return {arguments_of(json)};
    case Kind::Object:
      refuse(json, "a value's name, a number, a string, a list or null");
    case Kind::String:
      break;
  }
  if (json.text.starts_with('%')) return {Reference{json.text.substr(1)}};
  if (json.text == "inf" || json.text == "Infinity") return {kInfinity};
  if (json.text == "-inf" || json.text == "-Infinity") return {-kInfinity};
  if (json.text == "nan" || json.text == "NaN") return {std::numeric_limits<double>::quiet_NaN()};
  return {json.text};
}

Argument::List arguments_of(const Json& list) {
  expect(list, Kind::List, "a list");
  Argument::List arguments;
  arguments.reserve(list.children);
  for (const Json& item : list) arguments.push_back(argument_of(item));
  return arguments;
}

// For objects whose keys are the user's own.
void expect_distinct_keys(const Json& object) {
  expect(object, Kind::Object, "an object");
  std::vector<const Json*> sorted;
  for (const Json& json : object) sorted.push_back(&json);
  std::ranges::sort(sorted, {}, [](const Json* json) { return std::tie(json->key, json->offset); });
  const auto twice = std::ranges::adjacent_find(sorted, {}, &Json::key);
  if (twice != sorted.end())
    throw Fault{twice[1], fmt::format("duplicate key '{}' in '{}'", twice[1]->key, object.key)};
}

CallResult result_of(const Json& name, const Json* dtype, const Json* shape, const Json* strides) {
  CallResult result{.name = text_of(name)};
  if (result.name.empty()) throw Fault{&name, "the name is empty"};
  if (dtype) result.dtype = dtype_of(*dtype);
  if (shape) result.shape = shape_of(*shape);
  if (strides) result.strides = strides_of(*strides, shape ? &*result.shape : nullptr);
  return result;
}

CallResult listed_result_of(const Json& json) {
  if (json.kind == Kind::Null) return {};
  if (json.kind == Kind::String) return result_of(json, nullptr, nullptr, nullptr);
  static constexpr std::string_view kKeys[] = {"name", "dtype", "shape", "strides"};
  const auto [name, dtype, shape, strides] = members(json, kKeys, 1);
  return result_of(*name, dtype, shape, strides);
}

TraceInput input_of(const Json& json) {
  static constexpr std::string_view kKeys[] = {"name", "dtype", "shape", "role", "strides", "tangent_of"};
  const auto [name, dtype, shape, role, strides, tangent_of] = members(json, kKeys, 3);
  TraceInput input{.name = text_of(*name), .type = {dtype_of(*dtype), shape_of(*shape)}};
  if (role) input.role = choice_of<Role>(*role, kRoleNames);
  if (strides) input.strides = strides_of(*strides, &input.type.shape);
  if (tangent_of) {
    if (input.role != Role::Tangent) throw Fault{tangent_of, "'tangent_of' needs the role 'tangent'"};
    input.tangent_of = text_of(*tangent_of);
  }
  return input;
}

int64_t flops_of(const Json& json) {
  constexpr double kMostFlops = 0x1p61;
  const double flops = json.kind == Kind::Real ? json.real : static_cast<double>(count_of(json));
  if (flops < 0 || flops > kMostFlops) refuse(json, "a number from 0 to 2^61");
  return json.kind == Kind::Real ? static_cast<int64_t>(flops) : json.integer;
}

Call call_of(const Json& json) {
  static constexpr std::string_view kKeys[] = {"name",  "op",        "args",    "dtype",   "shape",
                                               "scope", "kwargs",    "strides", "results", "source",
                                               "flops", "recompute", "offload"};
  const auto [name, op, args, dtype, shape, scope, kwargs, strides, results, source, flops, recompute,
              offload] = members(json, kKeys, 2);
  Call call{.name = text_of(*name), .op = text_of(*op)};
  if (args) call.args = arguments_of(*args);
  if (kwargs) {
    expect_distinct_keys(*kwargs);
    for (const Json& item : *kwargs) call.kwargs.push_back({item.key, argument_of(item)});
  }
  if (!results) {
    call.results.push_back(result_of(*name, dtype, shape, strides));
  } else if (dtype || shape || strides) {
    throw Fault{results, "with 'results', each result has its own 'dtype', 'shape' and 'strides'"};
  } else {
    expect(*results, Kind::List, "a list");
    for (const Json& item : *results) call.results.push_back(listed_result_of(item));
  }
  if (scope) call.scope = text_of(*scope);
  if (source) call.source = text_of(*source);
  if (flops) call.flops = flops_of(*flops);
  if (recompute) call.recompute = choice_of<Recompute>(*recompute, kRecomputeNames);
  if (offload) call.offload = choice_of<Offload>(*offload, kOffloadNames);
  if (call.offload == Offload::Free) return call;
  // What is to be offloaded is to be saved.
  if (call.recompute >= Recompute::Prefer)
    throw Fault{offload, "a node cannot be marked both to be offloaded and to be recomputed"};
  if (call.offload == Offload::Must) call.recompute = Recompute::Never;
  if (call.recompute == Recompute::Free) call.recompute = Recompute::Avoid;
  return call;
}

std::vector<std::string> names_of(const Json& list) {
  std::vector<std::string> names;
  expect(list, Kind::List, "a list of names");
  for (const Json& item : list) {
    if (item.kind != Kind::String)
      throw Fault{&item, fmt::format("'{}' must list names, not {}", list.key, describe(item))};
    names.push_back(item.text);
  }
  return names;
}

std::vector<InputBinding> bindings_of(const Json& object) {
  std::vector<InputBinding> bindings;
  expect_distinct_keys(object);
  for (const Json& item : object) {
    if (item.kind != Kind::Null) bindings.push_back({item.key, text_of(item)});
  }
  return bindings;
}

void check_header(const Json& top) {
  const Json* format = top.kind == Kind::Object ? member(top, "format") : nullptr;
  if (!format || format->text != "cutline-graph") {
    throw Fault{format ? format : &top,
                fmt::format(R"(not a graph file, which is an object with "format": "cutline-graph"{})",
                            format ? "; this has " + describe(*format) : "")};
  }
  const Json* version = member(top, "version");
  if (!version || count_of(*version) == kGraphFormatVersion) return;
  throw Fault{version,
              fmt::format("the file has format version {}, and this Cutline reads version {}{}",
                          count_of(*version), kGraphFormatVersion,
                          count_of(*version) > kGraphFormatVersion ? "; it needs a newer Cutline" : "")};
}

class Reader {
 public:
  Reader(std::string_view text, std::string_view where) : file_(text, where) {
    trace_.where = where;
    // Room that is never touched costs nothing, and growing would move every call.
    constexpr size_t kFewBytesForANode = 64;
    trace_.calls.reserve(std::min<size_t>(text.size() / kFewBytesForANode, 1 << 20));
  }

  Trace read() {
    const Json& top = file_.parse([this](std::string_view list, const Json& item) {
      if (list != "nodes" && list != "inputs") return false;
      if (!first_fault_) read_item(list == "nodes", item);
      return true;
    });
    try {
      check_header(top);
      if (first_fault_) throw UserError("{}", *first_fault_);
      read_top(top);
    } catch (const Fault& fault) {
      file_.fail(*fault.at, fault.message);
    }
    resolve_names(trace_);
    return std::move(trace_);
  }

 private:
  void read_item(bool is_node, const Json& item) {
    if (trace_.calls.size() + trace_.inputs.size() >= kMostGraphNodes)
      file_.fail(item, fmt::format("the graph passes the limit of {} nodes and inputs", kMostGraphNodes));
    try {
      if (is_node) {
        trace_.calls.emplace_back(call_of(item)).line = file_.line_of(item);
      } else {
        trace_.inputs.emplace_back(input_of(item)).line = file_.line_of(item);
      }
    } catch (const Fault& fault) {
      // It waits for the header, which may come last: a newer version explains a strange node.
      const Json* name = member(item, "name");
      first_fault_ = fmt::format("{}: line {}: {}{}: {}", trace_.where, file_.line_of(*fault.at),
                                 is_node ? "node" : "input",
                                 name && !name->text.empty() ? " '" + name->text + "'" : "", fault.message);
    }
  }

  void read_top(const Json& top) {
    static constexpr std::string_view kKeys[] = {"format", "version",   "outputs", "inputs",       "nodes",
                                                 "name",   "gradients", "updates", "differentiate"};
    const auto [format, version, outputs, inputs, nodes, name, gradients, updates, differentiate] =
        members(top, kKeys, 5);
    expect(*inputs, Kind::List, "a list");
    expect(*nodes, Kind::List, "a list");
    trace_.outputs = names_of(*outputs);
    if (name) trace_.name = text_of(*name);
    if (gradients) trace_.gradients = bindings_of(*gradients);
    if (updates) trace_.updates = bindings_of(*updates);
    if (differentiate) trace_.differentiate = names_of(*differentiate);
    if (!trace_.gradients.empty() && !trace_.differentiate.empty())
      throw Fault{differentiate, "a graph has either 'gradients' or 'differentiate', not both"};
  }

  JsonFile file_;
  Trace trace_;
  std::optional<std::string> first_fault_;
};

void check_size(uintmax_t bytes, std::string_view where) {
  if (bytes > kMostGraphFileBytes)
    throw UserError("{}: the file is larger than the limit of {} MiB", where, kMostGraphFileBytes >> 20);
}

std::string read_all(std::FILE* file, size_t expected, std::string_view where) {
  constexpr size_t kBlock = 1 << 16;
  std::string bytes;
  bytes.reserve(expected + kBlock);
  for (size_t got = kBlock; got == kBlock;) {
    const size_t size = bytes.size();
    bytes.resize(size + kBlock);
    got = std::fread(&bytes[size], 1, kBlock, file);
    if (std::ferror(file)) throw UserError("cannot read {}: {}", where, std::strerror(errno));
    bytes.resize(size + got);
    check_size(bytes.size(), where);
    if (std::feof(file)) break;
  }
  return bytes;
}

}  // namespace

Trace parse_trace(std::string_view text, std::string_view where) {
  check_size(text.size(), where);
  return Reader(text, where).read();
}

Trace read_trace(const std::filesystem::path& path) {
  const GraphFile file = read_graph_file(path);
  return parse_trace(file.bytes, file.where);
}

GraphFile read_graph_file(const std::filesystem::path& path) {
  if (path == "-") return {read_all(stdin, 0, "standard input"), "standard input"};
  const std::string where = path.string();
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(where.c_str(), "rb"), std::fclose);
  if (!file) throw UserError("cannot open {}: {}", where, std::strerror(errno));
  std::error_code no_size;
  const uintmax_t size = std::filesystem::file_size(path, no_size);
  if (!no_size) check_size(size, where);
  return {read_all(file.get(), no_size ? 0 : size, where), where};
}

}  // namespace cutline
