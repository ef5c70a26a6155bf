#include "runtime/manifest.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/verify_program.h"

namespace cutline {
namespace {

// Its keys are sorted, so a program has one text, which the checksum covers.
using Json = nlohmann::json;

// The format's keys, listed once for both reading and writing. `field` is given each key and its member.

void describe(Address& it, auto field) {
  field("buffer", it.buffer);
  field("offset", it.offset);
  field("loop_strides", it.loop_strides);
}

void describe(TensorRef& it, auto field) {
  describe(it.address, field);
  field("dtype", it.type.dtype);
  field("shape", it.type.shape);
  field("strides", it.strides);
}

void describe(action::Allocate& it, auto field) { field("buffer", it.buffer); }

void describe(action::Free& it, auto field) { field("buffer", it.buffer); }

void describe(action::Launch& it, auto field) {
  field("kernel", it.kernel);
  field("arguments", it.arguments);
  field("scalars", it.scalars);
}

void describe(action::Matmul& it, auto field) {
  field("lhs", it.lhs);
  field("rhs", it.rhs);
  field("result", it.result);
  field("bias", it.bias);
  field("accumulate", it.accumulate);
  field("workspace", it.workspace);
}

void describe(action::External& it, auto field) {
  field("node", it.node);
  field("op", it.op);
  field("operands", it.operands);
  field("results", it.results);
}

void describe(action::Loop& it, auto field) {
  field("trips", it.trips);
  field("body", it.body);
}

void describe(action::ToHost& it, auto field) { field("buffer", it.buffer); }

void describe(action::ToDevice& it, auto field) { field("buffer", it.buffer); }

void describe(action::Wait& it, auto field) { field("buffer", it.buffer); }

// In the order of Action's alternatives.
constexpr auto kActionNames = std::to_array<std::string_view>(
    {"allocate", "free", "launch", "matmul", "external", "loop", "to_host", "to_device", "wait"});

void describe(KernelCode& it, auto field) {
  field("name", it.name);
  field("tasks", it.tasks);
  field("task_elements", it.task_elements);
  field("grid", it.grid);
  field("block", it.block);
  field("shared_bytes", it.shared_bytes);
}

void describe(IndexCheck& it, auto field) {
  field("node", it.node);
  field("size", it.size);
  field("cause", it.cause);
}

void describe(Input& it, auto field) {
  field("name", it.name);
  field("role", it.role);
  field("tensor", it.tensor);
  field("default_value", it.default_value);
  field("index_bound", it.index_bound);
  field("updated", it.updated);
}

void describe(Output& it, auto field) {
  field("name", it.name);
  field("tensor", it.tensor);
}

void describe(Program& it, auto field) {
  field("name", it.name);
  field("target", it.target);
  field("arch", it.arch);
  field("cpu_features", it.cpu_features);
  field("kernels", it.kernels);
  field("buffer_bytes", it.buffer_bytes);
  field("inputs", it.inputs);
  field("outputs", it.outputs);
  field("gradients", it.gradients);
  field("saved", it.saved);
  field("forward", it.forward);
  field("backward", it.backward);
  field("checks", it.checks);
  field("peak_bytes", it.peak_bytes);
}

std::vector<std::string_view> names_of(Target) { return {"cpu", "cuda"}; }

std::vector<std::string_view> names_of(Role) { return {"data", "parameter", "tangent"}; }

template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <typename T>
Json encode(const T& value) {
  if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (std::is_floating_point_v<T>) {
    // As text, since JSON has no infinity.
    return fmt::format("{}", value);
  } else if constexpr (std::is_same_v<T, DType>) {
    return name_of(value);
  } else if constexpr (std::is_enum_v<T>) {
    return names_of(value)[static_cast<size_t>(value)];
  } else if constexpr (Optional<T>) {
    return value ? encode(*value) : Json();
  } else if constexpr (std::ranges::range<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(encode(item));
    return list;
  } else if constexpr (std::is_same_v<T, Action>) {
    Json object = std::visit([](const auto& action) { return encode(action); }, value.what);
    object["action"] = kActionNames[value.what.index()];
    return object;
  } else {
    Json object = Json::object();
    describe(const_cast<T&>(value),
             [&](const char* key, const auto& member) { object[key] = encode(member); });
    return object;
  }
}

void expect(bool holds, std::string_view key) {
  if (!holds) throw UserError("'{}' is missing, or has a wrong type or value", key);
}

const Json& member_of(const Json& object, const char* key) {
  expect(object.contains(key), key);
  return object[key];
}

const std::string& text_of(const Json& json, std::string_view key) {
  expect(json.is_string(), key);
  return json.get_ref<const std::string&>();
}

size_t index_among(const auto& names, const Json& json, std::string_view key) {
  const auto found = std::find(names.begin(), names.end(), text_of(json, key));
  expect(found != names.end(), key);
  return found - names.begin();
}

template <size_t... Indices>
void choose_action(Action& action, size_t index, std::index_sequence<Indices...>) {
  ((index == Indices ? static_cast<void>(action.what.emplace<Indices>()) : void()), ...);
}

// `key` names the value in messages.
template <typename T>
void decode(const Json& json, std::string_view key, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    expect(json.is_boolean(), key);
    value = json.get<bool>();
  } else if constexpr (std::is_integral_v<T>) {
    expect(json.is_number_unsigned() ? std::in_range<T>(json.get<uint64_t>())
                                     : json.is_number_integer() && std::in_range<T>(json.get<int64_t>()),
           key);
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = text_of(json, key);
  } else if constexpr (std::is_floating_point_v<T>) {
    const std::string& text = text_of(json, key);
    expect(std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc(), key);
  } else if constexpr (std::is_same_v<T, DType>) {
    const std::optional<DType> dtype = dtype_named(text_of(json, key));
    expect(dtype.has_value(), key);
    value = *dtype;
  } else if constexpr (std::is_enum_v<T>) {
    value = static_cast<T>(index_among(names_of(value), json, key));
  } else if constexpr (Optional<T>) {
    if (!json.is_null()) decode(json, key, value.emplace());
  } else if constexpr (std::ranges::range<T>) {
    if constexpr (requires { value.resize(0); }) value.resize(json.size());
    expect(json.is_array() && json.size() == value.size(), key);
    for (size_t i = 0; i < value.size(); ++i) decode(json[i], key, value[i]);
  } else if constexpr (std::is_same_v<T, Action>) {
    choose_action(value, index_among(kActionNames, member_of(json, "action"), "action"),
                  std::make_index_sequence<kActionNames.size()>());
    std::visit([&](auto& action) { decode(json, key, action); }, value.what);
  } else {
    describe(value, [&](const char* name, auto& member) { decode(member_of(json, name), name, member); });
  }
}

// Parsing does not recurse, but decoding and printing do.
void check_nesting(const Json& root) {
  constexpr int kMostNesting = 2 * kMostLoopDepth + 8;
  std::vector<std::pair<const Json*, int>> pending{{&root, 0}};
  while (!pending.empty()) {
    const auto [json, depth] = pending.back();
    pending.pop_back();
    if (depth > kMostNesting) throw UserError("the manifest is nested too deeply");
    for (const Json& child : *json) {
      if (child.is_structured()) pending.emplace_back(&child, depth + 1);
    }
  }
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// Calls `visit(file name, code)`. The names follow from the program, so a manifest cannot point elsewhere.
void for_each_file(auto& program, auto visit) {
  if (program.target == Target::Cpu) {
    if (!program.kernels.empty()) visit(std::string("kernels.so"), program.cpu_library);
    return;
  }
  for (size_t i = 0; i < program.kernels.size(); ++i) {
    auto& kernel = program.kernels[i];
    if (!is_kernel_name(kernel.name)) throw UserError("'{}' is not a kernel's name", kernel.name);
    visit(fmt::format("{:03}_{:.100}.ptx", i, kernel.name), kernel.ptx);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): the nesting has been checked.
void rename_step_keys(Json& actions) {
  for (Json& action : actions) {
    if (!action.contains("step")) continue;
    action["action"] = std::move(action["step"]);
    action.erase("step");
    if (action.contains("body")) rename_step_keys(action["body"]);
  }
}

// What is malformed is left for decoding to name.
void migrate_from_version_1(Json& program) {
  const auto add_default = [&](const char* list, const char* key, const Json& value) {
    for (Json& item : program[list]) {
      if (item.is_object()) item.emplace(key, value);
    }
  };
  expect(program.is_object(), "program");
  add_default("kernels", "shared_bytes", 0);
  add_default("checks", "cause", "");
  for (const char* pass : {"forward", "backward"}) rename_step_keys(program[pass]);
}

int version_of(const Json& manifest) {
  if (!manifest.is_object()) throw UserError("the manifest is damaged: it is not a JSON object");
  check_nesting(manifest);
  if (manifest.value("format", Json()) != kBundleFormat)
    throw UserError("the manifest is not a Cutline bundle's");
  int version = 0;
  decode(member_of(manifest, "version"), "version", version);
  if (version < 1 || version > kBundleFormatVersion) {
    throw UserError("it has format version {}, and this Cutline reads 1 to {}; compile the graph again",
                    version, kBundleFormatVersion);
  }
  return version;
}

}  // namespace

std::string write_manifest(const Program& program,
                           const std::function<void(const std::string& file, std::string_view code)>& store) {
  const std::string body = dump(encode(program));
  Json checksums = {{"program", checksum_of(body)}};
  for_each_file(program, [&](const std::string& file, const std::string& code) {
    checksums[file] = checksum_of(code);
    store(file, code);
  });
  return fmt::format("{{\"format\": \"{}\", \"version\": {},\n\"checksums\": {},\n\"program\": {}}}\n",
                     kBundleFormat, kBundleFormatVersion, checksums.dump(2), body);
}

Program parse_manifest(std::string_view text,
                       const std::function<std::string(const std::string& file)>& fetch) {
  const Json manifest = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const int version = version_of(manifest);
  const auto check_sum = [&](const std::string& part, std::string_view bytes) {
    if (member_of(member_of(manifest, "checksums"), part.c_str()) == checksum_of(bytes)) return;
    throw UserError("'{}' is damaged or was edited: its checksum is not the manifest's", part);
  };
  Program program;
  const Json& body = member_of(manifest, "program");
  Json current = body;
  if (version == 1) migrate_from_version_1(current);
  decode(current, "program", program);
  check_sum("program", dump(body));
  for_each_file(program, [&](const std::string& file, std::string& code) {
    code = fetch(file);
    check_sum(file, code);
  });
  if (const auto flaw = find_flaw(program)) throw UserError("{}", *flaw);
  return program;
}

}  // namespace cutline
