#include <mutex>

#include "c_boundary.h"
#include "tools/capi/include/cutline/dlpack_types.h"

using namespace cutline;
using namespace cutline::capi;

// NOLINTBEGIN(readability-identifier-naming): the C header names these.
struct cutline_step {
  // Made at first use, so that a machine with no GPU can still compile for one.
  std::shared_ptr<const StepRunner> loaded() const {
    const std::scoped_lock lock(mutex);
    if (!runner) runner = std::make_shared<StepRunner>(program, gpu);
    return runner;
  }

  Program program;
  int gpu = 0;
  // Null for a step from a bundle.
  std::shared_ptr<const Trace> trace;
  std::array<std::vector<cutline_named_tensor>, 4> signature;
  mutable std::mutex mutex;
  mutable std::shared_ptr<const StepRunner> runner;
};

struct cutline_results {
  // Outlives the tape that points at it.
  std::shared_ptr<const StepRunner> runner;
  NamedArrays arrays;
  Tape tape;
  std::vector<cutline_named_tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace {

// The result points into the arguments.
cutline_named_tensor describe(const std::string& name, const TensorType& type, const Strides& strides,
                              int device, void* data = nullptr) {
  const bool on_gpu = device != Array::kHostMemory;
  return {name.c_str(),
          {.data = data,
           .device_type = on_gpu ? CUTLINE_CUDA : CUTLINE_HOST,
           .device_id = on_gpu ? device : 0,
           .rank = type.rank(),
           .type_code = dlpack_code(type.dtype),
           .type_bits = static_cast<uint8_t>(size_of(type.dtype) * 8),
           .type_lanes = 1,
           .shape = type.shape.data(),
           .strides = strides.data()}};
}

Array array_of(const std::string& name, const cutline_tensor& tensor) {
  const std::optional<DType> dtype = dtype_from_dlpack(tensor.type_code, tensor.type_bits, tensor.type_lanes);
  if (!dtype) throw UserError("input '{}' has an element type that Cutline lacks", name);
  if (tensor.rank < 0 || tensor.rank > kMostRank)
    throw UserError("input '{}' has rank {}", name, tensor.rank);
  const bool on_gpu = tensor.device_type == CUTLINE_CUDA && tensor.device_id >= 0;
  if (!on_gpu && tensor.device_type != CUTLINE_HOST)
    throw UserError("input '{}' is neither in host memory nor on a CUDA device", name);
  const std::span shape = span_of(tensor.shape, tensor.rank, "shape");
  auto* const data = static_cast<std::byte*>(tensor.data);
  Array array = borrow({*dtype, {shape.begin(), shape.end()}}, data ? data + tensor.byte_offset : nullptr);
  if (tensor.strides) array.strides.assign(tensor.strides, tensor.strides + tensor.rank);
  if (on_gpu) array.device = tensor.device_id;
  return array;
}

NamedArrays arrays_of(std::span<const cutline_named_tensor> tensors) {
  NamedArrays arrays;
  for (const cutline_named_tensor& given : tensors) {
    const std::string name = required(given.name, "name");
    if (!arrays.emplace(name, array_of(name, given.tensor)).second)
      throw UserError("input '{}' is given twice", name);
  }
  return arrays;
}

cutline_step* new_step(Program program, int gpu, std::shared_ptr<const Trace> trace) {
  if (gpu < 0) throw UserError("'gpu' is {}, but devices count from 0", gpu);
  auto step = std::make_unique<cutline_step>();
  step->program = std::move(program);
  step->gpu = gpu;
  step->trace = std::move(trace);
  const int device = step->program.target == Target::Cuda ? gpu : Array::kHostMemory;
  const auto list = [&](int which, const auto& item) {
    step->signature[which].push_back(describe(item.name, item.tensor.type, item.tensor.strides, device));
  };
  for (const Input& input : step->program.inputs)
    list(input.role == Role::Tangent ? CUTLINE_TANGENTS : CUTLINE_INPUTS, input);
  for (const Output& output : step->program.outputs) list(CUTLINE_OUTPUTS, output);
  for (const Output& gradient : step->program.gradients) list(CUTLINE_GRADIENTS, gradient);
  return step.release();
}

cutline_results* new_results(std::shared_ptr<const StepRunner> runner, NamedArrays arrays, Tape tape = {}) {
  auto results = std::make_unique<cutline_results>(
      cutline_results{std::move(runner), std::move(arrays), std::move(tape)});
  for (const auto& [name, array] : results->arrays)
    results->tensors.push_back(describe(name, array.type, array.strides, array.device, array.data.get()));
  return results.release();
}

}  // namespace

cutline_error* cutline_compile(const cutline_plan* plan, const char* arch, int32_t gpu, cutline_step** step) {
  return guarded(__func__, [&] {
    required(plan, "plan");
    required(step, "step");
    *step = new_step(compile(plan->plan, arch ? arch : ""), gpu, plan->trace);
  });
}

cutline_error* cutline_step_load(const char* bundle, int32_t gpu, cutline_step** step) {
  return guarded(__func__, [&] {
    required(step, "step");
    *step = new_step(load_bundle(required(bundle, "bundle")), gpu, nullptr);
  });
}

cutline_error* cutline_step_save(const cutline_step* step, const char* bundle) {
  return guarded(__func__, [&] {
    required(step, "step");
    save_bundle(step->program, required(bundle, "bundle"), step->trace ? write_trace(*step->trace) : "");
  });
}

const cutline_named_tensor* cutline_step_signature(const cutline_step* step, int32_t list, size_t* count) {
  const bool exists = step && list >= 0 && list < std::ssize(step->signature);
  return lend(exists ? &step->signature[list] : nullptr, count);
}

cutline_error* cutline_forward(const cutline_step* step, const cutline_named_tensor* inputs, size_t count,
                               uint64_t seed, cutline_results** outputs) {
  return guarded(__func__, [&] {
    required(outputs, "outputs");
    const std::shared_ptr runner = required(step, "step")->loaded();
    ForwardResult result = runner->forward(arrays_of(span_of(inputs, count, "inputs")), seed);
    *outputs = new_results(runner, std::move(result.outputs), std::move(result.tape));
  });
}

cutline_error* cutline_backward(const cutline_step* step, cutline_results* outputs,
                                const cutline_named_tensor* tangents, size_t count,
                                cutline_results** gradients) {
  return guarded(__func__, [&] {
    required(gradients, "gradients");
    const std::shared_ptr runner = required(step, "step")->loaded();
    *gradients = new_results(runner, runner->backward(required(outputs, "outputs")->tape,
                                                      arrays_of(span_of(tangents, count, "tangents"))));
  });
}

void cutline_step_free(cutline_step* step) { delete step; }

const cutline_named_tensor* cutline_results_tensors(const cutline_results* results, size_t* count) {
  return lend(results ? &results->tensors : nullptr, count);
}

void cutline_results_free(cutline_results* results) { delete results; }
