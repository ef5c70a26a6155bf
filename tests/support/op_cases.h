// One-node graphs that cover every row of the op table, with PyTorch's answers and gradients.
// tests/data/make_op_cases.py writes them.
#pragma once

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

#include "compiler/format/graph_json.h"
#include "compiler/format/json_file.h"
#include "runtime/error.h"
#include "runtime/tensor.h"

namespace cutline::testing {

struct OpCase {
  enum class Kind : uint8_t {
    // The answers were worked out in float64.
    Float64,
    // The answers depend on rounding to the case's types, so the float64 interpreter would not give them.
    Rounded,
    // The op draws random numbers, so `expected` is empty.
    Random,
  };

  // "add.Tensor/3"
  std::string name;
  Kind kind = Kind::Float64;
  // Forward only. It has `differentiate` if PyTorch's gradients are known.
  Trace trace;
  // With "tangent.OUTPUT" for each float output, if the trace has `differentiate`.
  NamedTensors inputs;
  // By output name and "grad.INPUT". Floats are f64.
  NamedTensors expected;
  // The error to allow, relative to a tensor's largest element, when computing in the case's own types.
  double tolerance = 0;

  // The same case with no `differentiate`, tangents or gradients.
  OpCase forward_only() const {
    OpCase forward = *this;
    forward.trace.differentiate.clear();
    std::erase_if(forward.inputs, [](const auto& entry) { return entry.first.starts_with("tangent."); });
    std::erase_if(forward.expected, [](const auto& entry) { return entry.first.starts_with("grad."); });
    return forward;
  }
};

// The answers have ten digits.
constexpr double kFloat64Tolerance = 1e-8;

namespace op_case_file {

inline TensorType type_named(const Trace& trace, std::string_view name) {
  name.remove_prefix(name.find('.') + 1);
  for (const TraceInput& input : trace.inputs) {
    if (input.name == name) return input.type;
  }
  const auto result = std::ranges::find(trace.calls[0].results, name, &CallResult::name);
  return {*result->dtype, *result->shape};
}

inline NamedTensors tensors_in(const std::string& text, const Trace& trace, bool widen) {
  NamedTensors tensors;
  JsonFile file(text, trace.where);
  for (const Json& list : file.parse()) {
    TensorType type = type_named(trace, list.key);
    if (widen && is_float(type.dtype)) type.dtype = DType::F64;
    ensure(list.children == type.elements(), "an op case has the wrong number of elements");
    Tensor& tensor = tensors[list.key] = Tensor(type);
    int64_t index = 0;
    for (const Json& number : list) {
      if (number.kind == Json::Kind::Integer) {
        tensor.set_integer(index++, number.integer);
      } else {
        tensor.set_real(index++, number.kind == Json::Kind::Real ? number.real : std::stod(number.text));
      }
    }
  }
  return tensors;
}

inline double tolerance_of(const Trace& trace) {
  double tolerance = kFloat64Tolerance;
  const auto allow = [&](DType dtype) {
    const double own = dtype == DType::BF16 ? 0x1p-6 : dtype == DType::F16 ? 0x1p-9 : 1e-5;
    if (is_float(dtype) && dtype != DType::F64) tolerance = std::max(tolerance, own);
  };
  for (const TraceInput& input : trace.inputs) allow(input.type.dtype);
  for (const CallResult& result : trace.calls[0].results) allow(result.dtype.value_or(DType::F64));
  return tolerance;
}

inline std::vector<OpCase> read() {
  std::ifstream file(CUTLINE_SOURCE_DIR "/tests/data/op_cases.tsv");
  std::vector<OpCase> cases;
  for (std::string line; std::getline(file, line);) {
    std::istringstream stream(line);
    std::string fields[5];
    for (std::string& field : fields) std::getline(stream, field, '\t');
    const auto& [name, kind, graph, inputs, expected] = fields;
    OpCase& one = cases.emplace_back(OpCase{.name = name, .trace = parse_trace(graph, name)});
    if (kind != "float64") one.kind = kind == "rounded" ? OpCase::Kind::Rounded : OpCase::Kind::Random;
    one.inputs = tensors_in(inputs, one.trace, false);
    one.expected = tensors_in(expected, one.trace, true);
    one.tolerance = tolerance_of(one.trace);
  }
  ensure(!cases.empty(), "tests/data/op_cases.tsv cannot be read");
  return cases;
}

}  // namespace op_case_file

inline const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = op_case_file::read();
  return cases;
}

// The first place where `actual` differs from `expected`, or "". Integers, NaN and infinities must be equal.
// Other floats may be off by `tolerance` times the larger of 1 and the tensor's largest finite element.
inline std::string first_difference(const NamedTensors& actual, const NamedTensors& expected,
                                    double tolerance) {
  for (const auto& [name, want] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end()) return fmt::format("{} is missing", name);
    const Tensor& got = found->second;
    if (got.type().shape != want.type().shape) return fmt::format("{} is {}", name, to_string(got.type()));
    double scale = 1;
    for (int64_t i = 0; i < want.type().elements(); ++i) {
      if (std::isfinite(want.real(i))) scale = std::max(scale, std::abs(want.real(i)));
    }
    for (int64_t i = 0; i < want.type().elements(); ++i) {
      const double a = got.real(i), b = want.real(i);
      const bool close = a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * scale;
      if (is_float(want.type().dtype) ? !close : got.integer(i) != want.integer(i))
        return fmt::format("{}[{}] is {}, not {}", name, i, a, b);
    }
  }
  return "";
}

}  // namespace cutline::testing
