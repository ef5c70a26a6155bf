#include "runtime/standalone/run_step.h"

#include <algorithm>
#include <chrono>

#include "runtime/allocations.h"
#include "runtime/cuda/replay.h"
#include "runtime/error.h"
#include "runtime/executor.h"
#include "runtime/standalone/staging.h"
#include "runtime/standalone/system_memory.h"
#include "runtime/strided.h"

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

// An updated input is copied, so that the caller's tensors stay as they are. A GPU has its own copy anyway.
NamedArrays arrays_of(const Program& program, const NamedTensors& tensors) {
  NamedArrays arrays;
  for (const auto& [name, given] : tensors) {
    const auto input = std::ranges::find(program.inputs, name, &Input::name);
    const bool is_overwritten =
        program.target == Target::Cpu && input != program.inputs.end() && input->updated;
    const TensorType& type = given.type();
    const auto tensor = std::make_shared<Tensor>(
        is_overwritten ? read_strided(type, row_major_strides(type.shape), given.data()) : given);
    arrays.emplace(name, Array{.type = type, .data = Memory(tensor, tensor->data())});
  }
  return arrays;
}

void check_fits(const Program& program, bool inputs_exist) {
  const bool on_gpu = program.target == Target::Cuda;
  int64_t input_bytes = 0;
  int64_t main_bytes = on_gpu ? host_bytes_of(program) : program.peak_bytes;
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

double seconds_of(Staging& staging, const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  staging.wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

void check_step_fits(const Program& program) { check_fits(program, /*inputs_exist=*/false); }

StepResult run_step(const Program& program, const NamedTensors& inputs, uint64_t seed) {
  const Executor executor(program);
  check_fits(program, /*inputs_exist=*/true);
  Staging staging(program);
  std::vector<Memory> buffers = staging.place_all(arrays_of(program, inputs), std::nullopt);

  StepResult result;
  PassResult forward;
  PassResult backward;
  result.forward_seconds =
      seconds_of(staging, [&] { forward = executor.forward(staging.host(), buffers, seed); });
  result.backward_seconds = seconds_of(staging, [&] {
    backward = executor.backward(staging.host(), buffers, std::move(forward.saved), seed);
  });
  result.peak_bytes = std::max(forward.peak_bytes, backward.peak_bytes);

  // Each buffer goes as soon as its tensor has been fetched, in case that made a copy.
  const auto collect = [&](const std::string& name, const TensorRef& tensor, Memory& buffer) {
    result.tensors.emplace(
        name, tensor_of(staging.fetch(tensor, std::exchange(buffer, nullptr), Array::kHostMemory)));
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
  check_fits(program, /*inputs_exist=*/true);
  Staging staging(program);
  const std::vector<Memory> buffers = staging.place_all(arrays_of(program, inputs), std::nullopt);
  const auto mean_seconds = [&](const auto& step) {
    seconds_of(staging, step);
    return seconds_of(staging,
                      [&] {
                        for (int count = 0; count < repeats; ++count) step();
                      }) /
           repeats;
  };
  if (program.target == Target::Cuda && host_bytes_of(program) == 0 &&
      Replay::bytes_for(program) <= Gpu().free_bytes()) {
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
    PassResult forward = executor.forward(staging.host(), buffers, seed);
    executor.backward(staging.host(), buffers, std::move(forward.saved), seed);
  });
}

}  // namespace cutline
