#include "compiler/format/graph_json.h"

#include <cmath>
#include <fstream>

#include "compiler/aten/lower.h"
#include "compiler/format/json_file.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/scratch_directory.h"

namespace cutline::testing {
namespace {

constexpr std::string_view kClean = R"({"format": "cutline-graph", "version": 1, "name": "square",
"inputs": [{"name": "x", "dtype": "f32", "shape": [8, 3]},
           {"name": "dy", "role": "tangent", "dtype": "f32", "shape": [8], "tangent_of": "y"}],
"nodes": [{"name": "xx", "op": "mul", "args": ["%x", "%x"]},
          {"name": "y", "op": "sum.dim_IntList", "args": ["%xx", [1]], "kwargs": {"keepdim": false}},
          {"name": "g", "op": "unsqueeze", "args": ["%dy", 1], "scope": "a // b, ] NaN"},
          {"name": "dx", "op": "clamp", "args": ["%g", "-inf", "inf", "nan"]}],
"outputs": ["y"],
"gradients": {"x": "dx"}})";

std::string edited(std::string_view from, std::string_view to, std::string text = std::string(kClean)) {
  const size_t at = text.find(from);
  REQUIRE(at != std::string::npos);
  return text.replace(at, from.size(), to);
}

std::string rewritten(std::string_view text) { return write_trace(parse_trace(text, "g.json")); }

std::string refusal_of(std::string_view text) {
  return message_of<UserError>([&] { parse_trace(text, "g.json"); });
}

std::string refusal_of(std::string_view from, std::string_view to) { return refusal_of(edited(from, to)); }

std::string as_bytes(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    const auto high = static_cast<char>(unit >> 8), low = static_cast<char>(unit & 0xff);
    bytes += big_endian ? std::string{high, low} : std::string{low, high};
  }
  return bytes;
}

// Node i reads node i - 1, and they are listed last first.
std::string reversed_chain(int length, std::string_view first_operand) {
  std::string text = R"({"format": "cutline-graph", "version": 1, "outputs": [],
                         "inputs": [{"name": "x", "dtype": "f32", "shape": []}], "nodes": [)";
  for (int i = length - 1; i > 0; --i)
    text += fmt::format(R"({{"name":"n{}","op":"neg","args":["%n{}"]}},)", i, i - 1);
  return text + fmt::format(R"({{"name":"n0","op":"neg","args":["%{}"]}}]}})", first_operand);
}

}  // namespace

TEST_CASE("A graph file reads as its data") {
  const Trace trace = parse_trace(kClean, "g.json");
  CHECK(trace.name == "square");
  CHECK(trace.inputs[0].type == TensorType{DType::F32, {8, 3}});
  CHECK(trace.inputs[1].role == Role::Tangent);
  CHECK(trace.inputs[1].tangent_of == "y");
  REQUIRE(trace.calls.size() == 4);
  CHECK(references_of(trace.calls[0]) == std::vector<std::string_view>{"x", "x"});
  CHECK(trace.calls[1].line == 5);
  CHECK(trace.calls[1].kwargs[0].name == "keepdim");
  CHECK(trace.calls[2].scope == "a // b, ] NaN");
  CHECK(*trace.calls[3].args[1].as<double>() == -INFINITY);
  CHECK(std::isnan(*trace.calls[3].args[3].as<double>()));
  CHECK(trace.gradients[0].value == "dx");
}

TEST_CASE("Writing a graph loses nothing") {
  constexpr std::string_view kFull = R"({"format": "cutline-graph", "version": 1, "name": "a\"b\n重",
"inputs": [
  {"name": "x", "role": "parameter", "dtype": "bf16", "shape": [2, 3], "strides": [1, 2]}
],
"nodes": [
  {"name": "n", "op": "my.op", "args": [["%x", null], 2, 2.0, 1e-06, true, "-inf", "text"], "kwargs": {"k": [1]}, "results": [null, {"name": "r", "dtype": "i8", "shape": [2], "strides": [4]}], "scope": "s", "source": "m.py:1", "flops": 9007199254740993, "recompute": "always"},
  {"name": "y", "op": "exp", "args": ["%x"], "dtype": "bf16", "shape": [2, 3]}
],
"outputs": ["y", "r"],
"updates": {"x": "y"},
"differentiate": ["x"]}
)";
  CHECK(rewritten(kFull) == kFull);
}

TEST_CASE("Files as people save them read as the clean one") {
  const std::string clean = rewritten(kClean);
  std::string crlf;
  for (const char letter : kClean) crlf += letter == '\n' ? "\r\n" : std::string(1, letter);
  CHECK(rewritten(crlf) == clean);
  CHECK(rewritten("\xef\xbb\xbf" + crlf) == clean);
  CHECK(rewritten("// it's \"a\n" + edited("[8, 3]", "[8, /* \", ] */ 3]") + "// end") == clean);
  CHECK(rewritten(edited("[8, 3]}", "[8, 3, // more\n],}")) == clean);
  CHECK(rewritten(edited("[8, 3]", "[8.0, 3e0]")) == clean);
  CHECK(rewritten(edited(R"("-inf", "inf", "nan")", "-Infinity, Infinity, NaN,")) == clean);
  CHECK(rewritten(edited(R"("op": "mul")", R"("op": "mul", "scope": null)")) == clean);
  for (const char* dtype : {"float32", "torch.float32", "torch.float", "F32"})
    CHECK(rewritten(edited("f32", dtype)) == clean);
}

TEST_CASE("UTF-16 reads as UTF-8 does") {
  std::u16string wide(kClean.begin(), kClean.end());
  wide.replace(wide.find(u"square"), 6, u"é重😀");
  const std::string expected = rewritten(edited("square", "é重😀"));
  for (const bool big_endian : {false, true}) {
    CHECK(rewritten(as_bytes(wide, big_endian)) == expected);
    CHECK(rewritten(as_bytes(u"\ufeff" + wide, big_endian)) == expected);
  }
  CHECK_THAT(refusal_of(as_bytes(u"\ufeff" + wide, false) + "x"), mentions("middle of a character"));
}

TEST_CASE("Malformed JSON is reported with its line and column") {
  CHECK_THAT(refusal_of("[8, 3]", "[8; 3]"), mentions("g.json: line 2, column 53: malformed JSON"));
  CHECK_THAT(refusal_of("[\"é\", NaN, ?]"), mentions("line 1, column 12:"));
  CHECK_THAT(refusal_of("false", "False"), mentions("true, false and null"));
  CHECK_THAT(refusal_of("[8, 3]", "[,]"), mentions("malformed JSON"));
  CHECK_THAT(refusal_of("[8, 3]", "[1e999]"), mentions("too large"));
  CHECK_THAT(refusal_of("square", "caf\xe9"), mentions("not UTF-8"));
  CHECK_THAT(refusal_of(std::string(kClean) + '\0' + "x"), mentions("zero byte"));
  CHECK_THAT(refusal_of(" \n"), mentions("empty"));
  for (size_t size = 1; size < kClean.size(); ++size)
    CHECK_THAT(refusal_of(kClean.substr(0, size)), mentions("malformed JSON"));
}

TEST_CASE("A wrong key or value is reported with its line and its node") {
  CHECK(refusal_of(R"("kwargs")", R"("kwarg")") ==
        "g.json: line 5: node 'y': unknown key 'kwarg'; did you mean 'kwargs'?");
  CHECK_THAT(refusal_of("gradients", "gradient"),
             mentions("line 9: unknown key 'gradient'; did you mean 'gradients'?"));
  CHECK_THAT(refusal_of(R"("op": "mul")", R"("op": "mul", "op": "add")"),
             mentions("node 'xx': duplicate key 'op'"));
  CHECK_THAT(refusal_of(R"("x": "dx")", R"("x": "dx", "x": "g")"),
             mentions("duplicate key 'x' in 'gradients'"));
  CHECK_THAT(refusal_of("false", R"(false, "keepdim": true)"), mentions("duplicate key 'keepdim'"));
  CHECK_THAT(refusal_of(R"("outputs")", R"("nodes": [], "outputs")"), mentions("duplicate key 'nodes'"));
  CHECK_THAT(refusal_of(R"("op": "mul", )", ""), mentions("node 'xx': 'op' is missing"));
  CHECK_THAT(refusal_of("[8, 3]", "[8, -3]"), mentions("input 'x': in 'shape', expected a whole number"));
  CHECK_THAT(refusal_of("[8, 3]", "[8.5]"), mentions("not the number 8.5"));
  CHECK_THAT(refusal_of("[8, 3]", R"([8, 3], "strides": [1])"), mentions("rank of shape [8, 3]"));
  CHECK_THAT(refusal_of("f32", "f33"), mentions("unknown type 'f33'"));
  CHECK_THAT(refusal_of(R"("tangent")", R"("tangnet")"), mentions("did you mean 'tangent'?"));
  CHECK_THAT(refusal_of(R"("outputs")", R"("differentiate": ["x"], "outputs")"), mentions("not both"));
  CHECK_THAT(refusal_of("[1, 2]"), mentions("not a graph file"));
}

TEST_CASE("A newer version is named even if it comes after nodes that cannot be read") {
  const std::string text = edited(R"("outputs")", R"("version": 2, "outputs")",
                                  edited(R"("version": 1,)", "", edited("kwargs", "novelty")));
  CHECK_THAT(refusal_of(text), mentions("format version 2"));
}

TEST_CASE("Names are checked") {
  CHECK(refusal_of("%xx", "%xxx") == "g.json: line 5: node 'y': unknown name 'xxx'; did you mean 'xx'?");
  CHECK_THAT(refusal_of(R"("name": "g")", R"("name": "x")"),
             mentions("line 6: node 'x': duplicate name 'x', first defined on line 2"));
  CHECK_THAT(refusal_of(R"(["y"])", R"(["y", "loss"])"), mentions("outputs: unknown name 'loss'"));
  CHECK_THAT(refusal_of(R"({"x": )", R"({"xx": )"), mentions("gradients: 'xx' is not an input"));
  CHECK_THAT(refusal_of(R"(_of": "y")", R"(_of": "xx")"), mentions("not an output"));
  CHECK_THAT(refusal_of(R"("op": "mul")", R"("op": "mul", "results": ["a"])"),
             mentions("'xx' is a node and not a value"));
}

TEST_CASE("Nodes may come in any order, but not in a cycle") {
  std::vector<std::string> order;
  for (const Call& call : parse_trace(edited(R"("%x", "%x")", R"("%x", "%g")"), "").calls)
    order.push_back(call.name);
  CHECK(order == std::vector<std::string>{"g", "xx", "y", "dx"});
  CHECK_THAT(refusal_of(R"("%x", "%x")", R"("%x", "%y")"), mentions("cycle") && mentions("xx -> y -> xx"));
  CHECK_THAT(refusal_of(R"("%x", "%x")", R"("%xx")"), mentions("xx -> xx"));
  CHECK_THAT(refusal_of(reversed_chain(100, "n99")), mentions("(88 more)"));
}

TEST_CASE("A deep chain needs no deep stack") {
  constexpr int kLength = 200'000;
  const Graph graph = lower(parse_trace(reversed_chain(kLength, "x"), "chain"));
  CHECK(graph.nodes.size() == kLength);
  CHECK(graph.origins.front().name == "n0");
}

TEST_CASE("Limits are stated") {
  CHECK_THAT(refusal_of(std::string(100'000, '[')), mentions(fmt::format("limit of {}", kMostJsonNesting)));
  CHECK_THAT(refusal_of("[8, 3]", to_string(Shape(kMostRank + 1, 1))),
             mentions("rank 33, and the limit is 32"));
  CHECK_THAT(refusal_of("[8, 3]", "[4294967296, 4294967296]"), mentions("2^44"));
  CHECK_THAT(refusal_of("[8, 3]", R"([8, 3], "strides": [9223372036854775807, 1])"), mentions("2^44"));
}

TEST_CASE("The manual's example graphs are valid") {
  std::ifstream page(CUTLINE_SOURCE_DIR "/docs/graph-format.md");
  int examples = 0;
  for (std::string block; std::getline(page, block, '`');) {
    if (!block.starts_with("json\n")) continue;
    CHECK_NOTHROW(lower(parse_trace(block.substr(4), "graph-format.md")));
    ++examples;
  }
  CHECK(examples > 0);
}

TEST_CASE("A file is read from its path") {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "step.json";
  const auto refusal = [](const std::filesystem::path& of) {
    return message_of<UserError>([&] { read_trace(of); });
  };
  CHECK_THAT(refusal(path), mentions("cannot open") && mentions("step.json"));
  CHECK_THAT(refusal(path.parent_path()), mentions("directory"));
  std::ofstream(path) << kClean;
  CHECK(read_trace(path).calls.size() == 4);
  std::filesystem::resize_file(path, kMostGraphFileBytes + 1);
  CHECK_THAT(refusal(path), mentions("limit of 1024 MiB"));
}

}  // namespace cutline::testing
