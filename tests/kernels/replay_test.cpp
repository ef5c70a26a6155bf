// Compiled steps, recorded on one block of memory. The simulator refuses to record an allocation or a wait.
#include "runtime/cuda/replay.h"

#include "compiler/ir/text.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/standalone/cpu_host.h"
#include "runtime/standalone/run_step.h"
#include "runtime/strided.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/random_graph.h"

namespace cutline::testing {
namespace {

// The results of the second of two steps, so that nothing may rest on fresh memory.
NamedTensors replayed(const Program& program, const NamedTensors& inputs, uint64_t seed) {
  CpuHost cpu;
  CudaHost gpu;
  const auto bytes_of = [&](const TensorRef& tensor) -> size_t {
    return tensor.address.buffer < 0 ? 0 : program.buffer_bytes[tensor.address.buffer];
  };
  std::vector<Memory> buffers;
  for (const Input& input : program.inputs) {
    const Memory laid_out = cpu.lay_out(program, input, inputs.at(input.name));
    buffers.push_back(gpu.upload({laid_out.get(), bytes_of(input.tensor)}));
  }
  Replay replay(program, buffers);
  for (const uint64_t each : {seed + 1, seed}) {
    replay.forward(each);
    replay.backward();
  }
  replay.wait();

  NamedTensors results;
  const auto fetch = [&](const std::string& name, const TensorRef& tensor, const Memory& buffer) {
    const Memory copy = cpu.allocate(static_cast<int64_t>(bytes_of(tensor)));
    gpu.download(buffer.get(), {copy.get(), bytes_of(tensor)});
    results[name] = read_strided(tensor.type, tensor.strides, copy.get() + tensor.address.offset);
  };
  for (size_t i = 0; i < program.outputs.size(); ++i)
    fetch(program.outputs[i].name, program.outputs[i].tensor, replay.outputs()[i]);
  for (size_t i = 0; i < program.gradients.size(); ++i)
    fetch("grad." + program.gradients[i].name, program.gradients[i].tensor, replay.gradients()[i]);
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].updated) fetch(program.inputs[i].name, program.inputs[i].tensor, buffers[i]);
  }
  return results;
}

NamedTensors launched(const Program& program, NamedTensors inputs, uint64_t seed) {
  const NamedTensors first = run_step(program, inputs, seed + 1).tensors;
  for (const Input& input : program.inputs) {
    if (input.updated) inputs[input.name] = first.at(input.name);
  }
  return run_step(program, inputs, seed).tensors;
}

TEST_CASE("a replayed step has the bits of a launched one", "[replay]") {
  for (const uint64_t seed : seeds(12)) {
    const auto [graph, inputs] = random_graph(seed, {.joint = true});
    INFO("seed " << seed << "\n" << to_text(graph));
    Dice dice(seed);
    const Graph legal = legal_graph(graph, Target::Cuda);
    const Program program = compile_for(legal, random_cut(legal, dice), Target::Cuda);
    CHECK_THAT(difference(launched(program, inputs, seed), replayed(program, inputs, seed)),
               Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace cutline::testing
