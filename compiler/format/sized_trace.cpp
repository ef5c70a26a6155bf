#include "compiler/format/sized_trace.h"

#include <algorithm>
#include <unordered_set>

#include "runtime/error.h"

namespace cutline {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): the reader bounds the nesting.
void visit_argument(auto& argument, auto& visitor) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (auto& item : *list) visit_argument(item, visitor);
  } else if (argument.template as<int64_t>() || argument.template as<double>()) {
    visitor.argument(argument);
  }
}

void visit_numbers(auto& trace, auto&& visitor) {
  for (auto& input : trace.inputs) visitor.tensor(input.name, input.type.shape, input.strides, input.sizes);
  for (auto& call : trace.calls) {
    for (auto& argument : call.args) visit_argument(argument, visitor);
    for (auto& keyword : call.kwargs) visit_argument(keyword.value, visitor);
    visitor.end_arguments(call);
    for (auto& result : call.results) {
      if (result.shape) visitor.tensor(result.name, *result.shape, result.strides, result.sizes);
    }
  }
}

struct FormulaReader {
  void argument(const Argument& given) {
    const auto* number = given.as<int64_t>();
    formulas.push_back(number ? static_cast<int32_t>(*number) : 0);
  }
  void end_arguments(const Call& /*call*/) {}
  void tensor(const std::string& name, const Shape& shape, const Strides& strides,
              const SharedSizes& /*sizes*/) {
    formulas.insert(formulas.end(), shape.begin(), shape.end());
    formulas.insert(formulas.end(), strides.begin(), strides.end());
    if (std::ranges::any_of(shape, [](int64_t formula) { return formula != 0; }))
      varying_tensors.insert(name);
  }

  std::vector<int32_t> formulas;
  std::unordered_set<std::string_view> varying_tensors;
};

// Of a call whose numbers are formulas. A list that only repeats its result's sizes does not count.
bool has_varying_argument(const Call& call) {
  const auto is_formula = [](const Argument& given) {
    return given.as<int64_t>() && *given.as<int64_t>() != 0;
  };
  const auto is_new_formula = [&](const Argument& given) {
    return is_formula(given) && std::ranges::none_of(call.results, [&](const CallResult& result) {
             return result.shape && std::ranges::count(*result.shape, *given.as<int64_t>()) > 0;
           });
  };
  const auto varies = [&](const Argument& given) {
    const auto* list = given.as<Argument::List>();
    return list ? std::ranges::any_of(*list, is_new_formula) : is_formula(given);
  };
  return std::ranges::any_of(call.args, varies) || std::ranges::any_of(call.kwargs, varies, &Keyword::value);
}

struct FormulaWriter {
  const std::variant<Size, double>* next() {
    ensure(!formulas.empty(), "a trace has more numbers than formulas");
    const int32_t formula = formulas.front();
    formulas = formulas.subspan(1);
    return formula == 0 ? nullptr : &values.formulas.at(formula - 1);
  }
  Size write(int64_t& number) {
    const auto* value = next();
    const Size size = value ? std::get<Size>(*value) : number;
    number = size.value();
    return size;
  }
  void argument(Argument& given) {
    if (const auto* value = next()) {
      std::visit(Overloaded{[&](Size size) { given.value = size.value(); },
                            [&](double real) { given.value = real; }},
                 *value);
    }
  }
  void end_arguments(Call& call) const {
    if (!call.flops) return;
    if (const auto found = values.flops.find(call.name); found != values.flops.end())
      call.flops = found->second;
  }
  void tensor(const std::string& /*name*/, Shape& shape, Strides& strides, SharedSizes& shared) {
    sizes.clear();
    for (int64_t& size : shape) sizes.push_back(write(size));
    for (int64_t& stride : strides) write(stride);
    SharedSizes& known = shapes[sizes];
    if (!known) {
      element_count(shape);
      known = std::make_shared<const Sizes>(sizes);
    }
    shared = known;
  }

  const SizedTrace::Values& values;
  std::span<const int32_t> formulas;
  std::map<Sizes, SharedSizes> shapes;
  Sizes sizes;
};

}  // namespace

SizedTrace::SizedTrace(Trace trace, const Trace& formulas) : trace_(std::move(trace)) {
  FormulaReader reader;
  visit_numbers(formulas, reader);
  ensure(formulas.calls.size() == trace_.calls.size(), "a trace and its formulas differ");
  formulas_ = std::move(reader.formulas);
  const auto varies = [&](std::string_view name) { return reader.varying_tensors.contains(name); };
  for (size_t i = 0; i < trace_.calls.size(); ++i) {
    Call& call = trace_.calls[i];
    if (has_varying_argument(formulas.calls[i])) {
      call.varies = Varies::Arguments;
    } else if (std::ranges::any_of(references_of(call), varies) ||
               std::ranges::any_of(call.results, varies, &CallResult::name)) {
      call.varies = Varies::Shapes;
    }
  }
}

Trace& SizedTrace::at(const Values& values) {
  FormulaWriter writer{values, formulas_};
  visit_numbers(trace_, writer);
  ensure(writer.formulas.empty(), "a trace has fewer numbers than formulas");
  return trace_;
}

}  // namespace cutline
