#include "compiler/ir/verify.h"

#include "compiler/ir/text.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/test_graph.h"

namespace cutline::testing {
namespace {

constexpr DType kF32 = DType::F32, kI64 = DType::I64;

std::string complaint(const Graph& graph) {
  return message_of<InternalError>([&] { verify(graph, "fuse"); });
}

struct Fault {
  Op op;
  std::vector<TensorType> operands, results;
  std::string rule;
};

TEST_CASE("the verifier holds each op to its contract") {
  const TensorType m{kF32, {2, 3}}, row{kF32, {1, 3}}, index{kI64, {2, 1}}, heads{kF32, {1, 3, 2, 2}};
  const TensorType two_groups{kF32, {1, 2, 2, 2}}, statistics{kF32, {1, 3, 2}};
  const auto empty = std::make_shared<Graph>();
  const Fault faults[] = {
      {op::Splat{0.0}, {m}, {m}, "number of operands"},
      {op::Iota{}, {}, {m}, "an iota is i64"},
      {op::Constant{"abc"}, {}, {m}, "must fill its type"},
      {op::Alias{}, {m}, {row}, "an alias has"},
      {op::Reshape{}, {m}, {row}, "keeps its elements"},
      {op::Permute{{0, 0}}, {m}, {{kF32, {2, 2}}}, "a permute reorders"},
      {op::Broadcast{}, {m}, {row}, "does not broadcast"},
      {op::Slice{0, 2, 1}, {m}, {row}, "a slice lies within"},
      {op::Slice{0, 0, -1}, {m}, {m}, "a slice lies within"},
      {op::Restride{1, {3, 1}}, {m}, {m}, "a restride lies within"},
      {op::Elementwise{Fn::Add, kF32}, {m}, {m}, "number of operands"},
      {op::Elementwise{Fn::Neg, DType::BF16}, {m}, {m}, "16-bit"},
      {op::Elementwise{Fn::Exp, kI64}, {m}, {m}, "not defined on"},
      {op::Elementwise{Fn::Select, kF32}, {m, m, m}, {m}, "condition is bool"},
      {op::Elementwise{Fn::Add, kF32}, {m, row}, {row}, "does not broadcast"},
      {op::Random{0}, {m}, {m}, "i64 counter"},
      {op::CheckIndex{0, false}, {index}, {index}, "positive size"},
      {op::Concat{0}, {m, row}, {m}, "do not add up"},
      {op::Insert{0, 2, 1}, {m, row}, {m}, "does not fit"},
      {op::Gather{{0, op::kIndexed}}, {m, {kI64, {2}}}, {m}, "full rank"},
      {op::Gather{{0, op::kIndexed}}, {row, index}, {m}, "out of range"},
      {op::Scatter{Combine::ArgMax, {0, op::kIndexed}}, {m, m, index}, {m}, "no scatter combines"},
      {op::Reduce{Combine::Sum, {1}}, {m}, {row}, "reduced shape"},
      {op::Reduce{Combine::Sum, {0, 0}}, {m}, {row}, "ascend"},
      {op::Reduce{Combine::ArgMax, {0}}, {m}, {row}, "a position is an i64"},
      {op::Reduce{Combine::MaxSumExp, {1}}, {index}, {index, index}, "f32 or f64"},
      {op::ColumnReduce{Combine::Sum, 1}, {m}, {row}, "one row for each block"},
      {op::Scan{Combine::Sum, 2}, {m}, {m}, "a scan is"},
      {op::LibraryCall{Routine::Matmul}, {m, m}, {m}, "shapes do not fit"},
      {op::LibraryCall{Routine::Matmul}, {m, {DType::F64, {3, 3}}}, {m}, "types do not fit"},
      {op::LibraryCall{Routine::Matmul}, {m, {kF32, {3, 3}}, row}, {m}, "a bias has"},
      {op::Attention{}, {heads, two_groups, two_groups}, {heads, statistics}, "groups must divide"},
      {op::AttentionBackward{},
       {heads, heads, heads, heads, heads, statistics},
       {heads, heads, m},
       "each gradient"},
      {op::Loop{empty, nullptr, 3, 2, {}, {}}, {}, {}, "has a tail"},
      {op::Loop{empty, nullptr, 2, 2, {0}, {}}, {m}, {}, "number of operands"},
  };
  for (const Fault& fault : faults) {
    TestGraph test;
    std::vector<ValueId> operands;
    operands.reserve(fault.operands.size());
    for (const TensorType& type : fault.operands) operands.push_back(test.input(Tensor(type)));
    test.b.add(fault.op, operands, fault.results);
    CHECK_THAT(complaint(test.graph), mentions("after the pass 'fuse'") && mentions(fault.rule) &&
                                          mentions(std::string(name_of(fault.op))));
  }
}

TEST_CASE_METHOD(TestGraph, "the verifier checks how a graph is wired") {
  const ValueId x = input(Tensor({kF32, {2}})), y = b.map(Fn::Neg, {x}), z = b.map(Fn::Neg, {y});
  output(z);
  REQUIRE_NOTHROW(verify(graph, "fuse"));
  SECTION("a cycle") {
    graph.nodes[0].operands = {z};
    CHECK_THAT(complaint(graph), mentions("read before it is computed"));
  }
  SECTION("a dangling operand") {
    graph.nodes[1].operands = {kNone};
    CHECK_THAT(complaint(graph), mentions("an operand does not exist"));
  }
  SECTION("a wrong producer") {
    graph.values[z].producer = 0;
    CHECK_THAT(complaint(graph), mentions("its producer"));
  }
  SECTION("a dangling output") {
    output(99);
    CHECK_THAT(complaint(graph), mentions("an output does not exist"));
  }
  SECTION("a read of an updated input") {
    graph.updates = {{x, z}};
    CHECK_THAT(complaint(graph), mentions("may read an updated input"));
  }
  SECTION("a fault inside a loop's body") {
    auto body = std::make_shared<Graph>();
    Builder(*body).add_one(op::Iota{}, {}, {kF32, {}});
    b.add(op::Loop{body, nullptr, 1, 1, {}, {}}, {}, {});
    CHECK_THAT(complaint(graph), mentions("an iota is i64"));
  }
}

TEST_CASE_METHOD(TestGraph, "a graph prints as text") {
  graph.name = "square";
  graph.origins = {{.name = "y"}};
  const ValueId x = b.input("x", {kF32, {8, 3}}, Role::Parameter, {1, 8});
  const ValueId square = named("xx", b.map(Fn::Mul, {x, x}));
  b.set_origin(0, Recompute::Never);
  output(b.reduce(Combine::Sum, square, {1}));
  graph.differentiate = {x};
  CHECK(to_text(graph) ==
        "graph square\n"
        "  parameter %x: f32[8, 3] strides=[1, 8]\n"
        "  %xx: f32[8, 3] = mul(%x, %x)\n"
        "  origin @y\n"
        "  %2: f32[8, 1] = reduce(%xx) combine=sum dims=[1] recompute=never @y\n"
        "  output y0 = %2\n"
        "  differentiate %x\n");
}

}  // namespace
}  // namespace cutline::testing
