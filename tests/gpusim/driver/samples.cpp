#include "driver/samples.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include <fmt/ranges.h>

namespace gpusim {
namespace {

const char* folder() { return is_dry() ? std::getenv("CUTLINE_GPUSIM_SAMPLES") : nullptr; }

std::filesystem::path path_of(const std::string& name) { return std::filesystem::path(folder()) / name; }

void write(const std::string& name, std::string_view text, std::ios::openmode mode = std::ios::trunc) {
  if (!(std::ofstream(path_of(name), mode) << text << std::flush))
    fail(CUDA_ERROR_OPERATING_SYSTEM, "cannot write {}", path_of(name).string());
}

}  // namespace

void keep_ptx(const Kernel& kernel, std::string_view ptx) {
  if (folder()) write(kernel.name + ".ptx", ptx);
}

void sample_launch(Driver& state, const Kernel& kernel, const Launch& launch) {
  if (!folder()) return;
  write("launches.txt", kernel.name + "\n", std::ios::app);
  if (std::filesystem::exists(path_of(kernel.name + ".json"))) return;
  const Sample sample = run_sample(kernel, launch, state.memory, state.scratch);
  std::map<int, uint64_t> by_line;
  for (size_t i = 0; i < kernel.code.size(); ++i)
    by_line[kernel.code[i].line] = std::max(by_line[kernel.code[i].line], sample.issues[i]);
  std::vector<std::string> issues;
  issues.reserve(by_line.size());
  for (const auto& [line, count] : by_line) issues.push_back(fmt::format(R"("{}": {})", line, count));
  write(kernel.name + ".json",
        fmt::format(R"({{"blocks": {}, "threads": {}, "shared_bytes": {}, "sampled_blocks": {}, )"
                    R"("sectors": {}, "issues": {{{}}}}})",
                    volume(launch.grid), volume(launch.block),
                    kernel.static_shared_bytes + launch.dynamic_shared_bytes, sample.blocks,
                    sample.fresh_sectors, fmt::join(issues, ", ")));
}

}  // namespace gpusim
