#include <cmath>

#include "compiler/aten/ops/family.h"
#include "compiler/format/graph_json.h"
#include "runtime/tensor.h"

namespace cutline::aten {
namespace {

template <int64_t Fill>
Results filled(Site& site) {
  return {site.splat(Fill, new_tensor_type(site, DType::F32))};
}

Results full(Site& site) {
  return {site.splat(site.scalar("fill_value"), new_tensor_type(site, site.promoted({"fill_value"})))};
}

Results scalar_tensor(Site& site) {
  return {site.splat(site.scalar("s"), new_tensor_type(site, DType::F32))};
}

// start + i * step, worked out in i64 or f64.
ValueId sequence(Site& site, int64_t count, Scalar start, Scalar step, DType dtype) {
  const bool whole = std::holds_alternative<int64_t>(start) && std::holds_alternative<int64_t>(step);
  const auto literal = [](Scalar number) {
    return std::visit([](auto value) { return Term(value); }, number);
  };
  Term values(site, site.iota({count}), whole ? DType::I64 : DType::F64);
  if (step != Scalar{int64_t{1}}) values = values * literal(step);
  if (start != Scalar{int64_t{0}}) values = values + literal(start);
  return values.finish(dtype);
}

Results arange(Site& site) {
  const Scalar start = site.has("start") ? site.scalar("start") : int64_t{0};
  const Scalar step = site.has("step") ? site.scalar("step") : int64_t{1};
  const auto wide = [](Scalar number) {
    return std::visit([](auto value) { return static_cast<long double>(value); }, number);
  };
  const DType natural = accumulated(site.promoted({"start", "end", "step"}));
  const long double distance = wide(site.scalar("end")) - wide(start);
  // The count of a float range is rounded as ATen's is, in f64.
  const long double steps = is_float(natural)
                                ? static_cast<double>(distance) / static_cast<double>(wide(step))
                                : distance / wide(step);
  if (!(steps >= 0 && steps < 0x1p62)) throw UserError("'step' does not lead from 'start' to 'end'");
  return {sequence(site, static_cast<int64_t>(std::ceil(steps)), start, step, site.dtype_or(natural))};
}

Results iota(Site& site) {
  return {sequence(site, site.whole("length"), site.whole("start"), site.whole("step"),
                   site.dtype_or(DType::I64))};
}

// Each half is measured from its own end, so both ends are exact.
Results linspace(Site& site) {
  const int64_t count = site.whole("steps");
  const DType dtype = site.dtype_or(DType::F32);
  double start = site.number("start"), end = site.number("end");
  if (count <= 1) return {site.splat(start, {dtype, {count}})};
  if (!is_float(dtype)) {
    start = std::trunc(start);
    end = std::trunc(end);
  }
  const double step = (end - start) / static_cast<double>(count - 1);
  const Term index(site, site.iota({count}), DType::F64);
  const Term rising = index * step + start, falling = (index - (count - 1)) * step + end;
  return {where(index < count / 2, rising, falling).finish(dtype)};
}

Results eye(Site& site) {
  const Term row = site.term(site.iota_along(0, site.whole("n"), 2));
  const Term column = site.term(site.iota_along(1, site.whole(site.has("m") ? "m" : "n"), 2));
  return {site.convert((row == column).value(), site.dtype_or(DType::F32))};
}

Results one_hot(Site& site) {
  const int64_t classes = site.whole("num_classes");
  if (classes < 0) throw Unsupported("without 'num_classes', the shape depends on the data");
  const int rank = site.rank(site.self());
  const Term label = site.term(unsqueeze(site, site.check_index(site.self(), classes, false), rank));
  return {site.convert((site.term(site.iota_along(rank, classes, rank + 1)) == label).value(), DType::I64)};
}

void collect_numbers(const Argument& argument, std::span<const int64_t> shape,
                     std::vector<const Argument*>& numbers) {
  const auto* list = argument.as<Argument::List>();
  if (shape.empty() ? list != nullptr : !list || list->size() != shape[0])
    throw UserError("the constant's lists differ in length or depth");
  if (list) {
    for (const Argument& item : *list) collect_numbers(item, shape.subspan(1), numbers);
  } else if (argument.as<double>() || argument.as<int64_t>() || argument.as<bool>()) {
    numbers.push_back(&argument);
  } else {
    throw UserError("a constant holds numbers, not {}", to_string(argument));
  }
}

Scalar scalar_of(const Argument& number) {
  if (const auto* real = number.as<double>()) return *real;
  return number.as<bool>() ? int64_t{*number.as<bool>() ? 1 : 0} : *number.as<int64_t>();
}

Results constant(Site& site) {
  TensorType type;
  for (auto* list = site.argument("values").as<Argument::List>(); list;
       list = list->empty() ? nullptr : list->front().as<Argument::List>()) {
    type.shape.push_back(std::ssize(*list));
  }
  std::vector<const Argument*> numbers;
  collect_numbers(site.argument("values"), type.shape, numbers);
  Promotion promotion;
  for (const Argument* number : numbers)
    promotion.add_number(number->as<double>() ? DType::F32 : number->as<bool>() ? DType::Bool : DType::I64);
  const CallResult& declared = site.declared(0);
  type.dtype = site.dtype_or(declared.dtype.value_or(promotion.result()));
  // Nested lists cannot show the sizes that follow a zero.
  if (numbers.empty() && declared.shape && element_count(*declared.shape) == 0) type.shape = *declared.shape;
  if (numbers.size() <= 1) return {site.splat(numbers.empty() ? 0.0 : scalar_of(*numbers[0]), type)};
  if (is_float8(type.dtype)) throw Unsupported("a constant cannot be {}", name_of(type.dtype));

  Tensor tensor(type);
  for (int64_t i = 0; i < numbers.size(); ++i) {
    std::visit(Overloaded{[&](double real) { tensor.set_real(i, real); },
                          [&](int64_t integer) { tensor.set_integer(i, integer); }},
               scalar_of(*numbers[i]));
  }
  return {site.add_one(
      op::Constant{{reinterpret_cast<const char*>(tensor.data()), static_cast<size_t>(type.bytes())}}, {},
      type)};
}

constexpr std::string_view kSized = "ints size, *, dtype? dtype";
constexpr std::string_view kLike = "tensor self, *, dtype? dtype";
constexpr std::string_view kLikeButSized = "tensor self, ints size, *, dtype? dtype";

// An empty tensor is zeros, so that results repeat.
constexpr OpRow kRows[] = {
    {"constant", "any values, *, dtype? dtype", constant},
    {"scalar_tensor", "number s, *, dtype? dtype", scalar_tensor},
    {"full", "ints size, number fill_value, *, dtype? dtype", full},
    {"full_like", "tensor self, number fill_value, *, dtype? dtype", full},
    {"new_full", "tensor self, ints size, number fill_value, *, dtype? dtype", full},
    {"zeros empty.memory_format _efficientzerotensor", kSized, filled<0>},
    {"zeros_like empty_like zero", kLike, filled<0>},
    {"new_zeros new_empty", kLikeButSized, filled<0>},
    {"empty_strided", "ints size, ints stride, *, dtype? dtype", filled<0>},
    {"new_empty_strided", "tensor self, ints size, ints stride, *, dtype? dtype", filled<0>},
    {"empty_permuted", "ints size, ints physical_layout, *, dtype? dtype", filled<0>},
    {"ones", kSized, filled<1>},
    {"ones_like", kLike, filled<1>},
    {"new_ones", kLikeButSized, filled<1>},
    {"arange", "number end, *, dtype? dtype", arange},
    {"arange.start arange.start_step", "number start, number end, number step=1, *, dtype? dtype", arange},
    {"prims.iota", "int length, *, int start=0, int step=1, dtype? dtype", iota},
    {"linspace", "number start, number end, int steps, *, dtype? dtype", linspace},
    {"eye eye.m", "int n, int? m, *, dtype? dtype", eye},
    {"one_hot", "tensor self, int num_classes=-1", one_hot},
};

}  // namespace

TensorType new_tensor_type(const Site& site, DType fallback) {
  TensorType type = site.has("self") ? site.type(site.tensor("self")) : TensorType{fallback, {}};
  if (site.has("size")) type.shape = site.wholes("size");
  type.dtype = site.dtype_or(type.dtype);
  return type;
}

Family factory_ops() { return {"Factories", kRows}; }

}  // namespace cutline::aten
