#include "engine/launch.h"

#include <algorithm>
#include <cfenv>

#include "engine/warp.h"

namespace gpusim {
namespace {

std::string to_string(const Dim3& size) { return fmt::format("({}, {}, {})", size[0], size[1], size[2]); }

Dim3 position(uint64_t index, const Dim3& size) {
  return {static_cast<uint32_t>(index % size[0]), static_cast<uint32_t>(index / size[0] % size[1]),
          static_cast<uint32_t>(index / size[0] / size[1])};
}

// The caller may have told the processor to flush subnormals or to round another way.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void broadcast(const Warp& warp, Slot slot, uint64_t value) { std::fill_n(warp[slot], kWarpSize, value); }

void broadcast(const Warp& warp, Slot first, const Dim3& values) {
  for (int axis = 0; axis < 3; ++axis) broadcast(warp, first + axis, values[axis]);
}

void set_fixed_registers(const Warp& warp, const Launch& launch) {
  for (const auto& [slot, bits] : warp.machine.kernel.constants) broadcast(warp, slot, bits);
  broadcast(warp, slot::Zero, 0);
  broadcast(warp, slot::WarpId, warp.index);
  broadcast(warp, slot::Ntid, launch.block);
  broadcast(warp, slot::Nctaid, launch.grid);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    warp[slot::LaneId][lane] = lane;
    const Dim3 thread = position(warp.index * kWarpSize + lane, launch.block);
    for (int axis = 0; axis < 3; ++axis) warp[slot::Tid + axis][lane] = thread[axis];
  }
}

std::vector<Warp> make_warps(Machine& machine, const Launch& launch, uint32_t rank) {
  const uint32_t threads = volume(launch.block);
  const uint32_t count = (threads + kWarpSize - 1) / kWarpSize;
  const size_t words = size_t{machine.kernel.slots} * kWarpSize;
  std::vector<uint64_t>& registers = machine.scratch.registers;
  const size_t all_words = machine.kernel.cluster[0] * words * count;
  if (registers.size() < all_words) registers.resize(all_words);

  std::vector<Warp> warps;
  warps.reserve(count);
  for (uint32_t index = 0; index < count; ++index) {
    const uint32_t lanes = std::min<uint32_t>(threads - index * kWarpSize, kWarpSize);
    warps.push_back({.machine = machine,
                     .index = index,
                     .present = kAllLanes >> (kWarpSize - lanes),
                     .registers = &registers[(rank * count + index) * words],
                     .local = std::vector<std::byte>(size_t{machine.kernel.local_bytes} * kWarpSize)});
    set_fixed_registers(warps.back(), launch);
  }
  return warps;
}

std::string describe_stop(const Instruction* barrier) {
  return barrier ? fmt::format("waits on line {}", barrier->line) : "has exited";
}

// Returns the barrier at which the block stopped, if any.
const Instruction* run_phase(std::vector<Warp>& warps, const Launch& launch, const Dim3& block) {
  const Instruction* first = nullptr;
  for (Warp& warp : warps) {
    try {
      const Instruction* barrier = run_to_barrier(warp);
      if (warp.index == 0) first = barrier;
      if (barrier == first) continue;
      warp.lane = 0;
      fail(CUDA_ERROR_LAUNCH_FAILED, "divergent barrier: warp 0 {}, but warp {} {}", describe_stop(first),
           warp.index, describe_stop(barrier));
    } catch (const Fault& fault) {
      fail(fault.status(), "kernel {}, PTX line {}, block {}, thread {}: {}", warp.machine.kernel.name,
           warp.instruction->line, to_string(block), to_string(position(warp.thread(), launch.block)),
           fault.what());
    }
  }
  return first;
}

// Returns the cluster's barrier at which the block stopped, if any.
const Instruction* run_turn(Machine& machine, std::vector<Warp>& warps, const Launch& launch,
                            const Dim3& block) {
  machine.clock.start_block();
  while (const Instruction* barrier = run_phase(warps, launch, block)) {
    ++machine.counters.barriers;
    if (barrier->across_cluster) return barrier;
    machine.clock.pass_barrier();
  }
  return nullptr;
}

// Without a directive, a cluster is one block.
void run_cluster(Machine& machine, std::vector<std::vector<Warp>>& blocks, const Launch& launch,
                 uint64_t first) {
  machine.clock.start_cluster();
  machine.shared_races.forget();
  for (size_t rank = 0; rank < blocks.size(); ++rank) {
    for (const std::unique_ptr<Region>& region : machine.shared[rank])
      region->mark(region->base(), region->size(), false);
    for (Warp& warp : blocks[rank]) {
      broadcast(warp, slot::Ctaid, position(first + rank, launch.grid));
      warp.paths.assign(1, {0, warp.present});
    }
  }
  for (bool has_met = false;; has_met = true) {
    const Instruction* stop = nullptr;
    machine.remote_access = nullptr;
    for (machine.rank = 0; machine.rank < blocks.size(); ++machine.rank) {
      const Instruction* own =
          run_turn(machine, blocks[machine.rank], launch, position(first + machine.rank, launch.grid));
      if (machine.rank == 0) stop = own;
      if (own == stop) continue;
      fail(CUDA_ERROR_LAUNCH_FAILED, "kernel {}: divergent cluster barrier: block 0 {}, but block {} {}",
           machine.kernel.name, describe_stop(stop), machine.rank, describe_stop(own));
    }
    if (machine.remote_access && (!has_met || !stop)) {
      fail(CUDA_ERROR_LAUNCH_FAILED, "kernel {}, PTX line {}: the block whose shared memory this is may {}",
           machine.kernel.name, machine.remote_access->line, has_met ? "have exited" : "not have started");
    }
    if (!stop) return;
    machine.clock.pass_cluster_barrier();
  }
}

std::vector<std::vector<Warp>> make_cluster(Machine& machine, const Launch& launch) {
  std::vector<std::vector<Warp>> blocks(machine.kernel.cluster[0]);
  machine.shared.resize(blocks.size());
  for (uint32_t rank = 0; rank < blocks.size(); ++rank) {
    for (const SharedVariable& variable : machine.kernel.shared) {
      machine.shared[rank].push_back(
          std::make_unique<Region>("shared variable " + variable.name, variable.address,
                                   variable.bytes ? variable.bytes : launch.dynamic_shared_bytes));
    }
    blocks[rank] = make_warps(machine, launch, rank);
  }
  return blocks;
}

}  // namespace

void check_limits(const Kernel& kernel, const Launch& launch) {
  const auto refuse = [&](const std::string& reason) {
    fail(CUDA_ERROR_INVALID_VALUE, "kernel {}, grid {}, block {}: {}", kernel.name, to_string(launch.grid),
         to_string(launch.block), reason);
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] == 0 || launch.block[axis] == 0) refuse("a dimension is zero");
    if (launch.grid[axis] > kMaxGrid[axis]) refuse("the largest grid is " + to_string(kMaxGrid));
    if (launch.block[axis] > kMaxBlock[axis]) refuse("the largest block is " + to_string(kMaxBlock));
  }
  if (volume(launch.block) > kMaxBlockThreads)
    refuse(fmt::format("a block has at most {} threads", kMaxBlockThreads));
  if (kernel.max_threads && volume(launch.block) > volume(*kernel.max_threads)) {
    refuse("the block exceeds .maxntid " + to_string(*kernel.max_threads));
  }
  if (kernel.required_threads && launch.block != *kernel.required_threads) {
    refuse("the block differs from .reqntid " + to_string(*kernel.required_threads));
  }
  const uint32_t cluster = kernel.cluster[0];
  if (cluster == 0 || cluster != volume(kernel.cluster) || cluster > kMaxClusterBlocks)
    refuse(fmt::format("a cluster must be a row of 1 to {} blocks", kMaxClusterBlocks));
  if (launch.grid[0] % cluster != 0) refuse("the grid is not a whole number of clusters");
  const uint32_t limit =
      kernel.dynamic_shared_limit.value_or(kDefaultSharedLimit - kernel.static_shared_bytes);
  if (launch.dynamic_shared_bytes > limit) {
    refuse(fmt::format("{} bytes of dynamic shared memory exceed the limit of {}",
                       launch.dynamic_shared_bytes, limit));
  }
}

Counters run(const Kernel& kernel, const Launch& launch, GlobalMemory& memory, Scratch& scratch,
             bool counts_traffic) {
  const DefaultFloatEnvironment environment;
  Machine machine{.kernel = kernel,
                  .global = memory,
                  .scratch = scratch,
                  .parameters = launch.parameters,
                  .counts_traffic = counts_traffic};
  std::vector<std::vector<Warp>> blocks = make_cluster(machine, launch);
  for (uint64_t first = 0; first < volume(launch.grid); first += blocks.size())
    run_cluster(machine, blocks, launch, first);
  return machine.counters;
}

Sample run_sample(const Kernel& kernel, const Launch& launch, GlobalMemory& memory, Scratch& scratch) {
  constexpr uint64_t kEnoughInstructions = 1 << 18;
  const DefaultFloatEnvironment environment;
  Sample sample;
  Machine machine{.kernel = kernel,
                  .global = memory,
                  .scratch = scratch,
                  .parameters = launch.parameters,
                  .sample = &sample};
  std::vector<std::vector<Warp>> blocks = make_cluster(machine, launch);
  const uint64_t clusters = volume(launch.grid) / blocks.size();
  uint64_t next = clusters / 4;
  for (const uint64_t end : {clusters / 2, clusters}) {
    sample.issues.assign(kernel.code.size(), 0);
    sample.blocks = sample.fresh_sectors = machine.counters.warp_instructions = 0;
    for (; next < end && machine.counters.warp_instructions < kEnoughInstructions; ++next) {
      run_cluster(machine, blocks, launch, next * blocks.size());
      sample.blocks += blocks.size();
    }
  }
  return sample;
}

}  // namespace gpusim
