#include "runtime/verify_program.h"

#include <algorithm>
#include <deque>
#include <set>

#include "runtime/error.h"
#include "runtime/host.h"

namespace cutline {
namespace {

// Every count and stride is first held below kLargest, so sums of their products fit in a Wide.
using Wide = __int128;
constexpr int64_t kLargest = int64_t{1} << 48;

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> flaw, Args&&... args) {
  if (!holds) throw UserError(flaw, std::forward<Args>(args)...);
}

bool is_count(int64_t value) { return value >= 0 && value <= kLargest; }

void verify_kernels(const Program& program) {
  for (const KernelCode& kernel : program.kernels) {
    const std::string& name = kernel.name;
    require(is_kernel_name(name), "'{}' is not a kernel's name", name);
    require(is_count(kernel.tasks) && is_count(kernel.task_elements), "kernel '{}' has a bad task count",
            name);
    require(!(program.target == Target::Cpu ? program.cpu_library : kernel.ptx).empty(),
            "kernel '{}' has no code", name);
  }
}

// Walks the actions as the executor will, but each loop's body once.
class Verifier {
 public:
  explicit Verifier(const Program& program)
      : program_(program), live_(program.buffer_bytes.size()), callers_(program.buffer_bytes.size()) {}

  const std::string& place() const { return place_; }

  void verify() {
    require(std::ranges::all_of(program_.buffer_bytes, is_count), "a buffer's size is out of range");
    require(program_.peak_bytes >= 0, "the peak is negative");
    verify_kernels(program_);
    verify_inputs();
    walk_pass(Pass::Forward);
    keep_only_saved();
    walk_pass(Pass::Backward);
  }

  void operator()(const action::Allocate& it) {
    verify_id(it.buffer);
    require(!live_[it.buffer] && !callers_[it.buffer], "buffer {} is already allocated", it.buffer);
    live_[it.buffer] = true;
    if (on_host_.contains(it.buffer)) absent_.insert(it.buffer);
  }

  void operator()(const action::Free& it) {
    verify_at_rest(it.buffer);
    require(!callers_[it.buffer], "buffer {} is the caller's, and cannot be freed", it.buffer);
    live_[it.buffer] = false;
  }

  void operator()(const action::Launch& it) {
    require(it.kernel >= 0 && it.kernel < std::ssize(program_.kernels), "there is no kernel {}", it.kernel);
    for (const Address& address : it.arguments) verify_range(address, 0, 1);
  }

  void operator()(const action::Matmul& it) {
    for (const TensorRef* tensor : {&it.lhs, &it.rhs, &it.result}) {
      verify_tensor(*tensor);
      require(tensor->type.rank() == 3 && tensor->type.elements() > 0 && matrix_layout_of(*tensor),
              "{} with strides {} is not a batch of matrices", to_string(tensor->type),
              to_string(tensor->strides));
    }
    const MatmulSize size = size_of(it);
    const DType result = it.result.type.dtype;
    require(it.lhs.type.shape == Shape{size.batch, size.rows, size.depth} &&
                it.rhs.type == TensorType{size.operands, {size.batch, size.depth, size.columns}} &&
                is_float(size.operands) && !is_float8(size.operands) &&
                (result == size.operands || result == arithmetic_type(size.operands)),
            "{} times {} does not give {}", to_string(it.lhs.type), to_string(it.rhs.type),
            to_string(it.result.type));
    const MatrixLayout layout = *matrix_layout_of(it.result);
    require(!layout.transposed && (size.batch == 1 || layout.batch_stride > 0),
            "a matmul's result cannot have strides {}", to_string(it.result.strides));
    if (it.bias) {
      require(size.batch == 1, "a batched matmul cannot have a bias");
      verify_range(*it.bias, size.columns * size_of(result), size_of(result));
    }
    // One matrix's worth is enough: a batch then merely uses fewer threads. cuBLASLt makes do with none.
    const int64_t least =
        program_.target == Target::Cpu
            ? matmul_workspace_bytes(Target::Cpu, {size.rows, size.columns, size.depth, size.operands})
            : 0;
    require(it.workspace || least == 0, "a 16-bit matmul needs a workspace");
    if (it.workspace) verify_range(*it.workspace, least, 16);
  }

  void operator()(const action::External& it) {
    for (const TensorRef& operand : it.operands) verify_tensor(operand);
    for (const TensorRef& result : it.results) {
      if (result.address.buffer == -1) continue;
      (*this)(action::Allocate{result.address.buffer});
      verify_tensor(result);
    }
  }

  void operator()(const action::Loop& it) {
    require(is_count(it.trips), "a loop cannot make {} trips", it.trips);
    require(trips_.size() < kMostLoopDepth, "loops are nested too deeply");
    const std::vector<bool> before = live_;
    trips_.push_back(it.trips);
    for (const Action& inner : it.body) std::visit(*this, inner.what);
    trips_.pop_back();
    require(live_ == before, "a loop's body must free what it allocates, and nothing else");
  }

  void operator()(const action::ToHost& it) {
    begin_copy(it.buffer, Pass::Forward);
    require(!callers_[it.buffer], "buffer {} is the caller's, and cannot be offloaded", it.buffer);
    require(on_host_.insert(it.buffer).second, "buffer {} is copied to the host twice", it.buffer);
    absent_.insert(it.buffer);
  }

  void operator()(const action::ToDevice& it) {
    begin_copy(it.buffer, Pass::Backward);
    require(on_host_.contains(it.buffer), "buffer {} has no copy on the host", it.buffer);
    require(absent_.erase(it.buffer) > 0, "buffer {} is already back from the host", it.buffer);
  }

  void operator()(const action::Wait& it) {
    require(trips_.empty(), "a loop cannot wait for a copy");
    const auto last = std::ranges::find(in_flight_, it.buffer);
    require(last != in_flight_.end(), "buffer {} has no copy in flight to wait for", it.buffer);
    in_flight_.erase(in_flight_.begin(), last + 1);
  }

 private:
  void begin_copy(BufferId buffer, Pass pass) {
    require(program_.target == Target::Cuda, "only a program for a GPU can offload");
    require(pass_ == pass && trips_.empty(),
            "buffers go to the host in forward and come back in backward, outside any loop");
    verify_at_rest(buffer);
    in_flight_.push_back(buffer);
  }

  void verify_inputs() {
    std::set<std::string_view> names;
    for (const Input& input : program_.inputs) {
      place_ = fmt::format("input '{}': ", input.name);
      require(names.insert(input.name).second, "it is listed twice");
      const BufferId buffer = input.tensor.address.buffer;
      if (buffer != -1) {
        (*this)(action::Allocate{buffer});
        callers_[buffer] = true;
      }
      verify_tensor(input.tensor);
      if (buffer != -1) live_[buffer] = input.role != Role::Tangent;
    }
  }

  void walk_pass(Pass pass) {
    pass_ = pass;
    const bool forward = pass == Pass::Forward;
    const std::vector<Action>& actions = forward ? program_.forward : program_.backward;
    for (size_t i = 0; i < actions.size(); ++i) {
      place_ = fmt::format("{} action {}: ", forward ? "forward" : "backward", i);
      std::visit(*this, actions[i].what);
    }
    if (!in_flight_.empty()) throw UserError("the pass ends with no wait for buffer {}", in_flight_.back());
    for (const Output& output : forward ? program_.outputs : program_.gradients) {
      place_ = fmt::format("{} '{}': ", forward ? "output" : "the gradient of", output.name);
      verify_tensor(output.tensor);
      if (output.tensor.address.buffer != -1) callers_[output.tensor.address.buffer] = true;
    }
  }

  void keep_only_saved() {
    place_ = "saved buffers: ";
    std::vector<bool> kept(live_.size());
    std::set<BufferId> unlisted = on_host_;
    for (const BufferId buffer : program_.saved) {
      if (unlisted.erase(buffer) > 0) {
        require(!live_[buffer], "buffer {} is offloaded, but not freed", buffer);
        continue;
      }
      verify_live(buffer);
      kept[buffer] = true;
    }
    if (!unlisted.empty()) throw UserError("buffer {} is offloaded, but not saved", *unlisted.begin());
    for (const Input& input : program_.inputs) {
      const BufferId buffer = input.tensor.address.buffer;
      if (input.role == Role::Tangent && buffer != -1) kept[buffer] = true;
    }
    live_ = std::move(kept);
  }

  void verify_id(BufferId buffer) const {
    require(buffer >= 0 && buffer < std::ssize(live_), "there is no buffer {}", buffer);
  }

  void verify_live(BufferId buffer) const {
    verify_id(buffer);
    require(live_[buffer], "buffer {} is not allocated, or was not saved", buffer);
  }

  void verify_at_rest(BufferId buffer) const {
    verify_live(buffer);
    require(std::ranges::find(in_flight_, buffer) == in_flight_.end(),
            "buffer {} is used or freed while its copy may be in flight", buffer);
  }

  // On every trip of the enclosing loops.
  void verify_range(const Address& address, Wide bytes, int64_t alignment) const {
    verify_at_rest(address.buffer);
    require(!absent_.contains(address.buffer), "buffer {} is used while its contents are on the host",
            address.buffer);
    Wide first = address.offset;
    Wide last = first + bytes;
    bool aligned = address.offset % alignment == 0;
    for (size_t loop = 0; loop < std::min(address.loop_strides.size(), trips_.size()); ++loop) {
      const int64_t stride = address.loop_strides[loop];
      require(stride >= -kLargest && stride <= kLargest, "a loop stride is out of range");
      (stride < 0 ? first : last) += Wide{stride} * std::max<int64_t>(trips_[loop] - 1, 0);
      aligned &= stride % alignment == 0;
    }
    const int64_t size = program_.buffer_bytes[address.buffer];
    require(first >= 0 && last <= size, "an access leaves buffer {}, which has {} bytes", address.buffer,
            size);
    require(aligned, "an access to buffer {} is not aligned to {} bytes", address.buffer, alignment);
  }

  void verify_tensor(const TensorRef& tensor) const {
    const Shape& shape = tensor.type.shape;
    require(tensor.strides.size() == shape.size() && std::ranges::all_of(tensor.strides, is_count),
            "strides {} do not suit shape {}", to_string(tensor.strides), to_string(shape));
    const bool empty = tensor.type.elements() == 0;
    if (empty && tensor.address.buffer == -1) return;
    Wide span = 1;
    for (size_t dim = 0; dim < shape.size(); ++dim) span += Wide{shape[dim] - 1} * tensor.strides[dim];
    const int64_t width = size_of(tensor.type.dtype);
    verify_range(tensor.address, empty ? 0 : span * width, width);
  }

  const Program& program_;
  std::vector<bool> live_;
  // Inputs' and outputs' buffers.
  std::vector<bool> callers_;
  // The buffers that forward offloads, and those of them whose contents are nowhere else.
  std::set<BufferId> on_host_, absent_;
  // In the order of their copies.
  std::deque<BufferId> in_flight_;
  Pass pass_ = Pass::Forward;
  std::vector<int64_t> trips_;
  std::string place_;
};

}  // namespace

bool is_kernel_name(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

MatmulSize size_of(const action::Matmul& matmul) {
  const Shape& result = matmul.result.type.shape;
  return {.rows = result[1],
          .columns = result[2],
          .depth = matmul.lhs.type.shape[2],
          .operands = matmul.lhs.type.dtype,
          .batch = result[0]};
}

std::optional<std::string> find_flaw(const Program& program) {
  Verifier verifier(program);
  try {
    verifier.verify();
  } catch (const UserError& error) {
    return verifier.place() + error.what();
  }
  return std::nullopt;
}

}  // namespace cutline
