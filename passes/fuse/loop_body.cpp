#include "passes/fuse/loop_body.h"

#include <algorithm>
#include <numeric>

namespace cutline {
namespace {

Schedule in_graph_order(const Graph& body) {
  Schedule schedule;
  schedule.forward.resize(body.nodes.size());
  std::iota(schedule.forward.begin(), schedule.forward.end(), 0);
  return schedule;
}

// A lifetime that overwrites another shares its place.
Arena arena_of(const std::vector<Lifetime>& lifetimes) {
  std::vector<Tenant> tenants;
  std::vector<int64_t> places;
  for (const Lifetime& lifetime : lifetimes) {
    places.push_back(lifetime.overwrites == kNone ? std::ssize(tenants) : places[lifetime.overwrites]);
    if (lifetime.overwrites == kNone) tenants.push_back({lifetime.bytes, lifetime.first});
    tenants[places.back()].last = lifetime.last;
  }
  const Arena arena = place_in_arena(tenants);
  for (int64_t& place : places) place = arena.offsets[place];
  return {std::move(places), arena.bytes};
}

}  // namespace

PlannedBody::PlannedBody(const Graph& body, const Hardware& hardware)
    : facts(body, hardware, true),
      step(fuse_step(facts, in_graph_order(body))),
      arena(arena_of(step.plan.lifetimes)) {}

void PlannedBody::append_tasks(int64_t trips, std::vector<Task>& tasks) const {
  // The device's bandwidth stands for work that is not in a loop. Only a loop that brings into the cache what
  // would not fit it whole gains on that.
  const auto bytes = static_cast<double>(arena.bytes);
  const bool is_cached =
      bytes <= facts.hardware.cache_bytes && bytes * static_cast<double>(trips) > facts.hardware.cache_bytes;
  const auto append = [&](Task task) {
    for (int64_t* total : {&task.bytes_read, &task.bytes_written, &task.bytes_in_cache,
                           &task.bytes_spared_by_clusters, &task.launches_spared_by_clusters,
                           &task.matrix_flops, &task.scalar_ops, &task.serial_steps, &task.launches})
      *total *= trips;
    task.nodes.clear();
    if (task.launches > 0) tasks.push_back(std::move(task));
  };
  for (Task task : step.plan.tasks) {
    if (task.inner) {
      std::ranges::for_each(*task.inner, append);
    } else {
      if (!is_cached) task.bytes_in_cache = 0;
      append(std::move(task));
    }
  }
}

}  // namespace cutline
