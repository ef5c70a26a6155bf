#include "compiler/codegen/codegen.h"

#include <atomic>
#include <future>
#include <map>

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/Threading.h>

#include "compiler/codegen/lower.h"
#include "runtime/kernel_cache.h"
#include "runtime/process_table.h"

namespace cutline {
namespace {

// A cache entry is keyed by its MLIR, so only a change in lower.cpp needs a new number here.
constexpr std::string_view kLoweringVersion = "1 " LLVM_VERSION_STRING;

std::string digest(const std::string& text) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

struct Compiled {
  size_t size() const { return code.size(); }

  std::string code;
  uint32_t shared_bytes = 0;
};

// The kernels of a program that share their code.
struct Job {
  const kernel::Kernel* kernel;
  KernelCode launch;
  std::optional<Compiled> compiled;
  std::string mlir_text, llvm_text;
};

// "rows_512x768_1f0c...": a profiler shows the skeleton and the size, and the same kernel has the same name
// in every program.
std::string name_of(const kernel::Kernel& kernel, const std::string& tiling) {
  const std::string text = to_text(kernel);
  return fmt::format("{}_{}x{}_{}", text.substr(0, text.find(' ')), to_string(kernel.geometry.rows),
                     to_string(kernel.geometry.columns), digest(text + tiling).substr(0, 16));
}

void compile_kernel(mlir::MLIRContext& context, const codegen::Backend& backend,
                    const CodegenOptions& options, Job& job) {
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  codegen::Code code(*module);
  backend.emit(code, *job.kernel, job.launch);
  llvm::raw_string_ostream stream(job.mlir_text);
  module->print(stream, mlir::OpPrintingFlags().assumeVerified());

  const codegen::Processor processor = backend.processor();
  const std::string key =
      digest(llvm::join_items('\n', kLoweringVersion, processor.triple, processor.name, backend.fingerprint(),
                              to_text(*job.kernel), job.mlir_text));
  const KernelCache cache(options.cache);
  std::optional<std::string> machine_code = options.dump ? std::nullopt : cache.get(key);
  if (!machine_code) {
    machine_code =
        codegen::lower_to_machine_code(*module, backend, job.launch, options.dump ? &job.llvm_text : nullptr);
    cache.put(key, *machine_code);
  }
  job.compiled = {*std::move(machine_code), job.launch.shared_bytes};
}

void compile_kernels(const codegen::Backend& backend, const CodegenOptions& options,
                     std::span<Job* const> jobs) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    const std::unique_ptr<mlir::MLIRContext> context = codegen::make_context();
    for (size_t i = next++; i < jobs.size(); i = next++) compile_kernel(*context, backend, options, *jobs[i]);
  };
  std::vector<std::future<void>> workers(
      std::min<size_t>(jobs.size(), llvm::hardware_concurrency().compute_thread_count()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

void generate_code(const std::vector<kernel::Kernel>& kernels, const CodegenOptions& options,
                   Program& program) {
  const auto backend = program.target == Target::Cpu ? codegen::make_cpu_backend(program.arch)
                                                     : codegen::make_cuda_backend(program.arch);
  static ProcessTable<Compiled> table;
  const auto key_of = [&](const Job& job) { return backend->processor().name + " " + job.launch.name; };
  std::map<std::string, Job> jobs;
  std::vector<Job*> pending;
  for (const kernel::Kernel& kernel : kernels) {
    KernelCode& launch = program.kernels.emplace_back();
    launch.name = name_of(kernel, backend->tile(kernel, launch));
    const auto [entry, fresh] = jobs.try_emplace(launch.name, Job{&kernel, launch});
    if (!fresh) continue;
    if (options.sizes_vary && !options.dump) entry->second.compiled = table.find(key_of(entry->second));
    if (!entry->second.compiled) pending.push_back(&entry->second);
  }
  compile_kernels(*backend, options, pending);

  std::string mlir_text, llvm_text;
  for (const Job* job : pending) {
    if (options.sizes_vary) table.put(key_of(*job), job->compiled.value());
    mlir_text += job->mlir_text + "\n";
    llvm_text += job->llvm_text + "\n";
  }
  if (options.dump) {
    options.dump("kernels.mlir", mlir_text);
    options.dump("llvm.ll", llvm_text);
  }
  std::vector<std::string> code;
  for (KernelCode& launch : program.kernels) {
    const Compiled& compiled = jobs.at(launch.name).compiled.value();
    launch.shared_bytes = compiled.shared_bytes;
    code.push_back(compiled.code);
  }
  backend->assemble(std::move(code), program);
}

}  // namespace cutline
