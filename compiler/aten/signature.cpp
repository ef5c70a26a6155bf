#include "compiler/aten/signature.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <locale>
#include <sstream>

#include "compiler/format/graph_json.h"
#include "compiler/format/spelling.h"
#include "runtime/error.h"

namespace cutline::aten {
namespace {

using Kind = Parameter::Kind;

struct KindNames {
  std::string_view in_signature, in_message;
};

// In the order of the enum.
constexpr KindNames kKinds[] = {{"tensor", "a tensor (\"%name\")"},
                                {"operand", "a tensor (\"%name\") or a number"},
                                {"number", "a number"},
                                {"int", "an integer"},
                                {"bool", "true or false"},
                                {"ints", "a list of integers"},
                                {"str", "a string"},
                                {"dtype", "a type"},
                                {"tensors", "a list of tensors"},
                                {"any", "anything"}};

// Where and how a framework stores a tensor is no part of its value.
constexpr std::string_view kIgnoredKeywords[] = {
    "device", "layout", "pin_memory", "memory_format", "requires_grad", "non_blocking", "generator"};

Argument parse_default(std::string_view text) {
  if (text == "true" || text == "false") return {text == "true"};
  if (text == "[]") return {Argument::List{}};
  if (text.starts_with('\'')) return {std::string(text.substr(1, text.size() - 2))};
  // A stream, because strtod follows the host program's locale.
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  double number = 0;
  ensure(static_cast<bool>(stream >> number), "a signature has a malformed default");
  if (text.find_first_of(".e") != std::string_view::npos) return {number};
  return {static_cast<int64_t>(number)};
}

Parameter parse_parameter(std::string_view text, bool keyword_only) {
  const size_t space = text.find(' '), equals = text.find('=');
  std::string_view kind = text.substr(0, space);
  const bool nullable = kind.ends_with('?');
  if (nullable) kind.remove_suffix(1);
  const size_t index = std::ranges::find(kKinds, kind, &KindNames::in_signature) - kKinds;
  ensure(index < std::size(kKinds), "a signature has an unknown kind of parameter");
  Parameter parameter{text.substr(0, equals).substr(space + 1), static_cast<Kind>(index), nullable,
                      keyword_only};
  if (equals != std::string_view::npos) {
    parameter.fallback = parse_default(text.substr(equals + 1));
  } else if (nullable) {
    parameter.fallback.emplace();
  }
  return parameter;
}

bool is_number(const Argument& argument) {
  return argument.as<int64_t>() || argument.as<double>() || argument.as<bool>();
}

bool is_whole(const Argument& argument) { return whole_number_in(argument).has_value(); }

bool is_tensor_or_null(const Argument& argument) { return argument.as<Reference>() || argument.is_null(); }

bool fits(const Parameter& parameter, const Argument& argument) {
  if (argument.is_null()) return parameter.nullable || parameter.kind == Kind::Any;
  const auto* list = argument.as<Argument::List>();
  const auto* text = argument.as<std::string>();
  switch (parameter.kind) {
    case Kind::Tensor:
      return argument.as<Reference>();
    case Kind::Operand:
      return argument.as<Reference>() || is_number(argument);
    case Kind::Number:
      return is_number(argument);
    case Kind::Int:
      return is_whole(argument);
    case Kind::Bool:
      return argument.as<bool>() || whole_number_in(argument) == 0 || whole_number_in(argument) == 1;
    case Kind::Ints:
      return list ? std::ranges::all_of(*list, is_whole) : is_whole(argument);
    case Kind::Text:
      // The reader takes the einsum equations "inf" and "nan" for floats.
      return text || (argument.as<double>() && !std::isfinite(*argument.as<double>()));
    case Kind::DType:
      return text && dtype_spelled(*text);
    case Kind::Tensors:
      return list && std::ranges::all_of(*list, is_tensor_or_null);
    case Kind::Any:
      return true;
  }
  return false;
}

bool mentions_value(const Argument& argument) {
  const auto* list = argument.as<Argument::List>();
  return list ? std::ranges::any_of(*list, mentions_value) : argument.as<Reference>() != nullptr;
}

Mismatch wrong_kind(const Parameter& parameter, const Argument& argument, int progress) {
  constexpr size_t kLongestQuote = 80;
  if (parameter.kind == Kind::DType && argument.as<std::string>())
    return {unknown_dtype_message(*argument.as<std::string>()), progress};
  const std::string given = to_string(argument);
  const bool numeric = parameter.kind >= Kind::Number && parameter.kind <= Kind::Ints;
  return {fmt::format("'{}' must be {}, not {}", parameter.name,
                      kKinds[static_cast<int>(parameter.kind)].in_message,
                      given.size() > kLongestQuote ? "what was given" : given),
          progress, numeric && mentions_value(argument)};
}

// ATen calls the first tensor "self" or "input", with no rule that a person could learn.
bool answers_to(const Parameter& parameter, std::string_view keyword) {
  const auto is_subject = [](std::string_view name) { return name == "self" || name == "input"; };
  return parameter.name == keyword || (is_subject(parameter.name) && is_subject(keyword));
}

}  // namespace

std::optional<int64_t> whole_number_in(const Argument& argument) {
  if (const auto* integer = argument.as<int64_t>()) return *integer;
  if (const auto* real = argument.as<double>()) return whole_number(*real);
  return std::nullopt;
}

Signature::Signature(std::string_view text) {
  bool keyword_only = false;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(", "));
    text.remove_prefix(std::min(item.size() + 2, text.size()));
    if (item == "*") {
      keyword_only = true;
    } else {
      parameters_.push_back(parse_parameter(item, keyword_only));
    }
  }
}

std::optional<Mismatch> Signature::bind_keyword(const Keyword& keyword,
                                                std::vector<const Argument*>& bound) const {
  const auto progress = static_cast<int>(bound.size() - std::ranges::count(bound, nullptr));
  const auto parameter =
      std::ranges::find_if(parameters_, [&](const Parameter& one) { return answers_to(one, keyword.name); });
  if (parameter == parameters_.end()) {
    if (std::ranges::count(kIgnoredKeywords, keyword.name) > 0) return std::nullopt;
    std::vector<std::string_view> known(std::begin(kIgnoredKeywords), std::end(kIgnoredKeywords));
    for (const Parameter& one : parameters_) known.push_back(one.name);
    return Mismatch{fmt::format("unknown keyword '{}'{}", keyword.name, suggestion_for(keyword.name, known)),
                    progress};
  }
  const Argument*& slot = bound[parameter - parameters_.begin()];
  if (slot) return Mismatch{fmt::format("'{}' is given twice", keyword.name), progress};
  if (!fits(*parameter, keyword.value)) return wrong_kind(*parameter, keyword.value, progress);
  slot = &keyword.value;
  return std::nullopt;
}

std::optional<Mismatch> Signature::bind(const Call& call, std::vector<const Argument*>& bound) const {
  bound.assign(parameters_.size(), nullptr);
  for (int i = 0; i < call.args.size(); ++i) {
    if (i == parameters_.size() || parameters_[i].keyword_only)
      return Mismatch{fmt::format("it takes at most {} in 'args', and has {}", i, call.args.size()), i};
    if (!fits(parameters_[i], call.args[i])) return wrong_kind(parameters_[i], call.args[i], i);
    bound[i] = &call.args[i];
  }
  for (const Keyword& keyword : call.kwargs) {
    if (auto mismatch = bind_keyword(keyword, bound)) return mismatch;
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (bound[i]) continue;
    if (!parameters_[i].fallback) {
      return Mismatch{fmt::format("the argument '{}' is missing", parameters_[i].name),
                      static_cast<int>(call.args.size() + call.kwargs.size())};
    }
    bound[i] = &*parameters_[i].fallback;
  }
  return std::nullopt;
}

}  // namespace cutline::aten
