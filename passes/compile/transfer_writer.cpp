#include "passes/compile/transfer_writer.h"

#include <set>

namespace cutline {

TransferWriter::TransferWriter(const StepPlan& plan, const std::vector<BufferId>& buffers) {
  std::set<int32_t> fetched;
  for (const auto& [lifetime, pass, freed, issued, awaited, begins, ends, stall] : plan.transfers) {
    // Forward has freed a buffer that backward fetches for the first time.
    if (pass == Pass::Forward || !fetched.insert(lifetime).second)
      places_[{pass, freed}].freed.push_back(buffers[lifetime]);
    places_[{pass, issued}].issued.push_back(buffers[lifetime]);
    places_[{pass, awaited}].awaited.push_back(buffers[lifetime]);
  }
}

void TransferWriter::write_before(TaskId task, Pass pass, std::vector<Action>& actions) const {
  const auto found = places_.find({pass, task});
  if (found == places_.end()) return;
  const auto& [freed, issued, awaited] = found->second;
  const auto free = [&] {
    for (const BufferId buffer : freed) actions.push_back({action::Free{buffer}});
  };
  if (pass == Pass::Backward) free();
  for (const BufferId buffer : issued) {
    if (pass == Pass::Backward) actions.push_back({action::Allocate{buffer}});
    actions.push_back(pass == Pass::Backward ? Action{action::ToDevice{buffer}}
                                             : Action{action::ToHost{buffer}});
  }
  // Copies are waited for in their own order, so the last wait covers the others.
  if (!awaited.empty()) actions.push_back({action::Wait{awaited.back()}});
  if (pass == Pass::Forward) free();
}

}  // namespace cutline
