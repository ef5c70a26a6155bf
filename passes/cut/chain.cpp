#include "passes/cut/chain.h"

#include <algorithm>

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
    : stages_(std::move(stages)), forward_(stages_.size() + 1), replays_(stages_.size()) {
  has_marked_entries_ =
      std::ranges::any_of(stages_, [](const ChainStage& stage) { return stage.entry_surcharge > 0; });
  const int count = stages_.size();
  for (int last = 0; last < count; ++last) {
    replays_[last].resize(last + 1);
    // Nothing needs the last stage's output, so its backward computes just what it reads.
    const StageOption& bare = stages_[last].options.back();
    replays_[last][last] = {{.memory = bare.backward_need, .cost = bare.backward_cost}};
    for (int first = last - 1; first >= 0; --first) replays_[last][first] = solve({first, last, true});
  }
  forward_[count] = {Point{}};
  for (int first = count - 1; first >= 0; --first) forward_[first] = solve({first, count - 1, false});
}

const ChainPlanner::Front& ChainPlanner::front_of(const Stretch& stretch) const {
  return stretch.replayed ? replays_[stretch.last][stretch.first] : forward_[stretch.first];
}

ChainPlanner::Front ChainPlanner::solve(const Stretch& stretch) const {
  double most_replayed = 0;
  for (int i = stretch.first; i <= stretch.last; ++i)
    most_replayed += kMostReplays * stages_[i].options.back().forward_seconds;

  Front front;
  const std::vector<StageOption>& options = stages_[stretch.first].options;
  for (auto option = options.begin(); option != options.end(); ++option) {
    if (std::find(options.begin(), option, *option) == option)
      merge_into(front, keeping(stretch, option - options.begin()), most_replayed);
  }
  // Long skips are sampled, unless marks leave few places for forward to stop at.
  const int most = stretch.last - stretch.first + (stretch.replayed ? 0 : 1);
  const bool every = has_marked_entries_ && !stretch.replayed;
  for (int skipped = 1; skipped < most; skipped += every ? 1 : 1 + skipped / 4)
    merge_into(front, skipping(stretch, skipped), most_replayed);
  merge_into(front, skipping(stretch, most), most_replayed);

  const double step = stretch.replayed ? kReplayStep : kForwardStep;
  Front thinned;
  for (const Point& point : front) {
    if (thinned.empty() || point.cost < thinned.back().cost * (1 - step) || &point == &front.back())
      thinned.push_back(point);
  }
  return thinned;
}

ChainPlanner::Front ChainPlanner::keeping(const Stretch& stretch, int option) const {
  const ChainStage& stage = stages_[stretch.first];
  const StageOption& way = stage.options[option];
  const int64_t backdrop = stretch.replayed ? stages_[stretch.last].backdrop_bytes : 0;
  const int64_t need = std::max(way.backward_need, way.forward_need + backdrop);
  const double cost =
      way.forward_seconds + way.backward_cost +
      (stretch.replayed ? stage.replay_surcharge : stage.entry_surcharge + way.save_surcharge);
  const Front& rest = front_of({stretch.first + 1, stretch.last, stretch.replayed});
  Front front;
  front.reserve(rest.size());
  for (int i = 0; i < rest.size(); ++i) {
    front.push_back(
        {.memory = std::max(need, way.kept + rest[i].memory),
         .cost = cost + rest[i].cost,
         .replayed_seconds = rest[i].replayed_seconds + (stretch.replayed ? way.forward_seconds : 0),
         .option = static_cast<int16_t>(option),
         .rest = i});
  }
  return front;
}

ChainPlanner::Front ChainPlanner::skipping(const Stretch& stretch, int skipped) const {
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
  need += stretch.replayed ? stages_[stretch.last].backdrop_bytes : 0;

  // The two parts run one after the other, so the larger of their peaks counts.
  const Front& rest = front_of({resume, stretch.last, stretch.replayed});
  const Front& replay = front_of({stretch.first, resume - 1, true});
  Front front;
  front.reserve(rest.size() + replay.size());
  for (int i = 0, j = 0; i < rest.size() && j < replay.size();) {
    front.push_back({.memory = std::max({need, held + rest[i].memory, replay[j].memory}),
                     .cost = seconds + surcharge + rest[i].cost + replay[j].cost,
                     .replayed_seconds = rest[i].replayed_seconds + replay[j].replayed_seconds +
                                         (stretch.replayed ? seconds : 0),
                     .skipped = static_cast<int16_t>(skipped),
                     .rest = i,
                     .replay = j});
    const bool rest_is_next =
        j + 1 == replay.size() || (i + 1 < rest.size() && held + rest[i + 1].memory < replay[j + 1].memory);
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
