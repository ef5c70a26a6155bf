#include "tools/capi/include/cutline/step.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/standalone/staging.h"
#include "runtime/standalone/system_memory.h"

namespace cutline {

StepRunner::StepRunner(Program program, int cuda_device)
    : program_(std::move(program)),
      executor_(program_, cuda_device),
      staging_(std::make_unique<Staging>(program_, cuda_device)) {
  if (program_.target == Target::Cpu)
    require_memory("the step", "memory", program_.peak_bytes, available_memory_bytes());
}

StepRunner::~StepRunner() = default;

ForwardResult StepRunner::forward(const NamedArrays& inputs, uint64_t seed) const {
  const std::vector<Memory> buffers = staging_->place_all(inputs, Pass::Forward);
  PassResult result = executor_.forward(staging_->host(), buffers, seed);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Input& input = program_.inputs[i];
    if (!input.updated || !buffers[i]) continue;
    staging_->write_back(input, buffers[i], inputs.at(input.name));
  }
  int device = Array::kHostMemory;
  for (const auto& [name, array] : inputs) {
    if (array.type.elements() > 0) device = std::max(device, array.device);
  }
  return {staging_->fetch_all(program_.outputs, result.results, device),
          {.program = &program_, .saved = std::move(result.saved), .seed = seed, .device = device}};
}

NamedArrays StepRunner::backward(Tape& tape, const NamedArrays& tangents) const {
  if (!tape.program) throw UserError("backward has already run on this tape; run forward again");
  if (tape.program != &program_) throw UserError("the tape is not from this step's forward pass");
  const std::vector<Memory> buffers = staging_->place_all(tangents, Pass::Backward);
  tape.program = nullptr;
  const PassResult result = executor_.backward(staging_->host(), buffers, std::move(tape.saved), tape.seed);
  return staging_->fetch_all(program_.gradients, result.results, tape.device);
}

Recording StepRunner::record(const NamedArrays& inputs) const {
  if (program_.target != Target::Cuda)
    throw UserError("only a step that was compiled for cuda can be recorded");
  std::vector<Memory> buffers = staging_->place_all(inputs, std::nullopt);

  const int device = staging_->device();
  Recording recording;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Input& input = program_.inputs[i];
    recording.inputs.emplace(input.name, staging_->fetch(input.tensor, buffers[i], device));
  }
  recording.replay = std::make_unique<Replay>(program_, std::move(buffers), device);
  recording.outputs = staging_->fetch_all(program_.outputs, recording.replay->outputs(), device);
  recording.gradients = staging_->fetch_all(program_.gradients, recording.replay->gradients(), device);
  return recording;
}

void StepRunner::release_memory() const { staging_->release_memory(); }

}  // namespace cutline
