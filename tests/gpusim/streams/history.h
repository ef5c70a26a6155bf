// Finds operations that use the same bytes with no wait between them, whichever of them ran first.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "memory/global_memory.h"
#include "streams/clock.h"

namespace gpusim {

struct Record {
  // "cuLaunchKernel of softmax on stream 2"
  std::string name;
  Moment moment{};
  // What happens before it.
  Clock clock;
  Footprint footprint;
  bool is_async_copy = false;
};

class History {
 public:
  explicit History(const GlobalMemory& memory) : memory_(memory) {}

  // Fails if it clashes with a record that is neither before nor after it.
  void add(Record record);
  // The same check against copies alone, for what the host does itself. Nothing is kept.
  void check_against_copies(const Record& record) const;

  bool has_other_than(StreamNumber stream) const { return records_.size() > records_.count(stream); }
  // Drops each stream's oldest records for as long as `is_settled` holds.
  void forget(const std::function<bool(Moment)>& is_settled);
  void clear() { records_.clear(); }

 private:
  void check(const Record& ours, const Record& theirs) const;

  const GlobalMemory& memory_;
  // None is empty.
  std::map<StreamNumber, std::deque<Record>> records_;
};

}  // namespace gpusim
