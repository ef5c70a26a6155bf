#include <algorithm>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

#include "runtime/error.h"
#include "runtime/kernels.h"
#include "runtime/shared_library.h"

namespace cutline {
namespace {

// Waking a thread takes a few microseconds, about as long as streaming this many elements.
constexpr int64_t kGrainElements = 1 << 14;

std::set<std::string> read_cpu_features() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    // x86 and Arm.
    if (!line.starts_with("flags") && !line.starts_with("Features")) continue;
    std::istringstream words(line.substr(line.find(':') + 1));
    return {std::istream_iterator<std::string>(words), {}};
  }
  throw SystemError("cannot tell what this processor supports: /proc/cpuinfo does not say");
}

void check_cpu_features(const Program& program) {
  if (program.cpu_features.empty()) return;
  static const std::set<std::string> present = read_cpu_features();
  std::string missing;
  for (const std::string& feature : program.cpu_features) {
    if (!present.contains(feature)) missing += (missing.empty() ? "" : ", ") + feature;
  }
  if (missing.empty()) return;
  throw UserError("the kernels were compiled for {}, and this processor lacks {}; compile them again for it",
                  program.arch, missing);
}

struct CpuKernel {
  CpuKernelFunction* function;
  int64_t tasks, grain;
};

class CpuLauncher final : public Launcher {
 public:
  CpuLauncher(std::span<const CpuKernel> kernels, Host& host, uint64_t seed)
      : kernels_(kernels), host_(host), control_{.seed = seed} {}

  void launch(const action::Launch& launch, std::span<void* const> arguments) override {
    const CpuKernel& kernel = kernels_[launch.kernel];
    const auto run = [&](int64_t begin, int64_t end) {
      kernel.function(arguments.data(), launch.scalars.data(), &control_, begin, end);
    };
    if (kernel.tasks > kernel.grain) {
      host_.parallel_for(kernel.tasks, kernel.grain, std::cref(run));
    } else if (kernel.tasks > 0) {
      run(0, kernel.tasks);
    }
  }

  uint64_t read_fault() override { return control_.fault; }

 private:
  std::span<const CpuKernel> kernels_;
  Host& host_;
  Control control_;
};

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(const Program& program) {
    if (program.kernels.empty()) return;
    check_cpu_features(program);
    library_ = SharedLibrary::from_bytes(program.cpu_library);
    for (const KernelCode& code : program.kernels) {
      kernels_.push_back({.function = library_->function<CpuKernelFunction>(code.name.c_str()),
                          .tasks = code.tasks,
                          .grain = ceil_div(kGrainElements, std::max<int64_t>(code.task_elements, 1))});
    }
  }

  std::unique_ptr<Launcher> begin_pass(Host& host, uint64_t seed) const override {
    return std::make_unique<CpuLauncher>(kernels_, host, seed);
  }

 private:
  std::optional<SharedLibrary> library_;
  std::vector<CpuKernel> kernels_;
};

}  // namespace

std::unique_ptr<Kernels> load_cpu_kernels(const Program& program) {
  return std::make_unique<CpuKernels>(program);
}

}  // namespace cutline
