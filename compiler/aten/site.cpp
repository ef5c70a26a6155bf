#include "compiler/aten/site.h"

#include <algorithm>
#include <cmath>

#include "compiler/aten/dims.h"
#include "compiler/aten/promotion.h"
#include "compiler/format/graph_json.h"
#include "compiler/format/spelling.h"

namespace cutline::aten {

ValueId Scope::value_named(std::string_view name) const {
  if (const ValueId* value = values.find(name)) return *value;
  throw UserError("unknown name '{}'", name);
}

Site::Site(Graph& graph, const Scope& scope, const Call& call, int index, const Signature& signature,
           std::span<const Argument* const> arguments)
    : Builder(graph),
      scope_(scope),
      call_(call),
      index_(index),
      signature_(signature),
      arguments_(arguments) {
  set_origin(index, call.recompute);
}

const Argument& Site::argument(std::string_view name) const {
  static const Argument null;
  const std::vector<Parameter>& parameters = signature_.parameters();
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  return found == parameters.end() ? null : *arguments_[found - parameters.begin()];
}

ValueId Site::value_of(const Argument& argument) const {
  const auto* reference = argument.as<Reference>();
  return reference ? scope_.value_named(reference->name) : kNone;
}

std::vector<ValueId> Site::tensors(std::string_view name) const {
  std::vector<ValueId> values;
  for (const Argument& item : *argument(name).as<Argument::List>()) values.push_back(value_of(item));
  return values;
}

ValueId Site::operand(std::string_view name, DType common) {
  const ValueId value = tensor(name);
  if (value == kNone) {
    const Scalar number = scalar(name);
    return splat(number, {std::holds_alternative<double>(number) ? DType::F64 : DType::I64, {}});
  }
  // ATen rounds an integer tensor to a 16-bit common type first, where our node would go straight to f32.
  return is_half(common) && is_integer(dtype(value)) && rank(value) > 0 ? convert(value, common) : value;
}

Scalar Site::scalar(std::string_view name) const {
  const Argument& given = argument(name);
  if (const auto* real = given.as<double>()) return *real;
  if (const auto* integer = given.as<int64_t>()) return *integer;
  if (const auto* truth = given.as<bool>()) return int64_t{*truth ? 1 : 0};
  throw UserError("'{}' must be a number, not {}", name, to_string(given));
}

double Site::number(std::string_view name) const {
  return std::visit([](auto value) { return static_cast<double>(value); }, scalar(name));
}

int64_t Site::whole(std::string_view name) const {
  if (const auto value = whole_number_in(argument(name))) return *value;
  throw UserError("'{}' must be an integer, not {}", name, to_string(argument(name)));
}

std::vector<int64_t> Site::wholes(std::string_view name) const {
  if (!has(name)) return {};
  const auto* list = argument(name).as<Argument::List>();
  if (!list) return {whole(name)};
  std::vector<int64_t> values;
  values.reserve(list->size());
  for (const Argument& item : *list) values.push_back(whole_number_in(item).value());
  return values;
}

std::string Site::text(std::string_view name) const {
  if (const auto* text = argument(name).as<std::string>()) return *text;
  return std::isnan(number(name)) ? "nan" : number(name) > 0 ? "inf" : "-inf";
}

int Site::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string given = text(name);
  const auto* found = std::ranges::find(choices, given);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string list;
  for (const std::string_view one : choices) list += fmt::format("{}{}", list.empty() ? "" : ", ", one);
  throw UserError("'{}' must be one of {}, not '{}'{}", name, list, given, suggestion_for(given, choices));
}

DType Site::dtype_or(DType fallback, std::string_view name) const {
  return has(name) ? dtype_spelled(text(name)).value() : fallback;
}

int Site::dim(std::string_view name, int rank) const { return wrap_dim(whole(name), rank); }

std::vector<int> Site::dims(std::string_view name, int rank) const {
  std::vector<int> dims = wrap_dims(wholes(name), std::max(rank, 1));
  if (dims.empty() || rank == 0) return dim_range(0, rank);
  std::ranges::sort(dims);
  return dims;
}

DType Site::promoted(std::initializer_list<std::string_view> names) const {
  Promotion promotion;
  for (const std::string_view name : names) {
    const Argument& given = argument(name);
    if (given.as<Reference>()) {
      promotion.add_tensor(graph().type(value_of(given)));
    } else if (!given.is_null()) {
      promotion.add_number(given.as<double>() ? DType::F32 : given.as<bool>() ? DType::Bool : DType::I64);
    }
  }
  return promotion.result();
}

const CallResult& Site::declared(size_t index) const {
  static const CallResult absent;
  return index < call_.results.size() ? call_.results[index] : absent;
}

Strides Site::layout_of(ValueId value) const {
  const auto found = scope_.strides.find(value);
  return found == scope_.strides.end() ? row_major_strides(shape(value)) : *found->second;
}

}  // namespace cutline::aten
