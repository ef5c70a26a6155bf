#include "tools/python/native/torch/step.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <set>

#include "runtime/allocations.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/error.h"
#include "runtime/shares.h"
#include "tools/python/native/torch/matmul.h"

namespace cutline::torch {
namespace {

// Allocators keep smaller ones apart.
constexpr int64_t kLargeBuffer = 1 << 20;

std::vector<DType> buffer_dtypes(const Program& program) {
  std::vector<DType> dtypes(program.buffer_bytes.size(), DType::U8);
  const auto note = [&](const TensorRef& tensor) {
    const BufferId buffer = tensor.address.buffer;
    if (buffer >= 0 && program.buffer_bytes[buffer] % size_of(tensor.type.dtype) == 0)
      dtypes[buffer] = tensor.type.dtype;
  };
  for (const auto* pass : {&program.forward, &program.backward}) {
    for (const Action& one : *pass) {
      if (const auto* call = std::get_if<action::External>(&one.what)) {
        std::ranges::for_each(call->operands, note);
        std::ranges::for_each(call->results, note);
      }
    }
  }
  std::ranges::for_each(program.saved_tensors, note);
  for (const Output& gradient : program.gradients) note(gradient.tensor);
  for (const Output& output : program.outputs) note(output.tensor);
  return dtypes;
}

std::vector<SavedSource> sources_of_saved(const Program& program) {
  std::map<BufferId, SavedSource> known;
  int position = 0;
  for (const Input& input : program.inputs) {
    if (input.role != Role::Tangent)
      known.emplace(input.tensor.address.buffer, SavedSource{SavedSource::Input, position++, &input.tensor});
  }
  position = 0;
  for (const Output& output : program.outputs)
    known.emplace(output.tensor.address.buffer, SavedSource{SavedSource::Output, position++, &output.tensor});
  std::vector<SavedSource> sources;
  const std::vector<BufferId> listed = offloaded_buffers(program);
  const std::set offloaded(listed.begin(), listed.end());
  for (size_t i = 0; i < program.saved_tensors.size(); ++i) {
    const TensorRef& saved = program.saved_tensors[i];
    if (offloaded.contains(saved.address.buffer)) continue;
    const auto found = known.find(saved.address.buffer);
    sources.push_back(found != known.end() ? found->second
                                           : SavedSource{SavedSource::Own, position++, &saved});
    sources.back().position = i;
  }
  return sources;
}

}  // namespace

// On a GPU, products of 16-bit matrices into f32 go straight to cuBLASLt: PyTorch cannot do them all.
struct Step::MixedMatmuls {
  CudaHost& on(int gpu, void* stream) {
    const std::scoped_lock lock(mutex);
    return hosts.try_emplace(stream, gpu, stream).first->second;
  }

  std::mutex mutex;
  std::map<void*, CudaHost> hosts;
};

class Step::PassHost final : public Host {
 public:
  PassHost(const Step& step, const PassContext& context)
      : step_(step), context_(context), device_(step.device_) {
    if (!step.control_) return;
    check_queued_faults(device_.index);
    control_ = allocate(sizeof(Control));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python knows the seed by its address.
    step.control_->begin_pass(control_, reinterpret_cast<const void*>(context.seed), context.stream);
  }

  void end_pass() const {
    if (step_.control_) step_.control_->end_pass(control_, context_.stream);
  }

  Memory allocate(int64_t bytes) override {
    return memory_of(Tensor::empty({DType::U8, {bytes}}, {1}, device_));
  }

  Memory allocate_buffer(BufferId buffer, int64_t bytes) override {
    if (context_.make_room && bytes >= kLargeBuffer) context_.make_room(bytes);
    Memory memory = memory_of(Tensor::empty(step_.flat_type(buffer), {1}, device_));
    if (device_.type == abi().cpu) advise_huge_pages(memory.get(), bytes);
    return memory;
  }

  bool takes_gradients_early() override { return bool(context_.take_gradients); }

  bool take_gradients(BufferId buffer, const Memory& memory) override {
    std::vector<size_t> places;
    Tensors gradients;
    for (size_t i = 0; i < step_.program_.gradients.size(); ++i) {
      const auto& [address, type, strides] = step_.program_.gradients[i].tensor;
      if (address.buffer != buffer) continue;
      places.push_back(i);
      gradients.push_back(tensor_at(Memory(memory, memory.get() + address.offset), type, strides, device_));
    }
    return context_.take_gradients(places, std::move(gradients));
  }

  void matmul(const MatmulCall& call) override {
    const MatmulRecord record(call);
    const bool mixed = call.size.operands != call.result_type;
    if (device_.type == abi().cuda && mixed) {
      step_.mixed_->on(device_.index, context_.stream).matmul(call);
    } else if (mixed || std::ranges::count(step_.widened_, call.size.operands) > 0) {
      multiply_widened(call, device_);
    } else if (device_.type == abi().cpu && !is_half(call.size.operands)) {
      multiply_on_cpu(call, device_);
    } else {
      multiply(call, device_);
    }
  }

  void parallel_for(int64_t count, int64_t grain,
                    const std::function<void(int64_t, int64_t)>& body) override {
    Shares shares(count, range_length(count, grain, thread_count()), thread_count());
    on_threads(shares.workers(), [&](int64_t worker) { shares.work(worker, body); });
  }

  std::vector<Memory> external(const action::External& call, std::span<const Memory> buffers) override {
    Tensors operands;
    for (size_t i = 0; i < buffers.size(); ++i)
      operands.push_back(tensor_at(buffers[i], call.operands[i].type, call.operands[i].strides, device_));
    const auto native = step_.native_calls_.find(call.node);
    const bool is_native = native != step_.native_calls_.end();
    if (is_native && context_.make_room) context_.make_room(native->second.bytes);
    Tensors results = is_native ? run_natively(native->second, std::move(operands), call.results, device_)
                                : context_.external(call.node, std::move(operands));
    ensure(results.size() == call.results.size(), "an external call gave the wrong number of results");
    std::vector<Memory> memories;
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorRef& wanted = call.results[i];
      if (!std::ranges::equal(results[i].shape(), wanted.type.shape)) {
        throw UserError("node '{}' ({}) was traced with shape {}, but gave {}", call.node, call.op,
                        to_string(wanted.type.shape), to_string(results[i].shape()));
      }
      memories.push_back(wanted.address.buffer < 0 ? nullptr : step_.adopt(std::move(results[i]), wanted));
    }
    return memories;
  }

  void* stream() override { return context_.stream; }
  Memory control() override { return control_; }
  int64_t most_pinned_bytes() override { return context_.offloaded ? context_.offloaded->limit : 0; }

 private:
  const Step& step_;
  const PassContext& context_;
  Device device_;
  Memory control_;
};

Step::Step(Program program, int gpu, std::vector<DType> widened, NativeCalls native_calls)
    : program_(std::move(program)),
      executor_(program_, std::max(gpu, 0)),
      device_{gpu < 0 ? abi().cpu : abi().cuda, gpu},
      widened_(std::move(widened)),
      native_calls_(std::move(native_calls)),
      dtypes_(buffer_dtypes(program_)),
      sources_(sources_of_saved(program_)),
      mixed_(std::make_unique<MixedMatmuls>()) {
  if (gpu >= 0) control_.emplace(program_, gpu);
}

Step::~Step() = default;

TensorType Step::flat_type(BufferId buffer) const {
  return {dtypes_[buffer], {program_.buffer_bytes[buffer] / size_of(dtypes_[buffer])}};
}

Memory Step::adopt(Tensor tensor, const TensorRef& wanted) const {
  if (wanted.type.elements() == 0) return nullptr;
  if (!std::ranges::equal(tensor.shape(), wanted.type.shape)) {
    throw UserError("the step was compiled for a tensor of shape {}, but was given {}",
                    to_string(wanted.type.shape), to_string(tensor.shape()));
  }
  if (tensor.element_size() != size_of(wanted.type.dtype))
    throw UserError("the step was compiled for {}, but was given another element type",
                    to_string(wanted.type));
  return memory_of(is_usable(tensor, wanted.strides, device_) ? std::move(tensor)
                                                              : usable_copy(tensor, wanted.strides, device_));
}

// Hooks on saved tensors may have moved one, or laid it out anew.
std::vector<Saved> Step::adopt_saved(Tensors& given, std::span<const size_t> wanted,
                                     const PassContext& context, bool retain) const {
  std::vector<Saved> saved;
  saved.reserve(wanted.size());
  for (const size_t position : wanted) {
    const auto source = std::ranges::lower_bound(sources_, position, {}, &SavedSource::position);
    if (source == sources_.end() || source->position != position) {
      if (!context.offloaded || !context.offloaded->copies.contains(position))
        throw UserError(
            "backward has already freed what this call offloaded; give the first one retain_graph=True");
      saved.push_back({.on_host = context.offloaded->copies.at(position)});
      continue;
    }
    Memory memory = adopt(std::move(given.at(source - sources_.begin())), *source->tensor);
    if (retain && memory && source->kind == SavedSource::Own)
      memory = memory_of(usable_copy(owner_of(memory), source->tensor->strides, device_));
    saved.push_back({std::move(memory)});
  }
  given.erase(given.begin(), given.begin() + std::ssize(sources_));
  return saved;
}

// Results that the compiler found to be equal lie in one buffer, but the user may go on to change one of
// them. Autograd copies a gradient before changing it if anything else refers to that same tensor.
Tensors Step::hand_over(const std::vector<Output>& results, const std::vector<Memory>& buffers,
                        bool may_share) const {
  Tensors tensors;
  // The gradients of a batch lie side by side in one buffer.
  std::map<std::pair<BufferId, int64_t>, size_t> first_at;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [address, type, strides] = results[i].tensor;
    if (!buffers[i] && type.elements() > 0) {
      tensors.push_back(Tensor::empty({type.dtype, {0}}, {1}, device_));
      continue;
    }
    const Memory start(buffers[i], buffers[i] ? buffers[i].get() + address.offset : nullptr);
    Tensor tensor = tensor_at(start, type, strides, device_);
    if (const auto [first, fresh] = first_at.try_emplace({address.buffer, address.offset}, i);
        !fresh && type.elements() > 0) {
      const TensorRef& other = results[first->second].tensor;
      const bool alike = other.type == type && other.strides == strides;
      tensor = may_share && alike ? tensors[first->second].share() : usable_copy(tensor, strides, device_);
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

Tensors Step::forward(Tensors inputs, const PassContext& context) const {
  std::vector<Memory> buffers;
  buffers.reserve(program_.inputs.size());
  size_t next = 0;
  for (const Input& input : program_.inputs)
    buffers.push_back(input.role == Role::Tangent ? nullptr : adopt(inputs.at(next++).share(), input.tensor));
  PassHost host(*this, context);
  const PassResult result = executor_.forward(host, buffers, context.seed);
  host.end_pass();

  next = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (program_.inputs[i].role == Role::Tangent) continue;
    const Tensor& given = inputs[next++];
    if (program_.inputs[i].updated && buffers[i] && buffers[i].get() != given.data())
      given.copy_from(owner_of(buffers[i]));
  }
  Tensors tensors = hand_over(program_.outputs, result.results, /*may_share=*/false);
  for (const auto& [kind, index, tensor, position] : sources_) {
    if (kind == SavedSource::Own)
      tensors.push_back(tensor_at(result.saved[position].memory, tensor->type, tensor->strides, device_));
  }
  for (size_t i = 0; context.offloaded && i < result.saved.size(); ++i) {
    if (result.saved[i].on_host) context.offloaded->copies[i] = result.saved[i].on_host;
  }
  return tensors;
}

Tensors Step::backward(Tensors given, const PassContext& context, bool retain) const {
  std::vector<size_t> all(program_.saved.size());
  std::iota(all.begin(), all.end(), 0);
  return backward(std::move(given), context, retain, *this, all);
}

Tensors Step::backward(Tensors given, const PassContext& context, bool retain, const Step& part,
                       std::span<const size_t> saved_positions) const {
  std::vector<Saved> saved = adopt_saved(given, saved_positions, context, retain);
  return part.run_backward(std::move(saved), given, context);
}

Tensors Step::run_backward(std::vector<Saved> saved, std::span<Tensor> tangents,
                           const PassContext& context) const {
  ensure(std::ssize(tangents) == std::ranges::count(program_.inputs, Role::Tangent, &Input::role),
         "backward was given the wrong number of tangents");
  std::vector<Memory> buffers;
  buffers.reserve(program_.inputs.size());
  size_t next = 0;
  for (const Input& input : program_.inputs)
    buffers.push_back(input.role == Role::Tangent ? adopt(std::move(tangents[next++]), input.tensor)
                                                  : nullptr);
  PassHost host(*this, context);
  const PassResult result = executor_.backward(host, buffers, std::move(saved), context.seed);
  host.end_pass();
  return hand_over(program_.gradients, result.results, /*may_share=*/true);
}

}  // namespace cutline::torch
