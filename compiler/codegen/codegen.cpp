#include "compiler/codegen/codegen.h"

#include <atomic>
#include <future>

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/Threading.h>

#include "compiler/codegen/lower.h"
#include "runtime/kernel_cache.h"

namespace cutline {
namespace {

// A cache entry is keyed by its MLIR, so only a change in lower.cpp needs a new number here.
constexpr std::string_view kLoweringVersion = "1 " LLVM_VERSION_STRING;

std::string digest(const std::string& text) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(text)), /*LowerCase=*/true);
}

struct Compiled {
  KernelCode launch;
  std::string code, mlir_text, llvm_text;
};

Compiled compile_kernel(mlir::MLIRContext& context, const codegen::Backend& backend,
                        const kernel::Kernel& kernel, const CodegenOptions& options) {
  Compiled compiled;
  // "rows_512x768_1f0c...": a profiler shows the skeleton and the size, and the same kernel has the same name
  // in every program.
  const std::string text = to_text(kernel);
  compiled.launch.name = fmt::format("{}_{}x{}_{}", text.substr(0, text.find(' ')), kernel.geometry.rows,
                                     kernel.geometry.columns, digest(text).substr(0, 16));
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  codegen::Code code(*module);
  backend.emit(code, kernel, compiled.launch);
  llvm::raw_string_ostream stream(compiled.mlir_text);
  module->print(stream, mlir::OpPrintingFlags().assumeVerified());

  const codegen::Processor processor = backend.processor();
  const std::string key = digest(llvm::join_items('\n', kLoweringVersion, processor.triple, processor.name,
                                                  backend.fingerprint(), text, compiled.mlir_text));
  const KernelCache cache(options.cache);
  if (std::optional<std::string> cached = options.dump ? std::nullopt : cache.get(key)) {
    compiled.code = *std::move(cached);
  } else {
    compiled.code = codegen::lower_to_machine_code(*module, backend, compiled.launch,
                                                   options.dump ? &compiled.llvm_text : nullptr);
    cache.put(key, compiled.code);
  }
  return compiled;
}

}  // namespace

void generate_code(const std::vector<kernel::Kernel>& kernels, const CodegenOptions& options,
                   Program& program) {
  const auto backend = program.target == Target::Cpu ? codegen::make_cpu_backend(program.arch)
                                                     : codegen::make_cuda_backend(program.arch);
  std::vector<Compiled> compiled(kernels.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    const std::unique_ptr<mlir::MLIRContext> context = codegen::make_context();
    for (size_t i = next++; i < kernels.size(); i = next++)
      compiled[i] = compile_kernel(*context, *backend, kernels[i], options);
  };
  {
    std::vector<std::future<void>> workers(
        std::min<size_t>(kernels.size(), llvm::hardware_concurrency().compute_thread_count()));
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    for (std::future<void>& worker : workers) worker.get();
  }

  std::vector<std::string> code;
  std::string mlir_text, llvm_text;
  for (Compiled& each : compiled) {
    mlir_text += each.mlir_text + "\n";
    llvm_text += each.llvm_text + "\n";
    program.kernels.push_back(std::move(each.launch));
    code.push_back(std::move(each.code));
  }
  if (options.dump) {
    options.dump("kernels.mlir", mlir_text);
    options.dump("llvm.ll", llvm_text);
  }
  backend->assemble(std::move(code), program);
}

}  // namespace cutline
