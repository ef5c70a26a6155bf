// Compiles and runs primitive graphs without the partitioner, so that a test can choose the cut.
#pragma once

#include "passes/compile.h"
#include "runtime/tensor.h"
#include "tests/support/dice.h"

namespace cutline::testing {

constexpr Target kTargets[] = {Target::Cpu, Target::Cuda};

inline std::string_view place_of(Target target) {
  return target == Target::Cpu ? "the CPU" : "the simulated GPU";
}

Graph legal_graph(const Graph& graph, Target target);

// Computes everything once.
Schedule saving_everything(const Graph& legal);

// Each time backward needs a forward value, it may compute it again, as far as the marks allow.
Schedule random_cut(const Graph& legal, Dice& dice);

Program compile_for(const Graph& legal, const Schedule& schedule, Target target);

// Also checks that the measured peak is the planned one.
NamedTensors run_schedule(const Graph& legal, const Schedule& schedule, Target target,
                          const NamedTensors& inputs, uint64_t seed = 0);

NamedTensors run_on(Target target, const Graph& graph, const NamedTensors& inputs, uint64_t seed = 0);

// The seeds of a property test: 0 to `usual`, unless CUTLINE_RANDOM_GRAPHS asks for another count, or
// CUTLINE_FIRST_SEED for another start.
std::vector<uint64_t> seeds(uint64_t usual);

}  // namespace cutline::testing
