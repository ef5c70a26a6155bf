// Vector clocks, which say what must happen before what.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

namespace gpusim {

// The default stream is 0. The others count from 1 as they are made.
using StreamNumber = uint32_t;

// An operation's place: its stream, and its position among all that the context was given.
struct Moment {
  StreamNumber stream;
  uint64_t position;
};

class Clock {
 public:
  bool has_seen(Moment moment) const {
    const auto found = last_seen_.find(moment.stream);
    return found != last_seen_.end() && found->second >= moment.position;
  }

  // And with it all that came earlier in its stream.
  void see(Moment moment) {
    uint64_t& last = last_seen_[moment.stream];
    last = std::max(last, moment.position);
  }

  void join(const Clock& other) {
    for (const auto& [stream, position] : other.last_seen_) see({stream, position});
  }

 private:
  std::map<StreamNumber, uint64_t> last_seen_;
};

}  // namespace gpusim
