#include "driver/report.h"

#include <cstdio>
#include <cstdlib>

#include "driver/driver.h"

namespace gpusim {
namespace {

const char* report_path() { return std::getenv("CUTLINE_GPUSIM_REPORT"); }

bool append(const std::string& json) {
  std::FILE* file = std::fopen(report_path(), "a");
  if (!file) return false;
  const bool written = std::fprintf(file, "%s\n", json.c_str()) > 0;
  return std::fclose(file) == 0 && written;
}

// This runs after the client's static destructors, which may still free memory.
[[gnu::destructor]] void finish_and_report_exit() {
  if (!driver().initialised) return;
  enter("exit", Needs::Nothing, [](Driver& state) {
    // Their owners are gone.
    state.log_readers.clear();
    state.scheduler.run_all();
  });
  if (!report_wanted()) return;
  append(fmt::format(R"({{"event": "exit", "live_allocations": {}}})", driver().live_allocations()));
}

std::string to_json(const Dim3& size) { return fmt::format("[{}, {}, {}]", size[0], size[1], size[2]); }

std::string to_json(const char* direction, const Traffic& traffic) {
  return fmt::format(R"("bytes_{0}": {1}, "sectors_{0}": {2}, "distinct_sectors_{0}": {3})", direction,
                     traffic.bytes, traffic.sectors, traffic.distinct_sectors);
}

}  // namespace

bool report_wanted() { return report_path() && *report_path(); }

void report_line(const std::string& json) {
  if (report_wanted() && !append(json))
    fail(CUDA_ERROR_OPERATING_SYSTEM, "cannot write the report to {}", report_path());
}

// A kernel's name is a PTX identifier, so it needs no escaping.
void report_launch(const Kernel& kernel, const Launch& launch, const Counters& counters) {
  report_line(fmt::format(
      R"({{"event": "launch", "kernel": "{}", "grid": {}, "block": {}, "shared_bytes": {}, "warp_instructions": {}, )"
      R"("thread_instructions": {}, {}, {}, "shared_requests": {}, "bank_conflicts": {}, "local_bytes": {}, "barriers": {}}})",
      kernel.name, to_json(launch.grid), to_json(launch.block),
      kernel.static_shared_bytes + launch.dynamic_shared_bytes, counters.warp_instructions,
      counters.thread_instructions, to_json("read", counters.read), to_json("written", counters.written),
      counters.shared_requests, counters.bank_conflicts, counters.local_bytes, counters.barriers));
}

}  // namespace gpusim
