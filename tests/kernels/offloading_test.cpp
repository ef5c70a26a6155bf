// Offloading on the simulated GPU: it changes no bit, and every wait is needed.
#include <algorithm>
#include <cstdlib>

#include <sys/wait.h>
#include <unistd.h>

#include "compiler/format/graph_json.h"
#include "compiler/ir/text.h"
#include "passes/pipeline.h"
#include "runtime/allocations.h"
#include "runtime/cuda/cuda_host.h"
#include "runtime/cuda/pinned_pool.h"
#include "runtime/error.h"
#include "runtime/executor.h"
#include "runtime/safetensors.h"
#include "runtime/standalone/staging.h"
#include "runtime/verify_program.h"
#include "tests/kernels/harness.h"
#include "tests/support/catch.h"
#include "tests/support/random_graph.h"

namespace cutline::testing {
namespace {

using Catch::Matchers::Contains;

const CutOptions kLeanest{.target = Target::Cuda, .peak_memory = kSmallestPeak, .host_memory = 1 << 30};

Plan plan_of_golden(const std::string& name) {
  return plan_step(read_trace(CUTLINE_SOURCE_DIR "/tests/data/golden/" + name + ".json"), kLeanest);
}

NamedTensors inputs_of_golden(const std::string& name) {
  return read_safetensors(CUTLINE_SOURCE_DIR "/tests/data/golden/" + name + ".inputs.safetensors");
}

// Offloads all that it saves.
Schedule offloading_everything(const Graph& legal, Dice& dice) {
  Schedule schedule = random_cut(legal, dice);
  for (ValueId value = 0; value < std::ssize(legal.values); ++value)
    schedule.offloading.values.push_back(value);
  schedule.offloading.peak = dice.one_in(2) ? 0 : Offloading::kAnyPeak;
  return schedule;
}

void check_same_bits(const Graph& legal, const Schedule& schedule, const NamedTensors& inputs,
                     uint64_t seed) {
  const NamedTensors on_card =
      run_schedule(legal, {schedule.forward, schedule.backward}, Target::Cuda, inputs, seed);
  CHECK_THAT(difference(on_card, run_schedule(legal, schedule, Target::Cuda, inputs, seed)),
             Catch::Matchers::Equals(""));
}

// In a process of its own, since a fault ruins the context. The executor has verified the program before
// `change` is made to it.
bool faults_after(Program& program, const NamedTensors& inputs, const std::function<void()>& change) {
  const Executor executor(program);
  Staging staging(program);
  NamedArrays arrays;
  for (const auto& [name, tensor] : inputs) {
    const auto copy = std::make_shared<Tensor>(tensor);
    arrays.emplace(name, Array{.type = tensor.type(), .data = Memory(copy, copy->data())});
  }
  const std::vector<Memory> buffers = staging.place_all(arrays, std::nullopt);
  staging.wait();
  const pid_t child = fork();
  if (child == 0) {
    close(STDERR_FILENO);
    change();
    try {
      PassResult forward = executor.forward(staging.host(), buffers, 0);
      executor.backward(staging.host(), buffers, std::move(forward.saved), 0);
      staging.wait();
    } catch (const SystemError&) {
      std::_Exit(1);
    }
    std::_Exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  return WEXITSTATUS(status) == 1;
}

// Gives the number of waits.
int check_each_wait_is_needed(Program program, const NamedTensors& inputs) {
  int waits = 0;
  CHECK_FALSE(faults_after(program, inputs, [] {}));
  for (const auto pass : {&Program::forward, &Program::backward}) {
    for (int64_t i = 0; i < std::ssize(program.*pass); ++i) {
      if (!std::holds_alternative<action::Wait>((program.*pass)[i].what)) continue;
      INFO("action " << i << " of " << (pass == &Program::forward ? "forward" : "backward"));
      const auto take_out = [&](Program& from) { (from.*pass).erase((from.*pass).begin() + i); };
      Program broken = program;
      take_out(broken);
      CHECK_THAT(find_flaw(broken).value_or(""), Contains("may be in flight"));
      CHECK(faults_after(program, inputs, [&] { take_out(program); }));
      ++waits;
    }
  }
  return waits;
}

TEST_CASE("offloading changes no bit of a random graph, and needs each of its waits", "[offload]") {
  int waits = 0;
  for (const uint64_t seed : seeds(16)) {
    const auto [graph, inputs] = random_graph(seed, {.joint = true, .steps = 14});
    INFO("seed " << seed << "\n" << to_text(graph));
    Dice dice(seed);
    const Graph legal = legal_graph(graph, Target::Cuda);
    check_same_bits(legal, plan_graph(legal, kLeanest).schedule, inputs, seed);
    const Schedule schedule = offloading_everything(legal, dice);
    check_same_bits(legal, schedule, inputs, seed);
    waits += check_each_wait_is_needed(compile_for(legal, schedule, Target::Cuda), inputs);
  }
  CHECK(waits > 0);
}

TEST_CASE("offloading changes no bit of a transformer, and needs each of its waits", "[offload]") {
  const std::string name = GENERATE("gpt2", "bert", "llama");
  INFO(name);
  const Plan plan = plan_of_golden(name);
  const NamedTensors inputs = inputs_of_golden(name);
  check_same_bits(plan.graph, plan.schedule, inputs, 0);
  const Program program = compile_for(plan.graph, plan.schedule, Target::Cuda);
  CHECK(host_bytes_of(program) == plan.totals.memory.host);
  CHECK(check_each_wait_is_needed(program, inputs) > 0);
}

TEST_CASE("steps reuse what is pinned, and keep their host's limit", "[offload]") {
  struct Limited : CudaHost {
    int64_t most_pinned_bytes() override { return pinned_bytes(); }
  };
  const Plan plan = plan_of_golden("llama");
  const Program program = compile_for(plan.graph, plan.schedule, Target::Cuda);
  pinned_pool(0).trim();
  REQUIRE(pinned_bytes() == 0);
  for (int step = 0; step < 2; ++step) {
    run_schedule(plan.graph, plan.schedule, Target::Cuda, inputs_of_golden("llama"));
    CHECK(pinned_bytes() == plan.totals.memory.host);
  }

  const int64_t one_more[] = {1};
  const std::vector<HostCopy> held = pinned_pool(0).take(one_more, pinned_bytes());
  Limited host;
  std::vector<Memory> inputs;
  inputs.reserve(program.inputs.size());
  for (const Input& input : program.inputs)
    inputs.push_back(host.allocate(program.buffer_bytes[input.tensor.address.buffer]));
  CHECK_THROWS_AS(Executor(program).forward(host, inputs, 0), BudgetError);
  pinned_pool(0).trim();
  CHECK(pinned_bytes() == plan.totals.memory.host);
}

TEST_CASE("the verifier knows where an offloaded buffer's contents are", "[offload]") {
  const Plan plan = plan_of_golden("llama");
  Program program = compile_for(plan.graph, plan.schedule, Target::Cuda);
  const auto first = []<typename Kind>(std::vector<Action>& actions, Kind /*kind*/) {
    return std::ranges::find_if(actions,
                                [](const Action& each) { return std::holds_alternative<Kind>(each.what); });
  };
  const auto sent = first(program.forward, action::ToHost{});
  const BufferId buffer = std::get<action::ToHost>(sent->what).buffer;
  std::string flaw;
  SECTION("reused before the wait") {
    program.forward.insert(sent + 1, {action::Launch{0, {{.buffer = buffer}}}});
    flaw = "may be in flight";
  }
  SECTION("changed after the copy") {
    program.forward.insert(sent + 1, {{action::Wait{buffer}}, {action::Launch{0, {{.buffer = buffer}}}}});
    flaw = "contents are on the host";
  }
  SECTION("never fetched") {
    std::erase_if(program.backward, [](const Action& each) {
      return std::holds_alternative<action::ToDevice>(each.what) ||
             std::holds_alternative<action::Wait>(each.what);
    });
    flaw = "contents are on the host";
  }
  SECTION("not saved") {
    std::erase(program.saved, buffer);
    flaw = "offloaded, but not saved";
  }
  SECTION("still in flight at the end") {
    program.forward.insert(program.forward.end(), {{action::Allocate{BufferId(program.buffer_bytes.size())}},
                                                   {action::ToHost{BufferId(program.buffer_bytes.size())}}});
    program.buffer_bytes.push_back(16);
    flaw = "ends with no wait";
  }
  SECTION("in a loop") {
    *sent = {action::Loop{1, {{action::ToHost{buffer}}}}};
    flaw = "outside any loop";
  }
  CHECK_THAT(find_flaw(program).value_or(""), Contains(flaw));
}

}  // namespace
}  // namespace cutline::testing
