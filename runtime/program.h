// A compiled training step: kernels, and for each pass the actions that run them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/shape.h"

namespace cutline {

enum class Target : uint8_t { Cpu, Cuda };
enum class Pass : uint8_t { Forward, Backward };
enum class Role : uint8_t { Data, Parameter, Tangent };

// As --target spells it.
constexpr std::string_view name_of(Target target) { return target == Target::Cpu ? "cpu" : "cuda"; }

// An index into Program::buffer_bytes. Every buffer, the caller's too, starts on a 16-byte boundary.
using BufferId = int32_t;

// A place in a buffer, in bytes. It moves by `loop_strides[d]` with each trip of the enclosing loop at
// depth d, outermost first; missing entries are zero.
struct Address {
  BufferId buffer = -1;
  int64_t offset = 0;
  std::vector<int64_t> loop_strides;

  bool operator==(const Address&) const = default;
};

struct TensorRef {
  Address address;
  TensorType type;
  Strides strides;
};

struct Action;

namespace action {

struct Allocate {
  BufferId buffer;
};

struct Free {
  BufferId buffer;
};

struct Launch {
  int32_t kernel;
  std::vector<Address> arguments;
  // What differs between launches of one kernel: random streams, check numbers and sizes that vary.
  std::vector<int64_t> scalars;
};

// result = lhs x rhs (+ bias) (+ result), on [batch, rows, columns] tensors with no empty dimension.
// In each matrix one stride is 1 and the other at least that dimension's size, as BLAS wants them; in the
// result it is the column stride that is 1. An operand's batch stride may be 0. Both operands have one
// float type; the result has that type, or f32 for 16-bit operands. Sums are made in f32 (f64 for f64).
struct Matmul {
  TensorRef lhs, rhs, result;
  // One contiguous row of the result's type, added to every row. Only where the batch is 1.
  std::optional<Address> bias;
  bool accumulate = false;
  // At least matmul_workspace_bytes(); absent where that is 0.
  std::optional<Address> workspace;
};

// Hands an op to the host's own kernels. The host allocates the results, laid out as `results` say, and
// they become those buffers. A result with no buffer (-1) is not wanted.
struct External {
  // The node's name in the graph, by which the host finds the call's other arguments.
  std::string node;
  std::string op;
  std::vector<TensorRef> operands, results;
};

struct Loop {
  int64_t trips;
  std::vector<Action> body;
};

// On a GPU, a saved buffer may wait for backward in pinned host memory. Copies run in order on a stream of
// their own, each once the actions before it are done. Until one is waited for, nothing may touch its buffer.
// None of these three stands in a loop.

// In forward, which may then only free the buffer.
struct ToHost {
  BufferId buffer;
};

// In backward, into the buffer just allocated anew. That may happen several times.
struct ToDevice {
  BufferId buffer;
};

// Later actions wait for the buffer's copy, and so for all earlier copies. The CPU does not.
struct Wait {
  BufferId buffer;
};

}  // namespace action

struct Action {
  std::variant<action::Allocate, action::Free, action::Launch, action::Matmul, action::External, action::Loop,
               action::ToHost, action::ToDevice, action::Wait>
      what;
};

// Shared by the executor and the kernels of a step.
struct Control {
  uint64_t seed = 0;
  // 0, or the greatest report of a bad index, combined by an unsigned atomic maximum. The top 20 bits are
  // the check's number plus one. The rest are the index, clamped to 44 bits, in two's complement.
  uint64_t fault = 0;
};
constexpr int kFaultValueBits = 44;

// A CPU kernel does tasks [begin, end). Tasks are independent, and results do not depend on their grouping.
using CpuKernelFunction = void(void* const* arguments, const int64_t* scalars, Control* control,
                               int64_t begin, int64_t end);

// A CUDA kernel's parameters are its arguments, then the Control's address, then its scalars, 64 bits each.
struct KernelCode {
  // The symbol. Made by the compiler from [a-z0-9_], never from a name in the graph.
  std::string name;
  // CPU: the number of tasks, and roughly how many elements one covers. Small jobs stay on one thread.
  int64_t tasks = 0;
  int64_t task_elements = 0;
  // CUDA.
  std::array<uint32_t, 3> grid{1, 1, 1}, block{1, 1, 1};
  std::string ptx;
  // A block's shared memory beyond what the PTX declares.
  uint32_t shared_bytes = 0;
};

// What to say when the check of this number fails: "index 7 is out of range for size 5 in node 'gather'".
struct IndexCheck {
  std::string node;
  int64_t size = 0;
  // If not empty, it stands for the index and the size: "an integer is divided by zero in node 'div'".
  std::string cause;
};

struct Input {
  std::string name;
  Role role = Role::Data;
  TensorRef tensor;
  // Used, for every element, if the caller gives no tensor: 1 for the tangent of a scalar loss.
  std::optional<double> default_value;
  // Set if the input's elements index something: values in [0, index_bound) are valid.
  std::optional<int64_t> index_bound;
  // Forward overwrites it.
  bool updated = false;
};

// Two outputs may share a buffer. None shares an input's.
struct Output {
  // An output's own name, or for a gradient the name of its input.
  std::string name;
  TensorRef tensor;
};

struct Program {
  std::string name;
  Target target = Target::Cpu;
  // "sm_90", or a CPU level such as "x86-64-v3".
  std::string arch;
  // CPU: the instruction sets that the kernels may use, by their names in /proc/cpuinfo.
  std::vector<std::string> cpu_features;
  // CPU: a shared library that exports every kernel. Empty if there are none.
  std::string cpu_library;
  std::vector<KernelCode> kernels;

  std::vector<int64_t> buffer_bytes;
  std::vector<Input> inputs;
  std::vector<Output> outputs, gradients;
  // The buffers, inputs' among them, that backward reads and forward had. Backward frees, and may first
  // overwrite, those that are neither an input's nor an output's. Those that are offloaded count too.
  std::vector<BufferId> saved;
  // What each of those holds, for frameworks that show saved tensors to their users. Bundles lack these.
  std::vector<TensorRef> saved_tensors;
  std::vector<Action> forward, backward;
  std::vector<IndexCheck> checks;
  // The most bytes alive at once, inputs apart.
  int64_t peak_bytes = 0;
};

// What a buffer takes in pinned host memory.
constexpr int64_t pinned_size(int64_t bytes) { return (bytes + 255) / 256 * 256; }

struct MatmulSize {
  int64_t rows, columns, depth;
  DType operands;
  // A batch gets room to work on several matrices at once.
  int64_t batch = 1;
};

// The scratch memory that the target's library call needs. The planner counts it towards the peak.
int64_t matmul_workspace_bytes(Target target, const MatmulSize& size);

}  // namespace cutline
