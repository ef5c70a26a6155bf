#include "compiler/ir/interpreter.h"
#include "compiler/ir/text.h"
#include "tests/compiler/aten/graphs.h"

namespace cutline::testing {
namespace {

Tensor tensor_of(TensorType type, const std::vector<double>& values) {
  Tensor tensor(std::move(type));
  for (size_t i = 0; i < values.size(); ++i) tensor.set_real(i, values[i]);
  return tensor;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.type().elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.real(i);
  return values;
}

constexpr std::string_view kMatrix = "x f32 [2, 3]";
constexpr std::string_view kTyped = R"("dtype": "f32", "shape": [2, 3])";

}  // namespace

TEST_CASE("A bad call's message gives the line, the node and the cause") {
  CHECK(refusal_of(kMatrix, node("mm", R"("%x", "%x")")) ==
        "g.json: line 2: node 'y' (mm): f32[2, 3] and f32[2, 3] cannot be multiplied as matrices");
  const auto refusal = [](auto... parts) { return refusal_of(kMatrix, node(parts...)); };
  CHECK_THAT(refusal("sofmax", R"("%x", 1)"), mentions("unknown op 'sofmax'; did you mean 'softmax'?"));
  CHECK_THAT(refusal("add.Tensr", R"("%x", 1)"), mentions("did you mean 'add.Tensor'?"));
  CHECK_THAT(refusal("exp", R"("%x")", R"("shape": [3, 2])"),
             mentions("declared with shape [3, 2], but the op gives f32[2, 3]"));
  CHECK_THAT(refusal("exp", R"("%x")", R"("dtype": "bf16")"), mentions("declared with dtype bf16"));
  CHECK_THAT(refusal("exp", R"("x")"), mentions(R"('self' must be a tensor ("%name"), not "x")"));
  CHECK_THAT(refusal("exp", R"("%x", 1)"), mentions("at most 1"));
  CHECK_THAT(refusal("mul", R"("%x")"), mentions("'other' is missing"));
  CHECK_THAT(refusal("sum", R"("%x", [2])"), mentions("dimension 2 is out of range for rank 2"));
  CHECK_THAT(refusal("sum", R"("%x", [1])", R"("kwargs": {"dim": 0})"), mentions("'dim' is given twice"));
  CHECK_THAT(refusal("view", R"("%x", [4, -1])"), mentions("cannot hold 6 elements"));
  CHECK_THAT(refusal("bitwise_and", R"("%x", "%x")"), mentions("not defined on f32"));
  CHECK_THAT(refusal("var_mean", R"("%x")"), mentions("gives 2 results"));
  CHECK_THAT(refusal("gelu", R"("%x", "tahn")"), mentions("did you mean 'tanh'?"));
  CHECK_THAT(refusal("_to_copy", R"("%x")", R"("kwargs": {"dtype": "flaot16"})"),
             mentions("did you mean 'float16'?"));
}

TEST_CASE("Result types do not excuse a mistake in a known op") {
  const std::string misspelt = fmt::format(R"("kwargs": {{"keepdims": true}}, {})", kTyped);
  CHECK_THAT(refusal_of(kMatrix, node("sum", R"("%x", [1])", misspelt)), mentions("did you mean 'keepdim'?"));
  CHECK_THAT(refusal_of(kMatrix, node("mm", R"("%x", "%x")", kTyped)), mentions("cannot be multiplied"));
}

TEST_CASE("An op may be spelt as PyTorch prints it") {
  for (const char* op : {"exp", "aten.exp", "exp.default", "aten::exp", "torch.ops.aten.exp.default"})
    CHECK(count_of<op::Elementwise>(
              lowered(kMatrix, node(op, R"("%x")", R"("kwargs": {"device": "cuda"})"))) == 1);
  const Graph sized = lowered(kMatrix, node("view", R"("%x", [3.0, 2.0])"));
  CHECK(sized.type(sized.outputs[0].value).shape == Shape{3, 2});
}

TEST_CASE("Nodes carry their call's origin and mark") {
  const Graph graph =
      lowered(kMatrix, R"({"name": "e", "op": "exp", "args": ["%x"]},)" +
                           node("aten.softmax.int", R"("%e", 1)",
                                R"("recompute": "prefer", "scope": "head", "source": "m.py:3")"));
  REQUIRE(graph.origins.size() == 2);
  CHECK(graph.origins[1].op == "softmax.int");
  CHECK(graph.origins[1].scope == "head");
  CHECK(graph.origins[1].source == "m.py:3");
  for (const Node& one : std::span(graph.nodes).subspan(1)) {
    CHECK(one.origin == 1);
    CHECK(one.recompute == Recompute::Prefer);
  }
}

TEST_CASE("Common calls are as few nodes as they can be") {
  CHECK(lowered("x bf16 [4]", node("mul", R"("%x", 0.1)")).nodes.size() == 2);
  CHECK(lowered("b f32 [4]; x f32 [2, 3]; w f32 [3, 4]", node("addmm", R"("%b", "%x", "%w")")).nodes.size() ==
        1);
  CHECK_THAT(to_text(lowered("x f32 [2, 5, 3]; w f32 [3, 4]", node("matmul", R"("%x", "%w")"))),
             mentions("f32[10, 4] = matmul"));
  CHECK(count_of<op::Scatter>(
            lowered("x f32 [8, 5]; i i64 [8, 1]", node("scatter", R"("%x", 1, "%i", -1.0)"))) == 0);
  CHECK(count_of<op::Scatter>(
            lowered("x f32 [8, 5]; i i64 [8, 2]", node("scatter", R"("%x", 1, "%i", -1.0)"))) == 1);
}

TEST_CASE("A generator that must be kept gets storage") {
  CHECK(lowered("", node("zeros", "[4]")).nodes.size() == 1);
  const Graph kept = lowered("", node("zeros", "[4]", R"("recompute": "never")"));
  CHECK(is_copy(kept, *kept.producer(kept.outputs[0].value)));
}

TEST_CASE("An update is read through one copy") {
  const Graph graph =
      lowered(kMatrix, node("add", R"("%x", "%x")"), R"("outputs": ["y", "x"], "updates": {"x": "y"})");
  CHECK(graph.origins.back().name == "x.before");
  CHECK(graph.nodes[0].recompute == Recompute::Never);
  CHECK(graph.label(graph.outputs[1].value) == "x.before");
  CHECK(graph.nodes[1].operands == std::vector{graph.nodes[0].result(), graph.nodes[0].result()});
  CHECK_THAT(refusal_of(kMatrix, node("sum", R"("%x")"), R"("outputs": [], "updates": {"x": "y"})"),
             mentions("updates: 'y' is f32[], which does not fit the input 'x'"));
}

TEST_CASE("Outputs and gradients are checked") {
  const std::string_view inputs = "x f32 [2]; i i64 [2]; dy f32 [2]";
  CHECK_THAT(refusal_of(inputs, node("mul", R"("%x", "%dy")")), mentions("'y' depends on a tangent"));
  CHECK_THAT(refusal_of(inputs, node("sum", R"("%dy")"), R"("outputs": [], "gradients": {"x": "y"})"),
             mentions("does not fit the input 'x'"));
  CHECK_THAT(refusal_of(inputs, node("sum", R"("%x")"), R"("outputs": ["y"], "differentiate": ["i"])"),
             mentions("only floats have gradients"));
}

TEST_CASE("What has no lowering is opaque if its types are given") {
  const auto opaque = [](std::string_view op, std::string_view args = R"("%x")") {
    return lowered("x f32 [2, 3]; m bool [2]; n i64 []", node(op, args, kTyped)).nodes;
  };
  CHECK_FALSE(opaque("my.kernel")[0].pinned());
  CHECK(opaque("my.kernel")[0].recompute == Recompute::Free);
  CHECK(opaque("my.kernel", R"(["%m", null], "%x", "%m")")[0].operands == std::vector<ValueId>{1, 0, 1});
  CHECK(opaque("_c10d_functional.all_reduce")[0].pinned());
  CHECK(opaque("poisson")[0].recompute == Recompute::Never);
  CHECK(opaque("rrelu_with_noise_backward")[0].recompute == Recompute::Free);
  for (const auto& nodes : {opaque("index", R"("%x", ["%m"])"), opaque("view", R"("%x", ["%n", 3])")}) {
    REQUIRE(nodes.size() == 1);
    CHECK(nodes[0].is_opaque());
  }
  CHECK(
      lowered(kMatrix, node("my.log", R"("%x")", R"("results": [])"), R"("outputs": [])").nodes[0].pinned());
  CHECK_THAT(refusal_of("x f32 [2]; m bool [2]", node("index", R"("%x", ["%m"])")),
             mentions("depends on the data"));
}

TEST_CASE("Convolutions have their arithmetic counted") {
  const std::string_view inputs = "x f32 [2, 3, 8, 8]; w f32 [4, 3, 3, 3]; g f32 [2, 4, 6, 6]";
  const std::string_view shape = R"("dtype": "f32", "shape": [2, 4, 6, 6])";
  const int64_t flops = int64_t{2} * (2 * 4 * 6 * 6) * (3 * 3 * 3);
  CHECK(lowered(inputs, node("convolution", R"("%x", "%w", null)", shape)).origins[0].flops == flops);
  CHECK(lowered(inputs, node("convolution", R"("%x", "%w")", fmt::format(R"({}, "flops": 7)", shape)))
            .origins[0]
            .flops == 7);
  const std::string_view results =
      R"("results": [null, {"name": "y", "dtype": "f32", "shape": [4, 3, 3, 3]}, null])";
  CHECK(lowered(inputs, node("convolution_backward", R"("%g", "%x", "%w", [false, true, false])", results))
            .origins[0]
            .flops == flops);
}

TEST_CASE("An 8-bit float can be planned for") {
  const Graph graph = lowered(
      kMatrix, R"({"name": "q", "op": "_to_copy", "args": ["%x"], "kwargs": {"dtype": "float8_e4m3fn"}},)" +
                   node("t", R"("%q")"));
  CHECK(graph.type(graph.outputs[0].value) == TensorType{DType::F8E4M3, {3, 2}});
}

TEST_CASE("An index out of range fails the step, and a negative one only wraps where ATen allows") {
  const auto run = [](std::string_view op, std::string_view args, double index) {
    const Graph graph = lowered("x f32 [2, 2]; i i64 [2]", node(op, args));
    return message_of<UserError>([&] {
      interpret(graph,
                {{"x", Tensor({DType::F32, {2, 2}})}, {"i", tensor_of({DType::I64, {2}}, {0, index})}});
    });
  };
  for (const double index : {2, -1}) {
    CHECK_THAT(run("cross_entropy", R"("%x", "%i")", index), mentions("'y'"));
    CHECK_THAT(run("embedding", R"("%x", "%i")", index), mentions("'y'"));
    CHECK_THAT(run("index_add", R"("%x", 0, "%i", "%x")", index), mentions("'y'"));
  }
  CHECK_THAT(run("index", R"("%x", ["%i"])", -3), mentions("'y'"));
  CHECK_THAT(run("index", R"("%x", ["%i"])", -2), mentions("nothing was thrown"));
}

TEST_CASE("as_strided addresses the storage beneath a view") {
  const Graph graph = lowered(kMatrix, R"({"name": "t", "op": "t", "args": ["%x"]},
                                          {"name": "s", "op": "select", "args": ["%t", 0, 1]},)" +
                                           node("as_strided", R"("%s", [2], [2])"));
  const NamedTensors inputs{{"x", tensor_of({DType::F32, {2, 3}}, {0, 1, 2, 3, 4, 5})}};
  CHECK(values_of(interpret(graph, inputs).at("y")) == std::vector<double>{1, 3});
}

TEST_CASE("A 16-bit scatter-add does not stall") {
  const Graph graph =
      lowered("x bf16 [1]; i i64 [1000]", R"({"name": "u", "op": "new_ones", "args": ["%x", [1000]]},)" +
                                              node("scatter_add", R"("%x", 0, "%i", "%u")"));
  const NamedTensors inputs{{"x", Tensor({DType::BF16, {1}})}, {"i", Tensor({DType::I64, {1000}})}};
  CHECK(interpret(graph, inputs).at("y").real(0) == 1000);
}

TEST_CASE("Attention's backward redraws its forward's dropout") {
  const std::string nodes = R"(
    {"name": "k", "op": "exp", "args": ["%q"]},
    {"name": "f", "op": "_scaled_dot_product_efficient_attention", "args": ["%q", "%k", "%k", null, true, 0.5],
     "results": ["y", {"name": "l", "shape": [1, 2, 32]}, "seed", "offset"]},
    {"name": "a", "op": "alias", "args": ["%l"]},
    {"name": "b", "op": "_scaled_dot_product_efficient_attention_backward", "results": ["g", null, null, null],
     "args": ["%dy", "%q", "%k", "%k", null, "%y", "%a", "%seed", "%offset", 0.5, [true, true, true, false]]})";
  const Graph graph = lowered("q f32 [1, 2, 3, 4]; dy f32 [1, 2, 3, 4]", nodes);
  const op::AttentionOptions expected{.scale = 0.5, .dropout = 0.5, .stream = 0};
  CHECK(graph.produced_by<op::Attention>(graph.outputs[0].value)->options == expected);
  CHECK(graph.nodes.back().as<op::AttentionBackward>()->options == expected);
}

}  // namespace cutline::testing
