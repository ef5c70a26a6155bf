#include "cutline/step.h"

#include <algorithm>

#include "cutline/runtime/cuda/cuda_host.h"
#include "cutline/runtime/error.h"
#include "cutline/runtime/standalone/cpu_host.h"
#include "cutline/runtime/standalone/system_memory.h"
#include "cutline/runtime/strided.h"

namespace cutline {
namespace {

Strides strides_of(const Array& array) {
  return array.strides.empty() ? row_major_strides(array.type.shape) : array.strides;
}

bool lies_as_wanted(const Array& array, const TensorRef& wanted) {
  const Strides strides = strides_of(array);
  for (int dim = 0; dim < wanted.type.rank(); ++dim) {
    if (wanted.type.shape[dim] > 1 && strides[dim] != wanted.strides[dim]) return false;
  }
  return wanted.address.offset == 0 && reinterpret_cast<uintptr_t>(array.data.get()) % 16 == 0;
}

void check_array(const Input& input, const Array& array) {
  const TensorType& type = input.tensor.type;
  if (array.type != type)
    throw UserError("input '{}' must be {}, but is {}", input.name, to_string(type), to_string(array.type));
  if (!array.strides.empty() && array.strides.size() != type.shape.size())
    throw UserError("input '{}' is {}, but has strides {}", input.name, to_string(type),
                    to_string(array.strides));
  if (!array.data && type.elements() > 0) throw UserError("input '{}' has no memory", input.name);
  if (input.updated && array.read_only)
    throw UserError("input '{}' is read-only, but the step updates it", input.name);
}

bool belongs_to(const Input& input, Pass pass) {
  return (input.role == Role::Tangent) == (pass == Pass::Backward);
}

void check_names(const Program& program, const NamedArrays& given, Pass pass) {
  for (const auto& [name, array] : given) {
    const auto input = std::ranges::find(program.inputs, name, &Input::name);
    if (input == program.inputs.end()) throw UserError("the step has no input named '{}'", name);
    if (!belongs_to(*input, pass))
      throw UserError("input '{}' is for {}", name, pass == Pass::Forward ? "backward" : "forward");
    check_array(*input, array);
  }
}

Array default_of(const Input& input) {
  const TensorType& type = input.tensor.type;
  if (!input.default_value)
    throw UserError("input '{}', of type {}, is missing", input.name, to_string(type));
  const auto tensor = std::make_shared<Tensor>(type);
  for (int64_t i = 0, count = type.elements(); i < count; ++i) tensor->set_real(i, *input.default_value);
  return {.type = type, .data = Memory(tensor, tensor->data())};
}

// What a loop of steps takes, in which each step's results live until the next one's are made. A pool that
// kept less would map memory anew in each step.
int64_t steady_bytes(const Program& program) {
  // The driver's pools grow in pieces of this size.
  constexpr int64_t kPoolPieceBytes = 32 << 20;
  int64_t bytes = program.peak_bytes + kPoolPieceBytes;
  for (const Input& input : program.inputs) bytes += input.tensor.type.bytes();
  for (const Output& output : program.outputs) bytes += output.tensor.type.bytes();
  for (const Output& gradient : program.gradients) bytes += gradient.tensor.type.bytes();
  return bytes;
}

}  // namespace

// Moves arrays between the caller's memory and the program's buffers.
class StepRunner::Stage {
 public:
  Stage(const Program& program, int cuda_device) : program_(program) {
    if (program.target != Target::Cuda) return;
    gpu_.emplace(cuda_device).limit_pool(steady_bytes(program));
    device_ = cuda_device;
  }

  Host& host() { return gpu_ ? static_cast<Host&>(*gpu_) : cpu_; }
  int device() const { return device_; }

  void release_memory() {
    if (!gpu_) return;
    gpu_->limit_pool(0);
    gpu_->synchronize();
    gpu_->limit_pool(steady_bytes(program_));
  }

  std::vector<Memory> place_all(const NamedArrays& given, Pass pass) {
    check_names(program_, given, pass);
    std::vector<Memory> buffers;
    for (const Input& input : program_.inputs) {
      const auto found = given.find(input.name);
      buffers.push_back(belongs_to(input, pass)
                            ? place(input, found == given.end() ? default_of(input) : found->second)
                            : nullptr);
    }
    return buffers;
  }

  Array fetch(const TensorRef& tensor, const Memory& buffer, int device) {
    Array array{.type = tensor.type, .strides = tensor.strides, .device = device};
    if (tensor.type.elements() == 0) return array;
    array.data = Memory(buffer, buffer.get() + tensor.address.offset);
    if (device == device_) return array;
    const int64_t bytes = element_span(tensor.type.shape, tensor.strides) * size_of(tensor.type.dtype);
    Memory copy = cpu_.allocate(bytes);
    gpu_.value().download(array.data.get(), {copy.get(), static_cast<size_t>(bytes)});
    array.data = std::move(copy);
    return array;
  }

  NamedArrays fetch_all(const std::vector<Output>& results, const std::vector<Memory>& buffers, int device) {
    if (gpu_) gpu_->synchronize();
    NamedArrays arrays;
    for (size_t i = 0; i < results.size(); ++i)
      arrays.emplace(results[i].name, fetch(results[i].tensor, buffers[i], device));
    return arrays;
  }

 private:
  Memory place(const Input& input, const Array& array) {
    if (array.type.elements() == 0) return nullptr;
    if (array.device == device_ && lies_as_wanted(array, input.tensor)) return array.data;
    if (array.device != Array::kHostMemory) {
      if (array.device != device_)
        throw UserError("input '{}' is on GPU {}, where this step does not run", input.name, array.device);
      throw UserError("input '{}' is on the GPU, so it must have strides {} and start on a 16-byte boundary",
                      input.name, to_string(input.tensor.strides));
    }
    const Memory memory =
        cpu_.lay_out(program_, input, read_strided(array.type, strides_of(array), array.data.get()));
    const int64_t bytes = program_.buffer_bytes[input.tensor.address.buffer];
    return gpu_ ? gpu_->upload({memory.get(), static_cast<size_t>(bytes)}) : memory;
  }

  const Program& program_;
  CpuHost cpu_;
  std::optional<CudaHost> gpu_;
  int device_ = Array::kHostMemory;
};

Array borrow(TensorType type, void* data) {
  return {.type = std::move(type), .data = Memory(Memory(), static_cast<std::byte*>(data))};
}

StepRunner::StepRunner(Program program, int cuda_device)
    : program_(std::move(program)),
      executor_(program_, cuda_device),
      stage_(std::make_unique<Stage>(program_, cuda_device)) {
  if (program_.target == Target::Cpu)
    require_memory("the step", "memory", program_.peak_bytes, available_memory_bytes());
}

StepRunner::~StepRunner() = default;

ForwardResult StepRunner::forward(const NamedArrays& inputs, uint64_t seed) const {
  const std::vector<Memory> buffers = stage_->place_all(inputs, Pass::Forward);
  PassResult result = executor_.forward(stage_->host(), buffers, seed);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Input& input = program_.inputs[i];
    if (!input.updated || !buffers[i]) continue;
    const Array& given = inputs.at(input.name);
    if (buffers[i] == given.data) continue;
    const Array fresh = stage_->fetch(input.tensor, buffers[i], Array::kHostMemory);
    write_strided(read_strided(fresh.type, fresh.strides, fresh.data.get()), strides_of(given),
                  given.data.get());
  }
  int device = Array::kHostMemory;
  for (const auto& [name, array] : inputs) {
    if (array.type.elements() > 0) device = std::max(device, array.device);
  }
  return {stage_->fetch_all(program_.outputs, result.results, device),
          {.program = &program_, .saved = std::move(result.saved), .seed = seed, .device = device}};
}

NamedArrays StepRunner::backward(Tape& tape, const NamedArrays& tangents) const {
  if (!tape.program) throw UserError("backward has already run on this tape; run forward again");
  if (tape.program != &program_) throw UserError("the tape is not from this step's forward pass");
  const std::vector<Memory> buffers = stage_->place_all(tangents, Pass::Backward);
  tape.program = nullptr;
  const PassResult result = executor_.backward(stage_->host(), buffers, std::move(tape.saved), tape.seed);
  return stage_->fetch_all(program_.gradients, result.results, tape.device);
}

Recording StepRunner::record(const NamedArrays& inputs) const {
  if (program_.target != Target::Cuda)
    throw UserError("only a step that was compiled for cuda can be recorded");
  NamedArrays early = inputs, tangents;
  for (const Input& input : program_.inputs) {
    if (belongs_to(input, Pass::Backward)) tangents.insert(early.extract(input.name));
  }
  std::vector<Memory> buffers = stage_->place_all(early, Pass::Forward);
  const std::vector<Memory> late = stage_->place_all(tangents, Pass::Backward);

  const int device = stage_->device();
  Recording recording;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Input& input = program_.inputs[i];
    if (late[i]) buffers[i] = late[i];
    recording.inputs.emplace(input.name, stage_->fetch(input.tensor, buffers[i], device));
  }
  recording.replay = std::make_unique<Replay>(program_, std::move(buffers), device);
  recording.outputs = stage_->fetch_all(program_.outputs, recording.replay->outputs(), device);
  recording.gradients = stage_->fetch_all(program_.gradients, recording.replay->gradients(), device);
  return recording;
}

void StepRunner::release_memory() const { stage_->release_memory(); }

}  // namespace cutline
