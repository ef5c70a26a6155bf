#include <algorithm>
#include <map>
#include <ranges>

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>

#include "compiler/codegen/backend.h"
#include "compiler/codegen/cpu/cpu_kernel.h"
#include "compiler/codegen/cpu/link.h"
#include "runtime/error.h"
#include "runtime/process_table.h"

namespace cutline::codegen {
namespace {

// Kernels are compiled for a standard level and not for one model, so that what a bundle needs is a short,
// exact list, and it runs on any machine that has it.
struct Level {
  std::string arch, processor;
  // What the level adds to the one before, by the names in /proc/cpuinfo, and a sample of it by LLVM's.
  std::vector<std::string> features, llvm_features;
};

std::vector<Level> levels() {
  if (!llvm::Triple(llvm::sys::getProcessTriple()).isX86()) return {{"armv8-a", "generic", {"asimd"}, {}}};
  return {{"x86-64-v2", "x86-64-v2", {"ssse3", "sse4_1", "sse4_2", "popcnt"}, {}},
          {"x86-64-v3",
           "x86-64-v3",
           {"avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"},
           {"avx2", "fma", "f16c", "bmi2", "movbe", "lzcnt"}},
          {"x86-64-v4",
           "x86-64-v4",
           {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
           {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}}};
}

// The levels up to `arch`, or up to the host's.
std::vector<Level> levels_up_to(const std::string& arch) {
  std::vector<Level> all = levels();
  if (arch.empty()) {
    const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
    const auto lacking = [&](const Level& level) {
      return std::ranges::any_of(level.llvm_features,
                                 [&](const std::string& name) { return !host.lookup(name); });
    };
    all.erase(std::ranges::find_if(all, lacking), all.end());
    return all;
  }
  const auto wanted = std::ranges::find(all, arch, &Level::arch);
  if (wanted == all.end()) {
    const auto names = llvm::map_to_vector(all, [](const Level& level) { return level.arch; });
    throw UserError("'{}' is not a CPU architecture; choose one of {}", arch, fmt::join(names, ", "));
  }
  all.erase(wanted + 1, all.end());
  return all;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const std::string& arch) : levels_(levels_up_to(arch)) {}

  Processor processor() const override { return {llvm::sys::getProcessTriple(), levels_.back().processor}; }
  std::string tile(const kernel::Kernel& kernel, KernelCode& launch) const override {
    return tile_cpu_kernel(kernel, launch);
  }
  void emit(Code& code, const kernel::Kernel& kernel, KernelCode& launch) const override {
    emit_cpu_kernel(code, kernel, launch.name);
  }
  std::string fingerprint() const override { return "1"; }

  void prepare(llvm::Module& module, const KernelCode& /*launch*/) const override {
    for (llvm::Function& function : module) {
      function.addFnAttr(llvm::Attribute::NoUnwind);
      if (function.isDeclaration()) continue;
      function.addFnAttr("prefer-vector-width", "512");
      // Row buffers can be larger than a guard page.
      function.addFnAttr("probe-stack", "inline-asm");
    }
  }

  void assemble(std::vector<std::string> code, Program& program) const override {
    program.arch = levels_.back().arch;
    for (const Level& level : levels_)
      program.cpu_features.insert(program.cpu_features.end(), level.features.begin(), level.features.end());
    std::map<std::string_view, std::string> by_name;
    for (size_t i = 0; i < code.size(); ++i) by_name.try_emplace(program.kernels[i].name, std::move(code[i]));
    std::string key = program.arch;
    for (const std::string_view name : std::views::keys(by_name)) key += fmt::format(" {}", name);
    if (by_name.empty()) return;
    static ProcessTable<std::string> libraries;
    const auto objects = std::views::values(by_name);
    program.cpu_library =
        libraries.get(key, [&] { return link_shared_library({objects.begin(), objects.end()}); });
  }

 private:
  std::vector<Level> levels_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const std::string& arch) {
  return std::make_unique<CpuBackend>(arch);
}

}  // namespace cutline::codegen
