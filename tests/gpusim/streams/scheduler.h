// Keeps each stream's work in a queue until something waits for it.
//
// An operation's clock is settled when it is issued, since a stream can only wait for what came earlier. So
// whether two operations are ordered does not depend on when they run.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "streams/history.h"

namespace gpusim {

using Work = std::function<void()>;

// A stream's part in the order of work.
struct Timeline {
  // The default stream and the blocking ones wait for each other unasked.
  enum class Kind : uint8_t { Default, Blocking, NonBlocking };

  Kind kind = Kind::Default;
  StreamNumber number = 0;
  // Of the last thing issued.
  Clock clock;
};

struct Task {
  Work work;
  // A kernel's name.
  std::string subject;
  // If it is known beforehand. Otherwise the work tells it to GlobalMemory::touch as it runs.
  std::optional<Footprint> footprint;
  bool is_async_copy = false;
  // For work on memory that the host may use next with no call that waits.
  bool runs_at_once = false;
};

// A fault in any of these is sticky: the queues are dropped, and status() tells of it until reset().
class Scheduler {
 public:
  explicit Scheduler(GlobalMemory& memory) : memory_(memory), history_(memory) {}

  Timeline new_timeline(Timeline::Kind kind) { return {.kind = kind, .number = ++streams_made_}; }
  CUresult status() const { return status_; }
  void reset();

  // `call` is the entry point that faults will name.
  void issue(Timeline& timeline, const char* call, Task task);
  // Makes the stream's later work follow `awaited`. Gives what that work now follows.
  const Clock& follow(Timeline& timeline, const Clock& awaited = {});

  // The host waits: the work runs, and all that is issued later follows it.
  void wait_for(const Clock& awaited);
  void wait_for(Timeline& timeline);
  void wait_for_all() { wait_for(issued_); }
  // Before the host frees memory. It waits for all work, but a copy of those bytes must be awaited already.
  void wait_to_free(const char* call, uint64_t address, uint64_t bytes);

  // Runs the work but orders nothing, so that it hides no missing wait.
  void run_all() { run_until(issued_, /*needs_footprints=*/true); }

 private:
  struct Queued {
    const char* call;
    Work work;
    Record record;
    bool is_recorded;
  };

  void publish(const Timeline& timeline);
  void run_until(const Clock& clock, bool needs_footprints);
  void run(Queued& queued, bool needs_footprint);
  void on_device(const char* call, const Work& work);

  GlobalMemory& memory_;
  History history_;
  // None is empty.
  std::map<StreamNumber, std::deque<Queued>> queues_;
  // What was issued at all, what the host has waited for, and what the two kinds that order each other
  // follow.
  Clock issued_, host_, default_, blocking_;
  uint64_t position_ = 0;
  StreamNumber streams_made_ = 0;
  CUresult status_ = CUDA_SUCCESS;
};

}  // namespace gpusim
