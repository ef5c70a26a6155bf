#include "tests/kernels/harness.h"

#include <cstdlib>
#include <numeric>

#include "compiler/ir/verify.h"
#include "passes/legalize/legalize.h"
#include "passes/rewrite/attention/attention.h"
#include "runtime/cuda/gpu.h"
#include "runtime/standalone/run_step.h"
#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

bool needs_tangent(const Node& node, const std::vector<bool>& from_tangent) {
  return from_tangent[node.result()];
}

void recompute_at_random(const Graph& graph, const std::vector<ValueId>& storage,
                         const std::vector<bool>& from_tangent, const Node& reader, Dice& dice, int depth,
                         std::vector<NodeId>& backward) {
  for (const ValueId operand : reader.operands) {
    const Node* producer = graph.producer(storage[operand]);
    if (!producer || needs_tangent(*producer, from_tangent) || producer->recompute == Recompute::Never ||
        depth == 0 || dice.one_in(4))
      continue;
    recompute_at_random(graph, storage, from_tangent, *producer, dice, depth - 1, backward);
    backward.push_back(graph.values[storage[operand]].producer);
  }
}

}  // namespace

Graph legal_graph(const Graph& graph, Target target) {
  Graph legal = legalize(expand_attention(graph, target), target);
  verify(legal, "legalize");
  return legal;
}

Schedule saving_everything(const Graph& legal) {
  const std::vector<bool> from_tangent = depends_on_tangent(legal);
  Schedule schedule;
  for (NodeId id = 0; id < std::ssize(legal.nodes); ++id)
    (needs_tangent(legal.nodes[id], from_tangent) ? schedule.backward : schedule.forward).push_back(id);
  return schedule;
}

Schedule random_cut(const Graph& legal, Dice& dice) {
  const std::vector<ValueId> storage = storage_of_values(legal);
  const std::vector<bool> from_tangent = depends_on_tangent(legal);
  Schedule schedule = saving_everything(legal);
  for (const NodeId id : std::exchange(schedule.backward, {})) {
    if (legal.nodes[id].kind() != OpKind::View)
      recompute_at_random(legal, storage, from_tangent, legal.nodes[id], dice, 6, schedule.backward);
    schedule.backward.push_back(id);
  }
  return schedule;
}

Program compile_for(const Graph& legal, const Schedule& schedule, Target target) {
  // The simulated GPU's own generation, which CUTLINE_GPUSIM_ARCH chooses.
  return compile(legal, schedule, {.hardware = target, .arch = target == Target::Cuda ? Gpu().arch() : ""});
}

NamedTensors run_schedule(const Graph& legal, const Schedule& schedule, Target target,
                          const NamedTensors& inputs, uint64_t seed) {
  const Program program = compile_for(legal, schedule, target);
  StepResult result = run_step(program, inputs, seed);
  CHECK(result.peak_bytes == program.peak_bytes);
  return std::move(result.tensors);
}

NamedTensors run_on(Target target, const Graph& graph, const NamedTensors& inputs, uint64_t seed) {
  const Graph legal = legal_graph(graph, target);
  return run_schedule(legal, saving_everything(legal), target, inputs, seed);
}

std::vector<uint64_t> seeds(uint64_t usual) {
  const auto setting = [](const char* name, uint64_t otherwise) {
    const char* given = std::getenv(name);
    return given ? std::stoull(given) : otherwise;
  };
  std::vector<uint64_t> all(setting("CUTLINE_RANDOM_GRAPHS", usual));
  std::iota(all.begin(), all.end(), setting("CUTLINE_FIRST_SEED", 0));
  return all;
}

}  // namespace cutline::testing
