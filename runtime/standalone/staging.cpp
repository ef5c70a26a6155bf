#include "runtime/standalone/staging.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/strided.h"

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

bool belongs_to(const Input& input, std::optional<Pass> pass) {
  return !pass || (input.role == Role::Tangent) == (pass == Pass::Backward);
}

Array default_of(const Input& input) {
  const TensorType& type = input.tensor.type;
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

void check_inputs(const Program& program, const NamedArrays& given, std::optional<Pass> pass) {
  for (const auto& [name, array] : given) {
    const auto input = std::ranges::find(program.inputs, name, &Input::name);
    if (input == program.inputs.end()) throw UserError("the step has no input named '{}'", name);
    if (!belongs_to(*input, pass))
      throw UserError("input '{}' is for {}", name, pass == Pass::Forward ? "backward" : "forward");
    check_array(*input, array);
  }
  for (const Input& input : program.inputs) {
    if (belongs_to(input, pass) && !input.default_value && !given.contains(input.name))
      throw UserError("input '{}', of type {}, is missing", input.name, to_string(input.tensor.type));
  }
}

}  // namespace

Array borrow(TensorType type, void* data) {
  return {.type = std::move(type), .data = Memory(Memory(), static_cast<std::byte*>(data))};
}

Tensor tensor_of(Array array) {
  if (array.type.elements() == 0) return Tensor(array.type);
  const Strides strides = strides_of(array);
  const bool aligned = reinterpret_cast<uintptr_t>(array.data.get()) % 64 == 0;
  if (aligned && is_row_major(array.type.shape, strides)) return {array.type, std::move(array.data)};
  return read_strided(array.type, strides, array.data.get());
}

Staging::Staging(const Program& program, int cuda_device) : program_(program) {
  if (program.target != Target::Cuda) return;
  gpu_.emplace(cuda_device).limit_pool(steady_bytes(program));
  device_ = cuda_device;
}

std::vector<Memory> Staging::place_all(const NamedArrays& given, std::optional<Pass> pass) {
  check_inputs(program_, given, pass);
  std::vector<Memory> buffers;
  for (const Input& input : program_.inputs) {
    const auto found = given.find(input.name);
    buffers.push_back(belongs_to(input, pass)
                          ? place(input, found == given.end() ? default_of(input) : found->second)
                          : nullptr);
  }
  return buffers;
}

Array Staging::fetch(const TensorRef& tensor, const Memory& buffer, int device) {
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

NamedArrays Staging::fetch_all(const std::vector<Output>& results, const std::vector<Memory>& buffers,
                               int device) {
  wait();
  NamedArrays arrays;
  for (size_t i = 0; i < results.size(); ++i)
    arrays.emplace(results[i].name, fetch(results[i].tensor, buffers[i], device));
  return arrays;
}

void Staging::write_back(const Input& input, const Memory& buffer, const Array& given) {
  if (buffer == given.data) return;
  const Array fresh = fetch(input.tensor, buffer, Array::kHostMemory);
  write_strided(read_strided(fresh.type, fresh.strides, fresh.data.get()), strides_of(given),
                given.data.get());
}

void Staging::wait() {
  if (gpu_) gpu_->synchronize();
}

void Staging::release_memory() {
  if (!gpu_) return;
  gpu_->limit_pool(0);
  gpu_->synchronize();
  gpu_->limit_pool(steady_bytes(program_));
}

Memory Staging::place(const Input& input, const Array& array) {
  if (array.type.elements() == 0) return nullptr;
  if (array.device == device_ && lies_as_wanted(array, input.tensor)) return array.data;
  if (array.device != Array::kHostMemory) {
    if (array.device != device_)
      throw UserError("input '{}' is on GPU {}, where this step does not run", input.name, array.device);
    throw UserError("input '{}' is on the GPU, so it must have strides {} and start on a 16-byte boundary",
                    input.name, to_string(input.tensor.strides));
  }
  const Memory memory =
      lies_as_wanted(array, input.tensor) ? array.data : cpu_.lay_out(program_, input, tensor_of(array));
  const int64_t bytes = program_.buffer_bytes[input.tensor.address.buffer];
  return gpu_ ? gpu_->upload({memory.get(), static_cast<size_t>(bytes)}) : memory;
}

}  // namespace cutline
