// Writes the graph files on which the partitioner is tested.
#pragma once

#include <string>
#include <vector>

#include <fmt/core.h>

#include "compiler/format/graph_json.h"
#include "passes/pipeline.h"
#include "runtime/shape.h"

namespace cutline::testing {

// Builds a forward-only graph of f32 matrices, which is differentiated by every input.
class StepWriter {
 public:
  static constexpr int64_t kRows = 4096, kWidth = 64;
  // The size of one activation.
  static constexpr int64_t kUnit = kRows * kWidth * 4;

  // The calls from now on carry this mark, or none if it is empty.
  void mark(std::string recompute) { mark_ = std::move(recompute); }

  std::string input(const Shape& shape = {kRows, kWidth}) {
    std::string name = fmt::format("input{}", count_++);
    append(inputs_, fmt::format(R"({{"name": "{}", "dtype": "f32", "shape": {}}})", name, to_string(shape)));
    append(names_, '"' + name + '"');
    return name;
  }

  // `more` is JSON for the arguments after the tensors.
  std::string call(const std::string& op, const std::vector<std::string>& tensors,
                   const std::string& more = "") {
    std::string name = fmt::format("{}{}", op, count_++), args;
    for (const std::string& tensor : tensors) append(args, "\"%" + tensor + '"');
    if (!more.empty()) append(args, more);
    const std::string mark = mark_.empty() ? "" : fmt::format(R"(, "recompute": "{}")", mark_);
    append(nodes_, fmt::format(R"({{"name": "{}", "op": "{}", "args": [{}]{}}})", name, op, args, mark));
    return name;
  }

  std::string linear(const std::string& x, int64_t from = kWidth, int64_t to = kWidth) {
    return call("mm", {x, input({from, to})});
  }

  struct Weights {
    std::string up, down;
  };
  Weights weights() { return {input({kWidth, 4 * kWidth}), input({4 * kWidth, kWidth})}; }

  std::string mlp(const std::string& x, const Weights& weights) {
    const std::string normal = call("layer_norm", {x}, fmt::format("[{}]", kWidth));
    return call("mm", {call("gelu", {call("mm", {normal, weights.up})}), weights.down});
  }

  // Its result is listed in block_outputs().
  std::string block(const std::string& x, const Weights& weights) {
    return block_outputs_.emplace_back(call("add", {x, mlp(x, weights)}));
  }
  std::string block(const std::string& x) { return block(x, weights()); }
  std::string blocks(std::string x, int count) {
    for (int i = 0; i < count; ++i) x = block(x);
    return x;
  }
  const std::vector<std::string>& block_outputs() const { return block_outputs_; }

  std::string loss(const std::string& x) { return call("mean", {call("mul", {x, x})}); }

  Trace trace(const std::string& output) const {
    return parse_trace(
        fmt::format(R"({{"format": "cutline-graph", "version": 1, "inputs": [{}], "nodes": [{}],
                                       "outputs": ["{}"], "differentiate": [{}]}})",
                    inputs_, nodes_, output, names_),
        "test");
  }

 private:
  static void append(std::string& list, const std::string& item) {
    list += (list.empty() ? "" : ", ") + item;
  }

  std::string inputs_, names_, nodes_, mark_;
  std::vector<std::string> block_outputs_;
  int count_ = 0;
};

// A joint graph whose inputs are the matrices x and w, and the tangent dy, all f32[256, 256]. Its output is
// y, and the gradient of x is dx.
inline Trace joint_trace(std::string_view nodes, std::string_view more = "") {
  return parse_trace(fmt::format(R"({{"format": "cutline-graph", "version": 1,
      "inputs": [{{"name": "x", "dtype": "f32", "shape": [256, 256]}},
                 {{"name": "w", "dtype": "f32", "shape": [256, 256]}},
                 {{"name": "dy", "role": "tangent", "dtype": "f32", "shape": [256, 256]}}],
      "nodes": [{}], "outputs": ["y"], "gradients": {{"x": "dx"}}{}}})",
                                 nodes, more),
                     "test");
}

inline Trace trace_in(const std::string& path) { return read_trace(CUTLINE_SOURCE_DIR "/" + path); }

// From pairs of a name and a value, as on the command line.
inline CutOptions options_of(const std::vector<std::pair<std::string, std::string>>& settings) {
  CutOptions options;
  for (const auto& [name, value] : settings) set_option(options, name, value);
  return options;
}

}  // namespace cutline::testing
