// Checkpointing along a chain of stages, by the dynamic programme of Rotor and Rockmate. It keeps lists of
// undominated (memory, cost) pairs in place of their tables,
// so sizes are exact and one run serves every budget.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace cutline {

// One way to run a stage. Needs count all that is alive but for what earlier stages keep.
struct StageOption {
  // From its forward to its backward, its input included.
  int64_t kept = 0;
  int64_t forward_need = 0, backward_need = 0;
  double forward_seconds = 0, backward_cost = 0;
  // Due if forward itself, and not a replay, does the keeping.
  double save_surcharge = 0;

  bool operator==(const StageOption&) const = default;
};

struct ChainStage {
  // The last keeps only what it must.
  std::vector<StageOption> options;
  // Entry i is the size of the inputs that this stage is the last to read and that were made before stage i.
  // A value that skips stages is an input of each, and is counted with the last.
  std::vector<int64_t> inputs_made_before;
  // What stays in memory even if the stage is replayed.
  int64_t fixed_bytes = 0;
  // The gradients and the like that are alive when its backward starts.
  int64_t backdrop_bytes = 0;
  // Due if forward saves its input, and each time that it is replayed.
  double entry_surcharge = 0, replay_surcharge = 0;
};

// What forward may send to the host, of all that it keeps.
struct ChainLink {
  // For each stage: the bytes whose copies its work hides, and its share of the host's memory.
  std::vector<double> hidden_bytes, most_bytes;
  // For each byte, and further for each that is not hidden.
  double seconds = 0, exposed_seconds = 0;
};

// One run along the stages from `first` on:
// forward itself, or a replay that ends with its last stage's backward.
struct ChainRun {
  static constexpr int kNothing = -1, kEntry = -2;
  int first = 0;
  // For each stage, what the run keeps of it: an option's index, only its input, or nothing.
  std::vector<int> keeps;
  // In forward itself: for each stage, the share of that which is offloaded, and whether any is not hidden.
  std::vector<double> offloaded_shares;
  bool waits_for_copies = false;
};

class ChainPlanner {
 public:
  explicit ChainPlanner(std::vector<ChainStage> stages);

  // The same chain, with offloading as a third choice. It shares the search of the replays.
  ChainPlanner with(ChainLink link) const;

  // The plans are in order of increasing memory and decreasing cost.
  int size() const { return forward_.front().size(); }
  // Forward, then the replays as they happen.
  std::vector<ChainRun> plan(int index) const;

 private:
  enum class Sends : uint8_t { Nothing, Hidden, Most };
  struct Sent {
    int64_t bytes = 0;
    double cost = 0;
  };

  // A plan for a stretch of stages. It keeps the first under `option`, or else holds that stage's input and
  // leaves `skipped` stages to a replay.
  // `rest` and `replay` are the plans for the other stages and for those.
  struct Point {
    int64_t memory = 0;
    // In a replay, the most while its first stage runs. At other times that stage's input may be on the host.
    int64_t first_memory = 0;
    double cost = 0;
    double replayed_seconds = 0;
    int16_t option = 0, skipped = 0;
    int32_t rest = 0, replay = 0;
    Sends sends = Sends::Nothing;
  };
  using Front = std::vector<Point>;
  // The stages from `first` to `last`, in forward itself or in a replay.
  struct Stretch {
    int first, last;
    bool replayed;
  };

  const Front& front_of(const Stretch& stretch) const;
  void solve_forward();
  Front solve(const Stretch& stretch) const;
  // What forward holds from the stretch's start on, if that many stages are left to a replay.
  int64_t held_for(int first, int skipped) const;
  // Of the bytes that forward keeps for the stages from `first` up to `end`.
  Sent sent(int64_t kept, int first, int end, Sends sends) const;
  Front keeping(const Stretch& stretch, int option, Sends sends) const;
  Front skipping(const Stretch& stretch, int skipped, Sends sends) const;
  void note_offloading(int first, const Point& point, ChainRun& run) const;
  static void merge_into(Front& front, const Front& more, double most_replayed);

  std::vector<ChainStage> stages_;
  // By first stage, and for replays by last stage before that.
  std::vector<Front> forward_;
  std::shared_ptr<std::vector<std::vector<Front>>> replays_;
  std::optional<ChainLink> link_;
  bool has_marked_entries_ = false;
};

}  // namespace cutline
