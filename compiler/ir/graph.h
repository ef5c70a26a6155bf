// The joint forward and backward graph, in primitive ops. Nodes are in an order in which they can run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/ir/size.h"
#include "runtime/program.h"

namespace cutline {

using ValueId = int32_t;
using NodeId = int32_t;
using OriginId = int32_t;
constexpr int32_t kNone = -1;

// Never and Always bind. Avoid and Prefer yield to a budget or to a binding mark.
enum class Recompute : uint8_t { Free, Never, Avoid, Prefer, Always };

// Whether a value that is saved waits in host memory. Prefer yields to the host's budget.
enum class Offload : uint8_t { Free, Prefer, Must };

// What differs in a call when its step is compiled at other sizes.
enum class Varies : uint8_t { Nothing, Shapes, Arguments };

// A node of the user's graph. Every primitive node remembers the one that it came from.
struct Origin {
  std::string name;
  // As written, less any "aten." prefix.
  std::string op;
  std::string scope, source;
  // Stated by the user, or for an opaque op estimated from its name and shapes.
  std::optional<int64_t> flops;
  // What an opaque op takes while it runs, besides its operands and results.
  int64_t workspace_bytes = 0;
  Varies varies = Varies::Nothing;
  Offload offload = Offload::Free;
  // The workspace of an opaque op that its framework can run in pieces, when it does.
  std::optional<int64_t> workspace_in_pieces;
};

// A graph's origins. Every pass copies them and few add one, so copies share them until then.
class Origins {
 public:
  Origins(std::initializer_list<Origin> origins = {})
      : list_(std::make_shared<std::vector<Origin>>(origins)) {}

  size_t size() const { return list_->size(); }
  const Origin& operator[](size_t id) const { return (*list_)[id]; }
  const Origin& front() const { return list_->front(); }
  const Origin& back() const { return list_->back(); }
  void push_back(Origin origin) { own().push_back(std::move(origin)); }
  Origin& edit(size_t id) { return own()[id]; }

 private:
  std::vector<Origin>& own() {
    if (list_.use_count() > 1) list_ = std::make_shared<std::vector<Origin>>(*list_);
    return *list_;
  }

  std::shared_ptr<std::vector<Origin>> list_;
};

struct Value {
  TensorType type;
  // kNone for an input.
  NodeId producer = kNone;
  // The name in the user's graph. Empty for a value that a lowering or a rewrite made.
  std::string name;
  // Its shape again, where sizes vary and it is known which. passes/analysis/varying_sizes.h infers the rest.
  SharedSizes sizes;
};

struct Node {
  Op op;
  std::vector<ValueId> operands, results;
  OriginId origin = kNone;
  Recompute recompute = Recompute::Free;

  OpKind kind() const { return info_of(op).kind; }
  bool has(Trait trait) const { return (info_of(op).traits & trait) != 0; }
  Access access(size_t operand) const { return operand == 0 ? info_of(op).first : info_of(op).rest; }
  ValueId result() const { return results.front(); }
  template <typename T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
  bool is_matmul() const {
    return as<op::LibraryCall>() && as<op::LibraryCall>()->routine == Routine::Matmul;
  }
  // A library call of which only the results' types and strides are known.
  bool is_opaque() const;
  bool is_in_pieces() const { return as<op::LibraryCall>() && as<op::LibraryCall>()->in_pieces; }
  bool pinned() const { return as<op::LibraryCall>() && as<op::LibraryCall>()->pinned; }
};

struct GraphInput {
  ValueId value = kNone;
  Role role = Role::Data;
  // How the caller lays it out. One stride for each dimension.
  Strides strides;
  // For a tangent, the name of its output, if known.
  std::string tangent_of;
  std::optional<double> default_value;
};

struct NamedValue {
  std::string name;
  ValueId value = kNone;
  // How the caller wants it laid out. Empty means row-major.
  Strides strides;
  // In a legalised loop body: it is added to what the caller's memory holds.
  bool accumulated = false;
  // Of a gradient: the caller takes it as soon as it is complete, and frees it.
  bool taken_early = false;
};

// Forward leaves `value` in the memory of the input `input`. Only one node reads such an input: a copy marked
// Never, which stands for the old contents and takes memory only if it is saved.
struct Update {
  ValueId input, value;
};

struct Graph {
  std::string name;
  std::vector<Value> values;
  std::vector<Node> nodes;
  Origins origins;

  std::vector<GraphInput> inputs;
  std::vector<NamedValue> outputs;
  // Named after their inputs.
  std::vector<NamedValue> gradients;
  std::vector<Update> updates;
  // Inputs whose gradients are still to be built.
  std::vector<ValueId> differentiate;

  const TensorType& type(ValueId value) const { return values[value].type; }
  // Null for an input.
  const Node* producer(ValueId value) const {
    return values[value].producer == kNone ? nullptr : &nodes[values[value].producer];
  }
  // The producer's op, if it is a T.
  template <typename T>
  const T* produced_by(ValueId value) const {
    const Node* node = producer(value);
    return node ? node->as<T>() : nullptr;
  }

  Varies varies(const Node& node) const {
    return node.origin == kNone ? Varies::Nothing : origins[node.origin].varies;
  }

  Offload offload(const Node& node) const {
    return node.origin == kNone ? Offload::Free : origins[node.origin].offload;
  }

  // The value's own name, or one derived from its origin: "softmax/17".
  std::string label(ValueId value) const;
  // The name of the user's node that `node` came from.
  std::string origin_name(const Node& node) const;
};

// The saved values that wait for backward in host memory.
struct Offloading {
  static constexpr int64_t kAnyPeak = INT64_MAX;

  std::vector<ValueId> values;
  // Further ones, each only if the peak needs it. The last is the first to stay.
  std::vector<ValueId> if_needed;
  // Copies take the memory that they need to hide behind other work, up to this. 0 stands for the least
  // possible peak.
  int64_t peak = kAnyPeak;
};

// The nodes that each pass runs, in order. Views and generators are left out: they cost nothing and are
// always at hand. A node may appear any number of times, and an operand means its latest computation. So a
// value is saved if backward reads it before computing it.
struct Schedule {
  std::vector<NodeId> forward, backward;
  Offloading offloading;
};

// For each value, the one whose storage it shares: itself, unless it is a view.
std::vector<ValueId> storage_of_values(const Graph& graph);

// For each value, how many views lie between it and its storage.
std::vector<int> view_depths(const Graph& graph);

// For each value, whether it is a tangent or is computed from one.
std::vector<bool> depends_on_tangent(const Graph& graph);

// For each value, how many operands, outputs, gradients and updates name it.
std::vector<int> count_uses(const Graph& graph);

// Whether the node is a Convert that changes nothing.
bool is_copy(const Graph& graph, const Node& node);

// Sizes are bounded one tensor at a time, so a product across tensors needs a bound of its own.
int64_t capped_product(int64_t a, int64_t b);

// The floating-point operations of a library call, attention or a loop; 0 for anything else.
int64_t matrix_flops(const Graph& graph, const Node& node);

}  // namespace cutline
