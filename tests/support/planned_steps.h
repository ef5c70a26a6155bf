// Small hand-written steps, planned as the command line plans them.
#pragma once

#include <string>

#include <fmt/core.h>

#include "compiler/format/graph_json.h"
#include "passes/pipeline.h"

namespace cutline::testing {

// `inputs`, `nodes` and `rest` are JSON text: the elements of two lists, and the file's remaining keys.
inline Trace trace_of(std::string_view inputs, std::string_view nodes, std::string_view rest) {
  return parse_trace(
      fmt::format(
          R"({{"format": "cutline-graph", "version": 1, "name": "test", "inputs": [{}], "nodes": [{}], {}}})",
          inputs, nodes, rest),
      "test");
}

inline Trace layer_norm_step(int64_t rows, int64_t columns, std::string_view dtype) {
  return trace_of(
      fmt::format(
          R"({{"name": "x", "dtype": "{0}", "shape": [{1}, {2}]}}, {{"name": "w", "dtype": "{0}", "shape": [{2}]}},
                                 {{"name": "b", "dtype": "{0}", "shape": [{2}]}})",
          dtype, rows, columns),
      fmt::format(R"({{"name": "y", "op": "layer_norm", "args": ["%x", [{}], "%w", "%b"]}})", columns),
      R"("outputs": ["y"], "differentiate": ["x", "w", "b"])");
}

// With `shifted`, each sequence's last token has no label, so the logits are sliced.
inline Trace linear_cross_entropy_step(int64_t batch, int64_t tokens, int64_t classes, bool shifted) {
  const int64_t labelled = shifted ? tokens - 1 : tokens;
  return trace_of(
      fmt::format(
          R"({{"name": "x", "dtype": "bf16", "shape": [{}, {}, 16]}}, {{"name": "w", "dtype": "bf16", "shape": [{}, 16]}},
                                 {{"name": "labels", "dtype": "i64", "shape": [{}]}})",
          batch, tokens, classes, batch * labelled),
      fmt::format(R"({{"name": "logits", "op": "linear", "args": ["%x", "%w"], "recompute": "never"}},
                                 {{"name": "used", "op": "slice", "args": ["%logits", 1, 0, {}]}},
                                 {{"name": "rows", "op": "reshape", "args": ["%used", [-1, {}]]}},
                                 {{"name": "loss", "op": "cross_entropy", "args": ["%rows", "%labels"]}})",
                  labelled, classes),
      R"("outputs": ["loss"], "differentiate": ["x", "w"])");
}

inline Plan plan_for(const Trace& trace, Target target) {
  CutOptions options;
  options.target = target;
  return plan_step(trace, options);
}

}  // namespace cutline::testing
