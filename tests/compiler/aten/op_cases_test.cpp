#include "tests/support/op_cases.h"

#include <cstdlib>
#include <set>

#include "compiler/aten/lower.h"
#include "compiler/aten/op_table.h"
#include "compiler/ir/interpreter.h"
#include "compiler/ir/verify.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

auto is_empty() { return Catch::Matchers::Equals(""); }

const aten::Overload* overload_for(const Call& call) {
  std::vector<const Argument*> bound;
  for (const aten::Overload& overload : aten::overloads_of(aten::plain_name(call.op))) {
    if (!overload.signature->bind(call, bound)) return &overload;
  }
  return nullptr;
}

// What goes wrong with the case, or "".
std::string fault_in(const OpCase& one) {
  try {
    const Graph graph = lower(one.trace);
    verify(graph, "lower");
    std::string typed = first_difference(interpret(graph, one.inputs), one.expected, one.tolerance);
    if (!typed.empty() || one.kind != OpCase::Kind::Float64) return typed;
    return first_difference(interpret(graph, one.inputs, {.float64 = true}), one.expected, kFloat64Tolerance);
  } catch (const Error& error) {
    return error.what();
  }
}

std::vector<TensorType> output_types(const Trace& trace) {
  const Graph graph = lower(trace);
  std::vector<TensorType> types;
  types.reserve(graph.outputs.size());
  for (const NamedValue& output : graph.outputs) types.push_back(graph.type(output.value));
  return types;
}

// Each variant has one number in `argument`, however deep, replaced by an awkward one.
template <typename Try>
void vary_numbers(Argument& argument, const Try& attempt) {
  if (auto* list = std::get_if<Argument::List>(&argument.value)) {
    for (Argument& item : *list) vary_numbers(item, attempt);
  }
  if (!argument.as<int64_t>()) return;
  const Argument original = argument;
  for (const int64_t number : std::initializer_list<int64_t>{0, -1, -7, 7, INT64_MAX, INT64_MIN}) {
    argument.value = number;
    attempt();
  }
  argument = original;
}

}  // namespace

TEST_CASE("Every op gives PyTorch's types and values") {
  for (const OpCase& one : op_cases()) {
    INFO(one.name);
    CHECK_THAT(fault_in(one.forward_only()), is_empty());
  }
}

TEST_CASE("Every row of the op table has a case") {
  std::set<const aten::OpRow*> covered;
  for (const OpCase& one : op_cases()) {
    if (const aten::Overload* overload = overload_for(one.trace.calls[0])) covered.insert(overload->row);
  }
  for (const aten::Family& family : aten::families()) {
    for (const aten::OpRow& row : family.rows) {
      INFO(row.names);
      CHECK(covered.contains(&row));
    }
  }
}

TEST_CASE("The arguments pick the overload when there is no suffix") {
  for (const OpCase& one : op_cases()) {
    INFO(one.name);
    Trace bare = one.trace;
    bare.calls[0].op = aten::without_overload(one.trace.calls[0].op);
    CHECK(output_types(bare) == output_types(one.trace));
    if (one.kind == OpCase::Kind::Random) continue;
    OpCase forward = one.forward_only();
    forward.trace.calls[0].op = bare.calls[0].op;
    CHECK_THAT(fault_in(forward), is_empty());
  }
}

TEST_CASE("Only ATen's views share storage, and only results have names") {
  for (const OpCase& one : op_cases()) {
    INFO(one.name);
    const Graph graph = lower(one.trace);
    const std::vector<ValueId> storage = storage_of_values(graph);
    const bool is_view = overload_for(one.trace.calls[0])->is_view;
    std::set<ValueId> owners;
    size_t named = 0;
    for (ValueId value = 0; value < graph.values.size(); ++value) {
      if (!graph.producer(value) || graph.values[value].name.empty()) continue;
      ++named;
      CHECK((graph.producer(storage[value]) == nullptr) == is_view);
      if (is_view) continue;
      CHECK(graph.type(storage[value]).bytes() == graph.type(value).bytes());
      CHECK(owners.insert(storage[value]).second);
    }
    const auto& results = one.trace.calls[0].results;
    CHECK(named == results.size() - std::ranges::count(results, "", &CallResult::name));
  }
}

TEST_CASE("A call with awkward shapes or numbers lowers or is refused") {
  const std::vector<Shape> shapes{
      {}, {0}, {1}, {5}, {2, 0}, {3, 1}, {1, 2, 3}, {2, 1, 0, 2}, {1, 1, 1, 1, 2}};
  for (const OpCase& one : op_cases()) {
    Trace trace = one.forward_only().trace;
    for (CallResult& result : trace.calls[0].results) result = {.name = result.name};
    for (TraceInput& input : trace.inputs) input.strides.clear();
    std::string faults;
    const auto attempt = [&] {
      try {
        verify(lower(trace), "lower");
      } catch (const UserError& error) {
        if (!std::string_view(error.what()).starts_with(one.name)) faults += error.what();
      }
    };
    for (TraceInput& input : trace.inputs) {
      const TensorType original = input.type;
      for (const Shape& shape : shapes) {
        input.type.shape = shape;
        attempt();
      }
      for (const DType dtype : {DType::Bool, DType::U8, DType::BF16, DType::F8E4M3}) {
        input.type = {dtype, original.shape};
        attempt();
      }
      input.type = original;
    }
    for (Argument& argument : trace.calls[0].args) vary_numbers(argument, attempt);
    for (Keyword& keyword : trace.calls[0].kwargs) vary_numbers(keyword.value, attempt);
    CHECK_THAT(faults, is_empty());
  }
}

TEST_CASE("docs/ops.md lists the op table") {
  const std::string path = CUTLINE_SOURCE_DIR "/docs/ops.md";
  if (std::getenv("CUTLINE_UPDATE_DOCS")) std::ofstream(path) << op_list_markdown();
  std::ostringstream page;
  page << std::ifstream(path).rdbuf();
  INFO("Run this test with CUTLINE_UPDATE_DOCS=1 to refresh the page.");
  CHECK((page.str() == op_list_markdown()));
}

}  // namespace cutline::testing
