// Reads the fields of a JSON object strictly, so that no misspelt or repeated key goes unnoticed.
#pragma once

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "compiler/format/json_file.h"
#include "compiler/format/spelling.h"

namespace cutline::json_fields {

using Kind = Json::Kind;

// What is wrong with one value. Whoever reads the file adds its name and the line.
struct Fault {
  const Json* at;
  std::string message;
};

[[noreturn]] inline void refuse(const Json& json, std::string_view expected) {
  const std::string subject = json.key.empty() ? "expected" : fmt::format("'{}' must be", json.key);
  throw Fault{&json, fmt::format("{} {}, not {}", subject, expected, describe(json))};
}

inline void expect(const Json& json, Kind kind, std::string_view expected) {
  if (json.kind != kind) refuse(json, expected);
}

inline const Json* member(const Json& object, std::string_view key) {
  for (const Json& json : object) {
    if (json.key == key) return &json;
  }
  return nullptr;
}

// The members named by `keys`, of which the first `required` must be there. A null counts as absent.
template <size_t N>
std::array<const Json*, N> members(const Json& object, const std::string_view (&keys)[N], size_t required) {
  std::array<const Json*, N> found{};
  expect(object, Kind::Object, "an object");
  for (const Json& json : object) {
    const size_t index = std::ranges::find(keys, std::string_view(json.key)) - keys;
    if (index == N)
      throw Fault{&json, fmt::format("unknown key '{}'{}", json.key, suggestion_for(json.key, keys))};
    if (found[index]) throw Fault{&json, fmt::format("duplicate key '{}'", json.key)};
    found[index] = &json;
  }
  for (size_t index = 0; index < N; ++index) {
    if (found[index] && found[index]->kind == Kind::Null) found[index] = nullptr;
    if (!found[index] && index < required) throw Fault{&object, fmt::format("'{}' is missing", keys[index])};
  }
  return found;
}

inline const std::string& text_of(const Json& json) {
  expect(json, Kind::String, "a string");
  return json.text;
}

template <typename Enum, size_t N>
Enum choice_of(const Json& json, const std::string_view (&names)[N]) {
  const size_t index = std::ranges::find(names, std::string_view(text_of(json))) - names;
  if (index < N) return static_cast<Enum>(index);
  std::string list;
  for (const std::string_view name : names) list += fmt::format("{}{}", list.empty() ? "" : ", ", name);
  throw Fault{&json, fmt::format("'{}' must be one of {}, not '{}'{}", json.key, list, json.text,
                                 suggestion_for(json.text, names))};
}

}  // namespace cutline::json_fields
