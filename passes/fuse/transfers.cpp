// Decides when offloaded buffers leave the card and when they come back. The card and the link each do one
// thing at a time, so a copy is free only while tasks hide it, and its buffer takes memory all that while.
#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "passes/fuse/fused_step.h"

namespace cutline {
namespace {

// The tasks between two uses of a buffer.
struct Gap {
  int32_t lifetime;
  int64_t bytes;
  TaskId first, next_use;
};

class TransferPlanner {
 public:
  TransferPlanner(const GraphFacts& facts, FusedStep& step)
      : step_(step),
        plan_(step.plan),
        live_(plan_.live_bytes),
        model_(facts.hardware.device),
        forward_tasks_(static_cast<TaskId>(std::ranges::count(plan_.tasks, Pass::Forward, &Task::pass))),
        starts_(1) {
    for (const Task& task : plan_.tasks)
      starts_.push_back(starts_.back() + seconds_of(task, facts.graph, facts.hardware.device));
  }

  void run(const Offloading& offloading) {
    std::vector<ValueId> values = offloading.values;
    values.insert(values.end(), offloading.if_needed.begin(), offloading.if_needed.end());
    std::vector<std::vector<Gap>> gaps = gaps_of(values);
    vacate(gaps);
    cap_ = offloading.peak > 0 ? offloading.peak : std::ranges::max(live_);
    for (std::vector<Gap>& own : gaps | std::views::drop(offloading.values.size()) | std::views::reverse) {
      if (keep_if_room(own)) own.clear();
    }
    std::vector<Gap> taken;
    for (const std::vector<Gap>& own : gaps) {
      for (const Gap& gap : own) {
        if (gap.first <= forward_tasks_ || !keep_if_room({&gap, 1})) taken.push_back(gap);
      }
    }
    send(taken);
    fetch(std::move(taken));
    plan_.peak_bytes = std::ranges::max(live_);
  }

 private:
  // For each value, the gap between the passes and then those in backward. None if it has no saved buffer.
  std::vector<std::vector<Gap>> gaps_of(const std::vector<ValueId>& values) const {
    std::unordered_map<ValueId, size_t> place_of_value;
    for (const ValueId value : values) place_of_value.emplace(value, place_of_value.size());
    std::vector<TaskId> last_use(plan_.lifetimes.size(), kNone);
    for (size_t id = 0; id < last_use.size(); ++id) {
      const Lifetime& one = plan_.lifetimes[id];
      if (one.use == BufferUse::Saved && one.bytes > 0 && place_of_value.contains(one.value))
        last_use[id] = one.first;
    }
    std::vector<std::vector<Gap>> gaps(values.size());
    for (TaskId task = 0; task < std::ssize(plan_.tasks); ++task) {
      for (const InstanceId root : step_.grouping.groups[task].roots) {
        for (const Leaf& leaf : step_.flow.leaves_of(step_.flow.instances[root])) {
          const int32_t id = step_.lifetime_of_slot[leaf.slot];
          if (id == kNone || last_use[id] == kNone) continue;
          const TaskId first = std::exchange(last_use[id], task) + 1;
          const Lifetime& one = plan_.lifetimes[id];
          if (task >= forward_tasks_ && (first <= forward_tasks_ || first < task))
            gaps[place_of_value.at(one.value)].push_back({id, one.bytes, first, task});
        }
      }
    }
    return gaps;
  }

  // As if copies took no time.
  void vacate(const std::vector<std::vector<Gap>>& gaps) {
    std::vector<int64_t> absent(live_.size() + 1);
    for (const Gap& gap : gaps | std::views::join) {
      absent[gap.first] += gap.bytes;
      absent[gap.next_use] -= gap.bytes;
    }
    std::partial_sum(absent.begin(), absent.end(), absent.begin());
    std::ranges::transform(live_, absent, live_.begin(), std::minus());
  }

  bool keep_if_room(std::span<const Gap> gaps) {
    const auto during = [&](const Gap& gap) {
      return std::span(live_).subspan(gap.first, gap.next_use - gap.first);
    };
    for (const Gap& gap : gaps) {
      if (std::ranges::any_of(during(gap), [&](int64_t live) { return live > cap_ - gap.bytes; }))
        return false;
    }
    for (const Gap& gap : gaps) {
      for (int64_t& live : during(gap)) live += gap.bytes;
    }
    return true;
  }

  double copying(int64_t bytes) const { return model_.copying(static_cast<double>(bytes)); }

  // Gives the copy the link as soon as it is free.
  void issue(Transfer& transfer) {
    transfer.begins = std::max(link_free_, starts_[transfer.issued] + stalled_);
    link_free_ = transfer.ends = transfer.begins + copying(plan_.lifetimes[transfer.lifetime].bytes);
  }

  void await(Transfer& transfer) {
    transfer.stall = std::max(transfer.ends - starts_[transfer.awaited] - stalled_, 0.0);
    stalled_ += transfer.stall;
  }

  // Each buffer goes once its copy should be done, or sooner if a task needs the room.
  void send(std::vector<Gap> gaps) {
    std::erase_if(gaps, [&](const Gap& gap) { return gap.first > forward_tasks_; });
    std::ranges::stable_sort(gaps, {}, &Gap::first);
    std::vector<Transfer>& sent = plan_.transfers;
    size_t done = 0;
    int64_t in_flight = 0;
    for (TaskId task = 0; task <= forward_tasks_; ++task) {
      while (sent.size() < gaps.size() && gaps[sent.size()].first == task) {
        const Gap& gap = gaps[sent.size()];
        in_flight += gap.bytes;
        issue(sent.emplace_back(Transfer{.lifetime = gap.lifetime, .issued = task}));
      }
      for (; done < sent.size(); ++done) {
        if (task < forward_tasks_ && live_[task] <= cap_ - in_flight &&
            sent[done].ends > starts_[task] + stalled_)
          break;
        freed_[sent[done].lifetime] = sent[done].freed = sent[done].awaited = task;
        await(sent[done]);
        in_flight -= gaps[done].bytes;
      }
      if (task < forward_tasks_) live_[task] += in_flight;
    }
  }

  // Each copy begins as late as still hides it and those behind it, or later if there is no room yet.
  void fetch(std::vector<Gap> gaps) {
    std::ranges::stable_sort(gaps, {}, &Gap::next_use);
    std::vector<double> latest(gaps.size() + 1, starts_.back());
    for (size_t i = gaps.size(); i-- > 0;)
      latest[i] = std::min(latest[i + 1], starts_[gaps[i].next_use]) - copying(gaps[i].bytes);
    std::vector<Transfer> fetched;
    TaskId earliest = forward_tasks_;
    for (const auto& [lifetime, bytes, first, next_use] : gaps) {
      TaskId task = next_use;
      while (task > std::max(earliest, first) && starts_[task] > latest[fetched.size()] &&
             live_[task - 1] <= cap_ - bytes)
        live_[--task] += bytes;
      earliest = task;
      fetched.push_back({.lifetime = lifetime,
                         .pass = Pass::Backward,
                         .freed = first <= forward_tasks_ ? freed_.at(lifetime) : first,
                         .issued = task,
                         .awaited = next_use});
    }
    size_t begun = 0;
    for (Transfer& transfer : fetched) {
      for (; begun < fetched.size() && fetched[begun].issued <= transfer.awaited; ++begun)
        issue(fetched[begun]);
      await(transfer);
    }
    plan_.transfers.insert(plan_.transfers.end(), fetched.begin(), fetched.end());
  }

  const FusedStep& step_;
  StepPlan& plan_;
  std::vector<int64_t>& live_;
  CostModel model_;
  TaskId forward_tasks_;
  // When each task would start, and the last end, if none had to wait.
  std::vector<double> starts_;
  int64_t cap_ = 0;
  double link_free_ = 0, stalled_ = 0;
  // By lifetime, the task of forward before which its buffer goes.
  std::unordered_map<int32_t, TaskId> freed_;
};

}  // namespace

void plan_transfers(const GraphFacts& facts, const Offloading& offloading, FusedStep& step) {
  if (step.plan.tasks.empty() || (offloading.values.empty() && offloading.if_needed.empty())) return;
  TransferPlanner(facts, step).run(offloading);
}

}  // namespace cutline
