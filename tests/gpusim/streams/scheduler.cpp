#include "streams/scheduler.h"

#include <algorithm>
#include <exception>

namespace gpusim {
namespace {

std::string name_of(const char* call, const std::string& subject, StreamNumber stream) {
  return fmt::format("{}{}{} on {}", call, subject.empty() ? "" : " of ", subject,
                     stream == 0 ? "the default stream" : fmt::format("stream {}", stream));
}

}  // namespace

void Scheduler::reset() {
  queues_.clear();
  history_.clear();
  issued_ = host_ = default_ = blocking_ = {};
  streams_made_ = 0;
  status_ = CUDA_SUCCESS;
}

void Scheduler::publish(const Timeline& timeline) {
  if (timeline.kind == Timeline::Kind::Default) default_.join(timeline.clock);
  if (timeline.kind == Timeline::Kind::Blocking) blocking_.join(timeline.clock);
}

const Clock& Scheduler::follow(Timeline& timeline, const Clock& awaited) {
  timeline.clock.join(awaited);
  timeline.clock.join(host_);
  if (timeline.kind == Timeline::Kind::Default) timeline.clock.join(blocking_);
  if (timeline.kind == Timeline::Kind::Blocking) timeline.clock.join(default_);
  publish(timeline);
  return timeline.clock;
}

void Scheduler::issue(Timeline& timeline, const char* call, Task task) {
  const Moment moment{timeline.number, ++position_};
  issued_.see(moment);
  timeline.clock.see(moment);
  Record record{.name = name_of(call, task.subject, timeline.number),
                .moment = moment,
                .clock = follow(timeline),
                .footprint = task.footprint.value_or(Footprint()),
                .is_async_copy = task.is_async_copy};
  // So a copy is seen by the work that forgot to wait for it, even if nothing ever makes the copy run.
  if (task.footprint) on_device(call, [&] { history_.add(record); });
  queues_[timeline.number].push_back(
      {call, std::move(task.work), std::move(record), task.footprint.has_value()});
  if (task.runs_at_once) run_until(timeline.clock, /*needs_footprints=*/true);
}

void Scheduler::wait_for(const Clock& awaited) {
  // With one stream, all else is either before this work or will be issued after the wait.
  const bool is_alone = queues_.size() == 1 && !history_.has_other_than(queues_.begin()->first);
  run_until(awaited, /*needs_footprints=*/!is_alone);
  host_.join(awaited);
  history_.forget([&](Moment moment) {
    return host_.has_seen(moment) && std::ranges::all_of(queues_, [&](const auto& entry) {
             return entry.second.front().record.clock.has_seen(moment);
           });
  });
}

void Scheduler::wait_for(Timeline& timeline) {
  wait_for(timeline.kind == Timeline::Kind::Default ? follow(timeline) : timeline.clock);
}

void Scheduler::wait_to_free(const char* call, uint64_t address, uint64_t bytes) {
  on_device(call, [&] {
    history_.check_against_copies({.name = call, .clock = host_, .footprint = {{Use::Free, address, bytes}}});
  });
  wait_for_all();
}

// The order of issue is one that every wait allows.
void Scheduler::run_until(const Clock& clock, bool needs_footprints) {
  const auto turn_of = [&](const auto& entry) {
    const Moment moment = entry.second.front().record.moment;
    return clock.has_seen(moment) ? moment.position : UINT64_MAX;
  };
  for (;;) {
    const auto next = std::ranges::min_element(queues_, {}, turn_of);
    if (next == queues_.end() || turn_of(*next) == UINT64_MAX) return;
    Queued queued = std::move(next->second.front());
    next->second.pop_front();
    if (next->second.empty()) queues_.erase(next);
    on_device(queued.call, [&] { run(queued, needs_footprints && !queued.is_recorded); });
  }
}

void Scheduler::run(Queued& queued, bool needs_footprint) {
  if (!needs_footprint) return queued.work();
  std::exception_ptr failure;
  memory_.note_touches_in(&queued.record.footprint);
  try {
    queued.work();
  } catch (...) {
    failure = std::current_exception();
  }
  memory_.note_touches_in(nullptr);
  // A missing wait comes first, since it is the cause of an unwritten read or a use after free.
  queued.record.footprint.tidy();
  history_.add(std::move(queued.record));
  if (failure) std::rethrow_exception(failure);
}

void Scheduler::on_device(const char* call, const Work& work) {
  try {
    work();
  } catch (Fault& fault) {
    fault.blame(call);
    status_ = fault.status();
    queues_.clear();
    history_.clear();
    throw;
  }
}

}  // namespace gpusim
