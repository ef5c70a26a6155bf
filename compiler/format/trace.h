// A graph file as data: calls of ATen ops, as a tracer or a person wrote them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"

namespace cutline {

// "%name", less the percent sign.
struct Reference {
  std::string name;
  bool operator==(const Reference&) const = default;
};

struct Argument {
  using List = std::vector<Argument>;
  // The first alternative is null. "inf", "-inf" and "nan" are doubles.
  std::variant<std::monostate, bool, int64_t, double, std::string, Reference, List> value;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool is_null() const { return value.index() == 0; }
};

struct Keyword {
  std::string name;
  Argument value;
};

struct TraceInput {
  std::string name;
  TensorType type;
  Role role = Role::Data;
  // Empty means row-major.
  Strides strides;
  std::string tangent_of;
  // In the file, from 1; 0 if there is no file.
  int line = 0;
  // Files hold neither this nor a call's `varies`. See sized_trace.h.
  SharedSizes sizes;
};

struct CallResult {
  // Empty where `results` holds a null.
  std::string name;
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  // Empty means row-major.
  Strides strides;
  SharedSizes sizes;
};

struct Call {
  std::string name;
  // As written.
  std::string op;
  std::vector<Argument> args;
  std::vector<Keyword> kwargs;
  // A node with no `results` key has one, named as the node is.
  std::vector<CallResult> results;
  std::string scope, source;
  std::optional<int64_t> flops;
  Recompute recompute = Recompute::Free;
  int line = 0;
  Varies varies = Varies::Nothing;
  Offload offload = Offload::Free;
};

// One entry of `gradients` or `updates`.
struct InputBinding {
  std::string input, value;
};

struct Trace {
  std::string name;
  // What messages call the file. May be empty.
  std::string where;
  std::vector<TraceInput> inputs;
  // Each comes after the calls whose results it reads.
  std::vector<Call> calls;
  std::vector<std::string> outputs;
  // In the file's order.
  std::vector<InputBinding> gradients, updates;
  std::vector<std::string> differentiate;
  // How a framework wants outputs, and the gradients of inputs, laid out: row-major with the dimensions in
  // some order. Files do not hold these.
  std::map<std::string, Strides> output_strides, gradient_strides;
  // What the caller may overwrite between the passes. Files do not hold these either.
  std::vector<std::string> volatile_inputs, volatile_outputs;
  // Nor these: the inputs whose gradients are taken early, the tangents that seldom come, and the workspaces
  // of opaque calls, run whole and, for those that can be, in pieces.
  std::vector<std::string> gradients_taken_early, rare_tangents;
  std::map<std::string, int64_t> workspaces, workspaces_in_pieces;
};

// As the file spells them.
inline constexpr std::string_view kRoleNames[] = {"data", "parameter", "tangent"};
inline constexpr std::string_view kRecomputeNames[] = {"free", "never", "avoid", "prefer", "always"};
inline constexpr std::string_view kOffloadNames[] = {"free", "prefer", "must"};

// The values that `call` reads, in order of mention, repeats included.
std::vector<std::string_view> references_of(const Call& call);

// How many names the inputs, the calls and their results define, at most.
size_t count_names(const Trace& trace);

// "step.json: line 12: node 'y'", the start of every message about `call`.
std::string place_of(const Trace& trace, const Call& call);
std::string place_of(const Trace& trace, const TraceInput& input);
// "step.json: outputs"
std::string place_of(const Trace& trace, std::string_view section);

// Checks that every name is defined once, and orders the calls so that they can run. Calls that are
// in order stay so. The reader does this, and so must whoever builds a Trace from unchecked parts.
void resolve_names(Trace& trace);

}  // namespace cutline
