#include "cutline/runtime/standalone/run_step.h"

#include <algorithm>
#include <chrono>

#include "cutline/runtime/cuda/cuda_host.h"
#include "cutline/runtime/cuda/replay.h"
#include "cutline/runtime/error.h"
#include "cutline/runtime/executor.h"
#include "cutline/runtime/standalone/cpu_host.h"
#include "cutline/runtime/standalone/system_memory.h"
#include "cutline/runtime/strided.h"

namespace cutline {
namespace {

int64_t buffer_bytes(const Program& program, const TensorRef& tensor) {
  return tensor.address.buffer < 0 ? 0 : program.buffer_bytes[tensor.address.buffer];
}

// Whether the tensor's buffer is exactly its elements in row-major order.
bool is_plain(const Program& program, const TensorRef& tensor) {
  return is_row_major(tensor.type.shape, tensor.strides) &&
         buffer_bytes(program, tensor) == tensor.type.bytes();
}

void check_inputs(const Program& program, const NamedTensors& given) {
  for (const Input& input : program.inputs) {
    const TensorType& type = input.tensor.type;
    const auto found = given.find(input.name);
    if (found == given.end()) {
      if (!input.default_value)
        throw UserError("input '{}', of type {}, is missing", input.name, to_string(type));
    } else if (found->second.type() != type) {
      throw UserError("input '{}' must be {}, but is {}", input.name, to_string(type),
                      to_string(found->second.type()));
    }
  }
  for (const auto& [name, tensor] : given) {
    if (std::ranges::find(program.inputs, name, &Input::name) == program.inputs.end()) {
      throw UserError("the step has no input named '{}'", name);
    }
  }
}

void check_fits(const Program& program, bool inputs_exist) {
  const bool on_gpu = program.target == Target::Cuda;
  int64_t input_bytes = 0;
  int64_t main_bytes = on_gpu ? 0 : program.peak_bytes;
  for (const Input& input : program.inputs) {
    input_bytes += buffer_bytes(program, input.tensor);
    if (!inputs_exist) main_bytes += input.tensor.type.bytes();
    if (input.updated || (!on_gpu && !is_plain(program, input.tensor)))
      main_bytes += buffer_bytes(program, input.tensor);
  }
  if (on_gpu) {
    require_memory("the step", "GPU memory", input_bytes + program.peak_bytes, Gpu().free_bytes());
    for (const Output& output : program.outputs) main_bytes += output.tensor.type.bytes();
    for (const Output& gradient : program.gradients) main_bytes += gradient.tensor.type.bytes();
  }
  require_memory("the step", "memory", main_bytes, available_memory_bytes());
}

Tensor filled(const TensorType& type, double value) {
  Tensor tensor(type);
  for (int64_t i = 0, count = type.elements(); i < count; ++i) tensor.set_real(i, value);
  return tensor;
}

// Moves tensors between the caller's form and the program's buffers.
class Stage {
 public:
  explicit Stage(const Program& program) : program_(program) {
    if (program.target == Target::Cuda) gpu_.emplace();
  }

  Host& host() { return gpu_ ? static_cast<Host&>(*gpu_) : cpu_; }

  std::vector<Memory> place_inputs(const NamedTensors& inputs) {
    std::vector<Memory> buffers;
    for (const Input& input : program_.inputs) {
      const auto given = inputs.find(input.name);
      buffers.push_back(place(
          input, given != inputs.end() ? given->second : filled(input.tensor.type, *input.default_value)));
    }
    return buffers;
  }

  Tensor fetch(const TensorRef& tensor, const Memory& buffer) {
    const TensorType& type = tensor.type;
    if (type.elements() == 0) return Tensor(type);
    Memory first(buffer, buffer.get() + tensor.address.offset);
    if (gpu_) {
      const int64_t bytes = element_span(type.shape, tensor.strides) * size_of(type.dtype);
      Memory copy = cpu_.allocate(bytes);
      gpu_->download(first.get(), {copy.get(), static_cast<size_t>(bytes)});
      first = std::move(copy);
    }
    const bool aligned = reinterpret_cast<uintptr_t>(first.get()) % 64 == 0;
    if (aligned && is_row_major(type.shape, tensor.strides)) return {type, std::move(first)};
    return read_strided(type, tensor.strides, first.get());
  }

  template <typename Action>
  double seconds_of(Action action) {
    const auto start = std::chrono::steady_clock::now();
    action();
    if (gpu_) gpu_->synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Memory place(const Input& input, const Tensor& tensor) {
    const bool in_place = is_plain(program_, input.tensor) && (gpu_ || !input.updated);
    const Memory memory = in_place ? Memory(std::make_shared<Tensor>(tensor), tensor.data())
                                   : cpu_.lay_out(program_, input, tensor);
    return gpu_ ? gpu_->upload({memory.get(), static_cast<size_t>(buffer_bytes(program_, input.tensor))})
                : memory;
  }

  const Program& program_;
  CpuHost cpu_;
  std::optional<CudaHost> gpu_;
};

}  // namespace

void check_step_fits(const Program& program) { check_fits(program, /*inputs_exist=*/false); }

StepResult run_step(const Program& program, const NamedTensors& inputs, uint64_t seed) {
  check_inputs(program, inputs);
  const Executor executor(program);
  check_fits(program, /*inputs_exist=*/true);
  Stage stage(program);
  std::vector<Memory> buffers = stage.place_inputs(inputs);

  StepResult result;
  PassResult forward;
  PassResult backward;
  result.forward_seconds = stage.seconds_of([&] { forward = executor.forward(stage.host(), buffers, seed); });
  result.backward_seconds = stage.seconds_of(
      [&] { backward = executor.backward(stage.host(), buffers, std::move(forward.saved), seed); });
  result.peak_bytes = std::max(forward.peak_bytes, backward.peak_bytes);

  // Each buffer goes as soon as its tensor has been fetched, in case that made a copy.
  const auto collect = [&](const std::string& name, const TensorRef& tensor, Memory& buffer) {
    result.tensors.emplace(name, stage.fetch(tensor, std::exchange(buffer, nullptr)));
  };
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    collect(program.outputs[i].name, program.outputs[i].tensor, forward.results[i]);
  }
  for (size_t i = 0; i < program.gradients.size(); ++i) {
    collect("grad." + program.gradients[i].name, program.gradients[i].tensor, backward.results[i]);
  }
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].updated) collect(program.inputs[i].name, program.inputs[i].tensor, buffers[i]);
  }
  return result;
}

double time_step(const Program& program, const NamedTensors& inputs, uint64_t seed, int repeats) {
  check_inputs(program, inputs);
  check_fits(program, /*inputs_exist=*/true);
  Stage stage(program);
  const std::vector<Memory> buffers = stage.place_inputs(inputs);
  const auto mean_seconds = [&](const auto& step) {
    stage.seconds_of(step);
    return stage.seconds_of([&] {
      for (int count = 0; count < repeats; ++count) step();
    }) / repeats;
  };
  if (program.target == Target::Cuda && Replay::bytes_for(program) <= Gpu().free_bytes()) {
    Replay replay(program, buffers);
    const double seconds = mean_seconds([&] {
      replay.forward(seed);
      replay.backward();
    });
    replay.wait();
    return seconds;
  }
  const Executor executor(program);
  return mean_seconds([&] {
    PassResult forward = executor.forward(stage.host(), buffers, seed);
    executor.backward(stage.host(), buffers, std::move(forward.saved), seed);
  });
}

}  // namespace cutline
