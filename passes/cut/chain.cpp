#include "passes/cut/chain.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/cut/min_cut.h"

namespace cutline {
namespace {

// Replays may add up to this many forward passes.
// Beyond that, time grows quadratically for the last few bytes.
constexpr double kMostReplays = 3;
// A plan is listed only if it costs this much less than the one before it.
constexpr double kForwardStep = 5e-4, kReplayStep = 1e-2;

}  // namespace

ChainPlanner::ChainPlanner(std::vector<ChainStage> stages)
    : stages_(std::move(stages)),
      forward_(stages_.size() + 1),
      replays_(std::make_shared<std::vector<std::vector<Front>>>(stages_.size())) {
  has_marked_entries_ =
      std::ranges::any_of(stages_, [](const ChainStage& stage) { return stage.entry_surcharge > 0; });
  const int count = stages_.size();
  for (int last = 0; last < count; ++last) {
    std::vector<Front>& fronts = (*replays_)[last];
    fronts.resize(last + 1);
    // Nothing needs the last stage's output, so its backward computes just what it reads.
    const StageOption& bare = stages_[last].options.back();
    fronts[last] = {
        {.memory = bare.backward_need, .first_memory = bare.backward_need, .cost = bare.backward_cost}};
    for (int first = last - 1; first >= 0; --first) fronts[first] = solve({first, last, true});
  }
  solve_forward();
}

ChainPlanner ChainPlanner::with(ChainLink link) const {
  ChainPlanner planner = *this;
  planner.link_ = std::move(link);
  planner.solve_forward();
  return planner;
}

void ChainPlanner::solve_forward() {
  const int count = stages_.size();
  forward_[count] = {Point{}};
  for (int first = count - 1; first >= 0; --first) forward_[first] = solve({first, count - 1, false});
}

const ChainPlanner::Front& ChainPlanner::front_of(const Stretch& stretch) const {
  return stretch.replayed ? (*replays_)[stretch.last][stretch.first] : forward_[stretch.first];
}

int64_t ChainPlanner::held_for(int first, int skipped) const {
  int64_t held = 0;
  for (int i = first; i < first + skipped; ++i)
    held += stages_[i].fixed_bytes + stages_[i].inputs_made_before[first];
  return held;
}

ChainPlanner::Sent ChainPlanner::sent(int64_t kept, int first, int end, Sends sends) const {
  if (!link_ || sends == Sends::Nothing) return {};
  const auto total = [&](const std::vector<double>& bytes) {
    return std::accumulate(bytes.begin() + first, bytes.begin() + end, 0.0);
  };
  const double most = std::min(static_cast<double>(kept), total(link_->most_bytes));
  const double hidden = std::min(most, total(link_->hidden_bytes));
  const double bytes = sends == Sends::Hidden ? hidden : most;
  return {static_cast<int64_t>(bytes), bytes * link_->seconds + (bytes - hidden) * link_->exposed_seconds};
}

ChainPlanner::Front ChainPlanner::solve(const Stretch& stretch) const {
  double most_replayed = 0;
  for (int i = stretch.first; i <= stretch.last; ++i)
    most_replayed += kMostReplays * stages_[i].options.back().forward_seconds;

  Front front;
  // A way to send that takes no more off the card than the last is passed over, unless it spares a replay.
  const auto add = [&](int64_t kept, int stages, const auto& make) {
    int64_t before = -1;
    for (const Sends sends : {Sends::Nothing, Sends::Hidden, Sends::Most}) {
      const int64_t bytes =
          stretch.replayed ? 0 : sent(kept, stretch.first, stretch.first + stages, sends).bytes;
      if (std::exchange(before, bytes) < bytes || (sends == Sends::Most && stages > 1 && bytes > 0))
        merge_into(front, make(sends), most_replayed);
    }
  };
  const std::vector<StageOption>& options = stages_[stretch.first].options;
  for (auto option = options.begin(); option != options.end(); ++option) {
    if (std::find(options.begin(), option, *option) == option)
      add(option->kept, 1, [&](Sends sends) { return keeping(stretch, option - options.begin(), sends); });
  }
  const auto skip = [&](int skipped) {
    add(stretch.replayed ? 0 : held_for(stretch.first, skipped), skipped,
        [&](Sends sends) { return skipping(stretch, skipped, sends); });
  };
  // Long skips are sampled, unless marks leave few places for forward to stop at.
  const int most = stretch.last - stretch.first + (stretch.replayed ? 0 : 1);
  const bool every = has_marked_entries_ && !stretch.replayed;
  for (int skipped = 1; skipped < most; skipped += every ? 1 : 1 + skipped / 4) skip(skipped);
  skip(most);

  const double step = stretch.replayed ? kReplayStep : kForwardStep;
  Front thinned;
  for (const Point& point : front) {
    if (thinned.empty() || point.cost < thinned.back().cost * (1 - step) || &point == &front.back())
      thinned.push_back(point);
  }
  return thinned;
}

ChainPlanner::Front ChainPlanner::keeping(const Stretch& stretch, int option, Sends sends) const {
  const ChainStage& stage = stages_[stretch.first];
  const StageOption& way = stage.options[option];
  const int64_t backdrop = stretch.replayed ? stages_[stretch.last].backdrop_bytes : 0;
  const int64_t need = std::max(way.backward_need, way.forward_need + backdrop);
  const Sent away = sent(way.kept, stretch.first, stretch.first + 1, sends);
  const double cost =
      away.cost + way.forward_seconds + way.backward_cost +
      (stretch.replayed ? stage.replay_surcharge : stage.entry_surcharge + way.save_surcharge);
  const Front& rest = front_of({stretch.first + 1, stretch.last, stretch.replayed});
  Front front;
  front.reserve(rest.size());
  for (int i = 0; i < rest.size(); ++i) {
    front.push_back(
        {.memory = std::max(need, way.kept - away.bytes + rest[i].memory),
         .first_memory = need,
         .cost = cost + rest[i].cost,
         .replayed_seconds = rest[i].replayed_seconds + (stretch.replayed ? way.forward_seconds : 0),
         .option = static_cast<int16_t>(option),
         .rest = i,
         .sends = sends});
  }
  return front;
}

ChainPlanner::Front ChainPlanner::skipping(const Stretch& stretch, int skipped, Sends sends) const {
  const int resume = stretch.first + skipped;
  int64_t held = 0, need = 0;
  double seconds = 0, surcharge = stretch.replayed ? 0 : stages_[stretch.first].entry_surcharge;
  for (int i = stretch.first; i < resume; ++i) {
    const StageOption& bare = stages_[i].options.back();
    need = std::max(need, held + bare.forward_need);
    held += stages_[i].fixed_bytes + stages_[i].inputs_made_before[stretch.first];
    seconds += bare.forward_seconds;
    surcharge += stretch.replayed ? stages_[i].replay_surcharge : 0;
  }
  const int64_t backdrop = stretch.replayed ? stages_[stretch.last].backdrop_bytes : 0;
  const int64_t first_need = stages_[stretch.first].options.back().forward_need + backdrop;
  const Sent away = sent(held, stretch.first, resume, sends);
  held -= away.bytes;
  // At the price of another copy, the input is fetched once to begin the replay and once for its own
  // backward.
  const int64_t spared = sends == Sends::Most && skipped > 1 ? away.bytes : 0;
  const double cost = away.cost * (spared > 0 ? 2 : 1) + seconds + surcharge;
  const auto memory_of = [&](const Point& point) {
    return std::max(point.memory - spared, point.first_memory);
  };

  // The two parts run one after the other, so the larger of their peaks counts.
  const Front& rest = front_of({resume, stretch.last, stretch.replayed});
  const Front& replay = front_of({stretch.first, resume - 1, true});
  Front front;
  front.reserve(rest.size() + replay.size());
  int64_t memory = need + backdrop;
  for (int i = 0, j = 0; i < rest.size() && j < replay.size();) {
    memory = std::max({memory, held + rest[i].memory, memory_of(replay[j])});
    front.push_back({.memory = memory,
                     .first_memory = std::max(first_need, replay[j].first_memory),
                     .cost = cost + rest[i].cost + replay[j].cost,
                     .replayed_seconds = rest[i].replayed_seconds + replay[j].replayed_seconds +
                                         (stretch.replayed ? seconds : 0),
                     .skipped = static_cast<int16_t>(skipped),
                     .rest = i,
                     .replay = j,
                     .sends = sends});
    const bool rest_is_next = j + 1 == replay.size() ||
                              (i + 1 < rest.size() && held + rest[i + 1].memory < memory_of(replay[j + 1]));
    ++(rest_is_next ? i : j);
  }
  return front;
}

void ChainPlanner::merge_into(Front& front, const Front& more, double most_replayed) {
  Front merged;
  merged.reserve(front.size() + more.size());
  double cheapest = kInfinite;
  auto a = front.cbegin(), b = more.cbegin();
  while (a != front.end() || b != more.end()) {
    const Point& point = b == more.end() || (a != front.end() && a->memory <= b->memory) ? *a++ : *b++;
    if (point.cost >= cheapest || point.replayed_seconds > most_replayed) continue;
    if (!merged.empty() && merged.back().memory == point.memory) merged.pop_back();
    merged.push_back(point);
    cheapest = point.cost;
  }
  front = std::move(merged);
}

void ChainPlanner::note_offloading(int first, const Point& point, ChainRun& run) const {
  const int stages = std::max<int>(point.skipped, 1);
  const int64_t kept =
      point.skipped > 0 ? held_for(first, stages) : stages_[first].options[point.option].kept;
  const auto bytes = static_cast<double>(sent(kept, first, first + stages, point.sends).bytes);
  run.offloaded_shares.insert(run.offloaded_shares.end(), stages,
                              kept > 0 ? bytes / static_cast<double>(kept) : 0);
  run.waits_for_copies |= point.sends == Sends::Most;
}

std::vector<ChainRun> ChainPlanner::plan(int index) const {
  std::vector<ChainRun> runs;
  std::vector<std::pair<Stretch, int>> pending{{{0, static_cast<int>(stages_.size()) - 1, false}, index}};
  while (!pending.empty()) {
    auto [stretch, chosen] = pending.back();
    pending.pop_back();
    ChainRun& run = runs.emplace_back(ChainRun{.first = stretch.first});
    while (stretch.first + (stretch.replayed ? 1 : 0) <= stretch.last) {
      const Point& point = front_of(stretch)[chosen];
      run.keeps.push_back(point.skipped > 0 ? ChainRun::kEntry : point.option);
      if (link_ && !stretch.replayed) note_offloading(stretch.first, point, run);
      if (point.skipped > 0) {
        run.keeps.insert(run.keeps.end(), point.skipped - 1, ChainRun::kNothing);
        pending.push_back({{stretch.first, stretch.first + point.skipped - 1, true}, point.replay});
      }
      stretch.first += std::max<int>(point.skipped, 1);
      chosen = point.rest;
    }
    if (stretch.replayed) run.keeps.push_back(ChainRun::kEntry);
  }
  return runs;
}

}  // namespace cutline
