#include "runtime/executor.h"

#include <algorithm>
#include <map>

#include "runtime/allocations.h"
#include "runtime/cuda/aligned_matmul.h"
#include "runtime/cuda/pinned_pool.h"
#include "runtime/cuda/transfers.h"
#include "runtime/error.h"
#include "runtime/kernels.h"
#include "runtime/verify_program.h"

namespace cutline {
namespace {

bool is_aligned(const Memory& memory) { return reinterpret_cast<uintptr_t>(memory.get()) % 16 == 0; }

int64_t bytes_in(const HostCopy& copy) {
  int64_t bytes = 0;
  for (const std::span<std::byte> piece : *copy) bytes += std::ssize(piece);
  return bytes;
}

// One run of one pass.
class Walker {
 public:
  Walker(const Program& program, const Kernels& kernels, int cuda_device, Host& host, uint64_t seed)
      : program_(program),
        cuda_device_(cuda_device),
        host_(host),
        launcher_(kernels.begin_pass(host, seed)),
        buffers_(program.buffer_bytes.size()) {}

  void bind_inputs(std::span<const Memory> inputs, Pass pass) {
    if (inputs.size() != program_.inputs.size()) {
      throw UserError("the program has {} inputs, but {} were given", program_.inputs.size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input& input = program_.inputs[i];
      if ((input.role == Role::Tangent) != (pass == Pass::Backward)) continue;
      if (input.tensor.type.elements() == 0) continue;
      if (!inputs[i]) throw UserError("input '{}' has no memory", input.name);
      if (!is_aligned(inputs[i]))
        throw UserError("input '{}' does not start on a 16-byte boundary", input.name);
      buffers_[input.tensor.address.buffer] = inputs[i];
    }
  }

  // Before any work, so that a pass which cannot have it changes nothing.
  void take_host_memory() {
    const std::vector<BufferId> offloaded = offloaded_buffers(program_);
    if (offloaded.empty()) return;
    std::vector<int64_t> sizes(offloaded.size());
    std::ranges::transform(offloaded, sizes.begin(),
                           [&](BufferId one) { return program_.buffer_bytes[one]; });
    std::vector<HostCopy> copies = pinned_pool(cuda_device_).take(sizes, host_.most_pinned_bytes());
    for (size_t i = 0; i < copies.size(); ++i) on_host_[offloaded[i]] = std::move(copies[i]);
  }

  void bind_saved(std::vector<Saved> saved) {
    if (saved.size() != program_.saved.size()) {
      throw UserError("backward needs {} saved buffers, but {} were given", program_.saved.size(),
                      saved.size());
    }
    for (const BufferId buffer : offloaded_buffers(program_)) on_host_[buffer] = nullptr;
    for (size_t i = 0; i < saved.size(); ++i) {
      const BufferId buffer = program_.saved[i];
      auto& [memory, on_host] = saved[i];
      if (on_host_.contains(buffer)) {
        if (!on_host || bytes_in(on_host) != program_.buffer_bytes[buffer])
          throw UserError("saved buffer {} was offloaded, and its copy on the host is missing", i);
        on_host_[buffer] = std::move(on_host);
      } else if ((!memory && program_.buffer_bytes[buffer] > 0) || !is_aligned(memory)) {
        throw UserError("saved buffer {} has no memory, or does not start on a 16-byte boundary", i);
      } else {
        buffers_[buffer] = std::move(memory);
      }
    }
    peak_bytes_ = live_bytes_ = bytes_left_by_forward();
  }

  PassResult run(Pass pass) {
    if (pass == Pass::Backward && host_.takes_gradients_early()) {
      walk_handing_over();
    } else {
      walk(pass == Pass::Forward ? program_.forward : program_.backward);
    }
    if (!program_.checks.empty() && !host_.control()) check_fault(program_.checks, launcher_->read_fault());
    PassResult result{.peak_bytes = peak_bytes_};
    for (const Output& output : pass == Pass::Forward ? program_.outputs : program_.gradients) {
      const BufferId buffer = output.tensor.address.buffer;
      result.results.push_back(buffer < 0 ? nullptr : buffers_[buffer]);
    }
    if (pass == Pass::Forward) {
      for (const BufferId buffer : program_.saved)
        result.saved.push_back({buffers_[buffer], on_host_.contains(buffer) ? on_host_[buffer] : nullptr});
    }
    return result;
  }

  void operator()(const action::Allocate& it) {
    hold(it.buffer, host_.allocate_buffer(it.buffer, program_.buffer_bytes[it.buffer]));
  }

  void operator()(const action::Free& it) {
    buffers_[it.buffer].reset();
    live_bytes_ -= program_.buffer_bytes[it.buffer];
  }

  void operator()(const action::Launch& it) {
    arguments_.clear();
    for (const Address& address : it.arguments) arguments_.push_back(resolve(address));
    launcher_->launch(it, arguments_);
  }

  void operator()(const action::Matmul& it) {
    const auto matrix = [&](const TensorRef& tensor) {
      return MatmulCall::Matrix{*matrix_layout_of(tensor), resolve(tensor.address)};
    };
    MatmulCall call{.size = size_of(it),
                    .result_type = it.result.type.dtype,
                    .lhs = matrix(it.lhs),
                    .rhs = matrix(it.rhs),
                    .result = matrix(it.result),
                    .bias = it.bias ? resolve(*it.bias) : nullptr,
                    .accumulate = it.accumulate};
    if (it.workspace) {
      // What lies past the planned size may belong to something else.
      const int64_t room = program_.buffer_bytes[it.workspace->buffer] - offset_of(*it.workspace);
      const int64_t bytes = std::min(room, matmul_workspace_bytes(program_.target, call.size));
      call.workspace = {resolve(*it.workspace), static_cast<size_t>(bytes)};
    }
    if (program_.target == Target::Cpu) return host_.matmul(call);
    for (const MatmulCall& part : aligned_parts(call)) host_.matmul(part);
  }

  void operator()(const action::External& it) {
    std::vector<Memory> operands;
    for (const TensorRef& operand : it.operands) {
      const Address& address = operand.address;
      operands.push_back(address.buffer < 0 ? nullptr : Memory(buffers_[address.buffer], resolve(address)));
    }
    std::vector<Memory> results = host_.external(it, operands);
    if (results.size() != it.results.size()) {
      throw SystemError("the host gave {} results for node '{}', which has {}", results.size(), it.node,
                        it.results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const BufferId buffer = it.results[i].address.buffer;
      if (buffer >= 0) hold(buffer, std::move(results[i]));
    }
  }

  void operator()(const action::Loop& it) {
    for (trips_.push_back(0); trips_.back() < it.trips; ++trips_.back()) walk(it.body);
    trips_.pop_back();
  }

  void operator()(const action::ToHost& it) {
    transfers().to_host(it.buffer, buffers_[it.buffer].get(), on_host_.at(it.buffer));
  }

  void operator()(const action::ToDevice& it) {
    transfers().to_device(it.buffer, on_host_.at(it.buffer), buffers_[it.buffer].get());
  }

  void operator()(const action::Wait& it) { transfers().wait(it.buffer); }

 private:
  Transfers& transfers() {
    return transfers_ ? *transfers_ : transfers_.emplace(cuda_device_, host_.stream());
  }

  void walk(const std::vector<Action>& actions) {
    for (const Action& it : actions) std::visit(*this, it.what);
  }

  void walk_handing_over() {
    const std::vector<std::vector<BufferId>> completed = gradients_completed(program_);
    for (size_t i = 0; i < completed.size(); ++i) {
      std::visit(*this, program_.backward[i].what);
      for (const BufferId buffer : completed[i]) {
        if (host_.take_gradients(buffer, buffers_[buffer])) (*this)(action::Free{buffer});
      }
    }
  }

  void hold(BufferId buffer, Memory memory) {
    const int64_t bytes = program_.buffer_bytes[buffer];
    if ((!memory && bytes > 0) || !is_aligned(memory)) {
      throw SystemError("the host gave no memory, or unaligned memory, for a buffer of {} bytes", bytes);
    }
    buffers_[buffer] = std::move(memory);
    live_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  }

  int64_t offset_of(const Address& address) const {
    int64_t offset = address.offset;
    const size_t depth = std::min(address.loop_strides.size(), trips_.size());
    for (size_t loop = 0; loop < depth; ++loop) offset += address.loop_strides[loop] * trips_[loop];
    return offset;
  }

  std::byte* resolve(const Address& address) const {
    return address.buffer < 0 ? nullptr : buffers_[address.buffer].get() + offset_of(address);
  }

  int64_t bytes_left_by_forward() const {
    std::vector<bool> counted(buffers_.size());
    const auto count_once = [&](BufferId buffer) -> int64_t {
      if (buffer < 0 || counted[buffer]) return 0;
      counted[buffer] = true;
      return program_.buffer_bytes[buffer];
    };
    for (const Input& input : program_.inputs) count_once(input.tensor.address.buffer);
    int64_t bytes = 0;
    for (const Output& output : program_.outputs) bytes += count_once(output.tensor.address.buffer);
    for (const BufferId buffer : program_.saved) bytes += on_host_.contains(buffer) ? 0 : count_once(buffer);
    return bytes;
  }

  const Program& program_;
  int cuda_device_;
  Host& host_;
  std::unique_ptr<Launcher> launcher_;
  std::vector<Memory> buffers_;
  std::map<BufferId, HostCopy> on_host_;
  // It must go before those two do.
  std::optional<Transfers> transfers_;
  // The current trip of each enclosing loop, outermost first.
  std::vector<int64_t> trips_;
  std::vector<void*> arguments_;
  int64_t live_bytes_ = 0, peak_bytes_ = 0;
};

}  // namespace

void check_fault(std::span<const IndexCheck> checks, uint64_t fault) {
  if (fault == 0) return;
  const uint64_t number = (fault >> kFaultValueBits) - 1;
  ensure(number < checks.size(), "a kernel reported an index check that the program lacks");
  constexpr int kNumberBits = 64 - kFaultValueBits;
  constexpr int64_t kLargest = (int64_t{1} << (kFaultValueBits - 1)) - 1;
  const int64_t index = static_cast<int64_t>(fault << kNumberBits) >> kNumberBits;
  const char* clamped = index >= kLargest ? " or more" : index <= -kLargest ? " or less" : "";
  const IndexCheck& check = checks[number];
  if (!check.cause.empty()) throw UserError("{} in node '{}'", check.cause, check.node);
  throw UserError("index {}{} is out of range for size {} in node '{}'", index, clamped, check.size,
                  check.node);
}

Executor::Executor(const Program& program, int cuda_device) : program_(program), cuda_device_(cuda_device) {
  if (const auto flaw = find_flaw(program))
    fail_internally(fmt::format("the program is malformed: {}", *flaw));
  kernels_ =
      program.target == Target::Cpu ? load_cpu_kernels(program) : load_cuda_kernels(program, cuda_device);
}

Executor::~Executor() = default;

PassResult Executor::forward(Host& host, std::span<const Memory> inputs, uint64_t seed) const {
  Walker walker(program_, *kernels_, cuda_device_, host, seed);
  walker.bind_inputs(inputs, Pass::Forward);
  walker.take_host_memory();
  return walker.run(Pass::Forward);
}

PassResult Executor::backward(Host& host, std::span<const Memory> inputs, std::vector<Saved> saved,
                              uint64_t seed) const {
  Walker walker(program_, *kernels_, cuda_device_, host, seed);
  walker.bind_saved(std::move(saved));
  walker.bind_inputs(inputs, Pass::Backward);
  return walker.run(Pass::Backward);
}

}  // namespace cutline
