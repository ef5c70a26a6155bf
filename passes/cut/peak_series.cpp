#include "passes/cut/peak_series.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <ranges>

#include "passes/cut/chain.h"
#include "passes/cut/hull.h"

namespace cutline {
namespace {

constexpr int kPriceLevels = 16;

// What a value that backward may want is to the chain.
enum class Link : uint8_t {
  // Kept or not as its stage's option says.
  Inner,
  // Passes from one stage to a later one. A run that is to go on from any stage between keeps it.
  Entry,
  // Cannot be computed twice, so forward keeps it whatever the plan.
  Fixed,
};

// The stage whose work each task does. Recomputation belongs to the backward work that waits for it.
std::vector<int> stages_of_tasks(const Evaluator& evaluator, const StepPlan& step) {
  const Stages& stages = evaluator.stages();
  std::vector<int> found(step.tasks.size(), kNone);
  int forward = 0, backward = stages.count - 1;
  for (size_t i = 0; i < step.tasks.size(); ++i) {
    const Task& task = step.tasks[i];
    for (const NodeId id : task.nodes) {
      if (task.pass == Pass::Forward) forward = std::max(forward, stages.of_node[id]);
      if (evaluator.problem().place[id] == Place::Backward)
        found[i] = backward = std::min(backward, stages.of_node[id]);
    }
    if (task.pass == Pass::Forward) found[i] = forward;
  }
  int next = 0;
  for (int& stage : found | std::views::reverse) next = stage = stage == kNone ? next : stage;
  return found;
}

class PeakSeries {
 public:
  PeakSeries(const Evaluator& evaluator, const CutNetwork& network, const CutCosts& costs)
      : evaluator_(evaluator),
        problem_(evaluator.problem()),
        links_(problem_.wanted.size()),
        owned_(evaluator.stages().count),
        entries_(evaluator.stages().count) {
    link_values();
    find_levels(network, costs);
    std::vector<ChainStage> chain = describe_stages(costs);
    for (const Cut& level : levels_) measure(level, costs, chain);
    ChainLink link = evaluator.offloader().host_memory() > 0 ? describe_link(chain) : ChainLink{};
    planners_.emplace_back(std::move(chain));
    if (!link.most_bytes.empty()) planners_.push_back(planners_[0].with(std::move(link)));
  }

  // The second planner, if there is one, offloads.
  int size(size_t planner) const { return planner < planners_.size() ? planners_[planner].size() : 0; }

  Recipe recipe(size_t planner, int index, std::optional<int64_t> most_saved) const {
    const std::vector<ChainRun> runs = planners_[planner].plan(index);
    const int count = owned_.size();
    Recipe whole = recipe_of(runs, count);
    if (!most_saved || evaluator_.saved_bytes(whole) <= *most_saved) return whole;
    // Forward can stop keeping only at a stage whose input it has.
    std::vector<int> stops;
    for (int stage = 0; stage < count; ++stage) {
      if (runs[0].keeps[stage] != ChainRun::kNothing) stops.push_back(stage);
    }
    const auto too_late = std::partition_point(stops.begin() + 1, stops.end(), [&](int stop) {
      return evaluator_.saved_bytes(recipe_of(runs, stop)) <= *most_saved;
    });
    return recipe_of(runs, too_late[-1]);
  }

 private:
  int made_in(ValueId value) const { return evaluator_.stages().of_node[problem_.producer(value)]; }
  int last_use(ValueId value) const { return evaluator_.stages().last_use[value]; }
  int owner_of(ValueId value) const {
    return links_[value] == Link::Entry ? last_use(value) : made_in(value);
  }

  void link_values() {
    for (ValueId value = 0; value < links_.size(); ++value) {
      if (!problem_.wanted[value] || !problem_.offered[value]) continue;
      const bool once = problem_.place_of(value) == Place::Forward &&
                        problem_.rerun_mark[problem_.producer(value)] == Recompute::Never;
      // One that is marked not to be saved would leave forward nowhere to stop for as long as it lives.
      const int most_crossed = problem_.keep_mark[value] == Recompute::Free ? owned_.size() : 1;
      const int crossed = last_use(value) - made_in(value);
      if (once) {
        links_[value] = Link::Fixed;
      } else if (crossed > 0 && crossed <= most_crossed) {
        links_[value] = Link::Entry;
        for (int stage = made_in(value) + 1; stage <= last_use(value); ++stage)
          entries_[stage].push_back(value);
      }
      owned_[owner_of(value)].push_back(value);
    }
  }

  void find_levels(const CutNetwork& network, const CutCosts& costs) {
    // What passes between stages is free, so no stage's cut reaches into another's.
    CutCosts held = costs;
    Cut bare(links_.size());
    for (ValueId value = 0; value < links_.size(); ++value) {
      if (links_[value] == Link::Inner) continue;
      bare[value] = true;
      held.save[value] = {};
      held.bytes[value] = 0;
    }
    const auto add_level = [&](Cut cut) {
      for (ValueId value = 0; value < cut.size(); ++value) cut[value] = cut[value] || bare[value];
      if (cut != bare && std::ranges::find(levels_, cut) == levels_.end()) levels_.push_back(std::move(cut));
    };
    const Hull hull = find_hull(problem_, network, held, kPriceLevels);
    for (const Hull::Vertex& vertex : hull.vertices) add_level(vertex.cut);
    // A replay may hold what forward is told not to save.
    for (ValueId value = 0; value < links_.size(); ++value) {
      if (problem_.offered[value]) held.save[value].surcharge = 0;
    }
    add_level(network.solve(held));
    levels_.push_back(std::move(bare));
  }

  std::vector<ChainStage> describe_stages(const CutCosts& costs) const {
    std::vector<ChainStage> chain(owned_.size());
    for (int stage = 0; stage < chain.size(); ++stage) {
      std::vector<int64_t>& inputs = chain[stage].inputs_made_before;
      inputs.resize(stage + 1);
      for (const ValueId value : owned_[stage]) {
        if (links_[value] == Link::Fixed) chain[stage].fixed_bytes += problem_.bytes[value];
        if (links_[value] != Link::Entry) continue;
        inputs[made_in(value) + 1] += problem_.bytes[value];
        chain[stage].entry_surcharge += costs.save[value].surcharge;
      }
      std::partial_sum(inputs.begin(), inputs.end(), inputs.begin());
    }
    for (NodeId id = 0; id < costs.rerun.size(); ++id) {
      if (problem_.place[id] == Place::Forward && problem_.rerun_mark[id] != Recompute::Never)
        chain[evaluator_.stages().of_node[id]].replay_surcharge += costs.rerun[id].surcharge;
    }
    return chain;
  }

  // The stages share the host's memory as they share forward's time. Backward begins with what the last one
  // keeps, so that stays.
  ChainLink describe_link(const std::vector<ChainStage>& chain) const {
    const CostModel model = evaluator_.link();
    ChainLink link{.seconds = model.round_trip(1), .exposed_seconds = model.copying(1)};
    for (const ChainStage& stage : chain)
      link.hidden_bytes.push_back(model.bytes_copied_in(stage.options.back().forward_seconds));
    link.hidden_bytes.back() = 0;
    const double total = std::accumulate(link.hidden_bytes.begin(), link.hidden_bytes.end(), 0.0);
    const auto host = static_cast<double>(evaluator_.offloader().host_memory());
    for (const double bytes : link.hidden_bytes)
      link.most_bytes.push_back(total > 0 ? host * bytes / total : 0);
    return link;
  }

  // Gives each stage one more option: to do as it does under `level`.
  void measure(const Cut& level, const CutCosts& costs, std::vector<ChainStage>& chain) const {
    const Choice choice = evaluator_.evaluate_on_device({.cut = level});
    const StepPlan& step = choice.step;
    std::vector<StageOption> options(chain.size());
    for (const ValueId value : choice.saved) {
      if (links_[value] == Link::Inner)
        options[owner_of(value)].save_surcharge += costs.save[value].surcharge;
    }
    for (const NodeId id : choice.recomputed)
      options[evaluator_.stages().of_node[id]].backward_cost += costs.rerun[id].surcharge;
    for (const Lifetime& lifetime : step.lifetimes) {
      if (lifetime.use == BufferUse::Saved) options[owner_of(lifetime.value)].kept += lifetime.bytes;
    }
    std::vector<int64_t> kept_before(chain.size() + 1);
    for (int stage = 0; stage < chain.size(); ++stage)
      kept_before[stage + 1] = kept_before[stage] + options[stage].kept;

    const std::vector<int> stage_of = stages_of_tasks(evaluator_, step);
    for (size_t i = 0; i < step.tasks.size(); ++i) {
      StageOption& option = options[stage_of[i]];
      const bool forward = step.tasks[i].pass == Pass::Forward;
      int64_t& need = forward ? option.forward_need : option.backward_need;
      need = std::max(need, step.live_bytes[i] - kept_before[stage_of[i]]);
      (forward ? option.forward_seconds : option.backward_cost) +=
          seconds_of(step.tasks[i], problem_.graph, evaluator_.device());
    }
    for (int stage = 0; stage < chain.size(); ++stage) chain[stage].options.push_back(options[stage]);
    if (&level == &levels_.back()) measure_backdrops(step, stage_of, chain);
  }

  static void measure_backdrops(const StepPlan& step, const std::vector<int>& stage_of,
                                std::vector<ChainStage>& chain) {
    // The bytes alive in the gap before each task, less what forward saved.
    std::vector<int64_t> alive(step.tasks.size() + 2);
    for (const Lifetime& lifetime : step.lifetimes) {
      if (lifetime.use == BufferUse::Saved) continue;
      alive[lifetime.first + 1] += lifetime.bytes;
      alive[lifetime.last + 1] -= lifetime.bytes;
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());
    int unstarted = chain.size() - 1;
    for (size_t i = 0; i < step.tasks.size(); ++i) {
      for (; step.tasks[i].pass == Pass::Backward && unstarted >= stage_of[i]; --unstarted)
        chain[unstarted].backdrop_bytes = alive[i];
    }
  }

  std::vector<ValueId> kept_by(const ChainRun& run, int begin, int end) const {
    std::vector<ValueId> kept;
    for (int stage = begin; stage < end; ++stage) {
      const int keeps = run.keeps[stage - run.first];
      if (keeps == ChainRun::kNothing) continue;
      kept.insert(kept.end(), entries_[stage].begin(), entries_[stage].end());
      if (keeps == ChainRun::kEntry) continue;
      for (const ValueId value : owned_[stage]) {
        if (links_[value] == Link::Inner && levels_[keeps][value]) kept.push_back(value);
      }
    }
    return kept;
  }

  // What forward would keep of the stages from `stop` on comes from a replay instead.
  Recipe recipe_of(const std::vector<ChainRun>& runs, int stop) const {
    const int count = owned_.size();
    Recipe recipe{.cut = Cut(links_.size()),
                  .offloaded_shares = runs[0].offloaded_shares,
                  .seeks_lowest_peak = runs[0].waits_for_copies};
    for (ValueId value = 0; value < links_.size(); ++value) recipe.cut[value] = links_[value] == Link::Fixed;
    for (const ValueId value : kept_by(runs[0], 0, stop)) recipe.cut[value] = true;
    if (stop < count) {
      for (const ValueId value : entries_[stop]) recipe.cut[value] = true;
      recipe.replays.push_back({count - 1, kept_by(runs[0], stop, count)});
    }
    for (const ChainRun& run : runs | std::views::drop(1)) {
      const int end = run.first + run.keeps.size();
      if (run.keeps.size() > 1) recipe.replays.push_back({end - 1, kept_by(run, run.first, end)});
    }
    return recipe;
  }

  const Evaluator& evaluator_;
  const CutProblem& problem_;
  std::vector<Link> links_;
  // For each stage, the values whose memory counts as its own, and those that pass into it or over it.
  std::vector<std::vector<ValueId>> owned_, entries_;
  // Cuts of the whole graph. Option i of every stage is its part of level i.
  std::vector<Cut> levels_;
  std::vector<ChainPlanner> planners_;
};

}  // namespace

PeakPlans peak_memory_series(const Evaluator& evaluator, const CutNetwork& network, const CutCosts& costs,
                             std::optional<int64_t> most_saved) {
  const auto series = std::make_shared<const PeakSeries>(evaluator, network, costs);
  const auto of = [&](size_t planner) {
    return Series{series->size(planner),
                  [=](int index) { return series->recipe(planner, index, most_saved); }};
  };
  return {of(0), of(1)};
}

}  // namespace cutline
