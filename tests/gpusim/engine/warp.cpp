// Control flow. Of a warp's paths, the one deepest in the post-dominator tree runs first, so no lane passes
// the point where a branch's sides rejoin until the others have come.
#include "engine/warp.h"

#include <algorithm>

namespace gpusim {
namespace {

LaneMask guarded_lanes(const Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (instruction.guard == slot::Zero) return lanes;
  const uint64_t* guard = warp[instruction.guard];
  LaneMask set = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) set |= (guard[lane] & 1) << lane;
  return lanes & (instruction.guard_negated ? ~set : set);
}

LaneMask needed_lanes(const Warp& warp, const Instruction& instruction, LaneMask active) {
  if (instruction.flow == Flow::Barrier) return warp.present;
  LaneMask needed = 0;
  for_each_lane(active, [&](int lane) { needed |= warp[instruction.members][lane]; });
  return needed & warp.present;
}

[[noreturn]] void fail_diverged(Warp& warp, const Instruction& instruction, LaneMask active) {
  warp.instruction = &instruction;
  warp.lane = std::countr_zero(active);
  fail(CUDA_ERROR_LAUNCH_FAILED, "divergent {}: it needs lanes {:#010x}, but only {:#010x} reach it",
       instruction.flow == Flow::Barrier ? "barrier" : "shuffle, vote or warp barrier",
       needed_lanes(warp, instruction, active), active);
}

void park(Warp& warp, Path path) {
  if (!path.lanes) return;
  const auto same = std::ranges::find(warp.paths, path.pc, &Path::pc);
  if (same == warp.paths.end()) return warp.paths.push_back(path);
  *same = {path.pc, same->lanes | path.lanes};
}

Path take_next_path(Warp& warp) {
  const std::vector<Instruction>& code = warp.machine.kernel.code;
  const auto next = std::ranges::max_element(
      warp.paths, {}, [&](const Path& path) { return std::pair(!path.waiting, code[path.pc].depth); });
  const Path path = *next;
  if (path.waiting) fail_diverged(warp, code[path.pc], guarded_lanes(warp, code[path.pc], path.lanes));
  warp.paths.erase(next);
  return path;
}

// Runs until another path may deserve a turn. Returns the block-wide barrier that it passed, if any.
const Instruction* run_path(Warp& warp, Path path) {
  const Instruction* code = warp.machine.kernel.code.data();
  Counters& counters = warp.machine.counters;
  const bool alone = warp.paths.empty();
  const int width = std::popcount(path.lanes);
  while (path.lanes) {
    const Instruction& instruction = code[path.pc];
    const LaneMask active = guarded_lanes(warp, instruction, path.lanes);
    const Flow flow = active ? instruction.flow : Flow::Next;
    if (flow >= Flow::WarpSync) {
      const LaneMask needed = needed_lanes(warp, instruction, active);
      path.waiting = (needed & ~path.lanes) != 0;
      if (path.waiting) break;
      if (needed & ~active) fail_diverged(warp, instruction, active);
    }
    warp.instruction = &instruction;
    ++counters.warp_instructions;
    counters.thread_instructions += width;
    if (warp.machine.sample) ++warp.machine.sample->issues[path.pc];
    ++path.pc;
    if (active && instruction.run) instruction.run(warp, instruction, active);

    if (flow == Flow::Barrier) {
      park(warp, path);
      return &instruction;
    }
    if (flow == Flow::Branch && active == path.lanes) {
      path.pc = instruction.target;
    } else if (flow == Flow::Branch || flow == Flow::Exit) {
      if (flow == Flow::Branch) park(warp, {instruction.target, active});
      path.lanes &= ~active;
      break;
    }
    if (!alone && code[path.pc].starts_block) break;
  }
  park(warp, path);
  return nullptr;
}

}  // namespace

const Instruction* run_to_barrier(Warp& warp) {
  while (!warp.paths.empty()) {
    if (const Instruction* barrier = run_path(warp, take_next_path(warp))) return barrier;
  }
  return nullptr;
}

}  // namespace gpusim
