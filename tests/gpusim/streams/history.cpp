#include "streams/history.h"

namespace gpusim {

void History::check(const Record& ours, const Record& theirs) const {
  const std::optional<Clash> clash = ours.footprint.clash_with(theirs.footprint);
  if (!clash) return;
  fail(CUDA_ERROR_LAUNCH_FAILED, "missing wait: {} {} {}, which {} {}, and neither waits for the other",
       ours.name, verb_for(clash->ours), memory_.describe(clash->address), theirs.name,
       verb_for(clash->theirs));
}

void History::add(Record record) {
  for (const auto& [stream, records] : records_) {
    if (stream == record.moment.stream) continue;
    for (const Record& other : records) {
      if (!record.clock.has_seen(other.moment) && !other.clock.has_seen(record.moment)) check(record, other);
    }
  }
  records_[record.moment.stream].push_back(std::move(record));
}

void History::check_against_copies(const Record& record) const {
  for (const auto& [stream, records] : records_) {
    for (const Record& other : records) {
      if (other.is_async_copy && !record.clock.has_seen(other.moment)) check(record, other);
    }
  }
}

void History::forget(const std::function<bool(Moment)>& is_settled) {
  for (auto& [stream, records] : records_) {
    while (!records.empty() && is_settled(records.front().moment)) records.pop_front();
  }
  std::erase_if(records_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace gpusim
