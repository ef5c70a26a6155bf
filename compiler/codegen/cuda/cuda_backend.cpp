#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/xxhash.h>

#include "compiler/codegen/cuda/cuda_machine.h"
#include "compiler/codegen/cuda/skeletons.h"
#include "compiler/codegen/lower.h"
#include "compiler/ir/kernel_limits.h"
#include "runtime/cuda/gpu.h"
#include "runtime/error.h"

namespace cutline::embedded {
// NVIDIA's math functions, as LLVM bitcode.
std::string_view libdevice();
}  // namespace cutline::embedded

namespace cutline::codegen {
namespace {

// The first with bf16 conversions and a maximum that propagates NaN.
constexpr int kOldestArch = 80;

void link_libdevice(llvm::Module& module) {
  auto library = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(embedded::libdevice(), "libdevice"),
                                            module.getContext());
  if (!library) fail_internally("libdevice does not load: " + llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  ensure(!llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded),
         "libdevice does not link");
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const std::string& arch)
      : arch_(arch.empty() ? fmt::format("sm_{}", kOldestArch) : arch) {
    if (arch_number(arch_) < kOldestArch || !is_known_processor(CudaBackend::processor())) {
      throw UserError(
          "'{}' is not a CUDA architecture that Cutline compiles for; choose sm_80 or a newer one, such as "
          "sm_90",
          arch_);
    }
  }

  Processor processor() const override { return {"nvptx64-nvidia-cuda", arch_, true}; }

  std::string fingerprint() const override {
    static const uint64_t libdevice_hash = llvm::xxh3_64bits(llvm::StringRef(embedded::libdevice()));
    return fmt::format("2 {:x}", libdevice_hash);
  }

  std::string tile(const kernel::Kernel& kernel, KernelCode& launch) const override {
    const Tiling tiling = tiling_of(kernel, has_clusters());
    if (tiling.blocks > INT32_MAX)
      throw UserError("a kernel over {} x {} elements needs more blocks than a CUDA grid has",
                      kernel.geometry.rows.value(), kernel.geometry.columns.value());
    launch.grid[0] = tiling.blocks;
    launch.block[0] = tiling.threads;
    return to_text(tiling);
  }

  void emit(Code& code, const kernel::Kernel& kernel, KernelCode& launch) const override {
    llvm::SmallVector<mlir::Type> types(kernel.arguments + 1, code.pointer_type(kGlobalMemory));
    types.append(kernel.parameters, code.getI64Type());
    Vals parameters;
    mlir::LLVM::LLVMFuncOp function = code.begin_function(launch.name, types, parameters);
    function.setCConv(mlir::LLVM::CConv::PTX_Kernel);
    describe_arguments(function, kernel);
    const auto control = parameters.begin() + kernel.arguments;

    const CudaMachine machine;
    const Body body(code, machine, kernel,
                    {.arguments = {parameters.begin(), control},
                     .scalars = {control + 1, parameters.end()},
                     .control = *control});
    const BlockNeeds needs = std::visit([&](const auto& kind) { return emit_skeleton(body, machine, kind); },
                                        tiling_of(kernel, has_clusters()).kind);
    code.end_function();
    // These tell ptxas how many registers a thread may have. Without the second it spills a few to gain a
    // block.
    llvm::SmallVector<mlir::Attribute> limits{
        code.getStrArrayAttr({"nvvm.maxntid", std::to_string(launch.block[0])}),
        code.getStrArrayAttr({"nvvm.minctasm", std::to_string(needs.resident_blocks)})};
    // The size is then part of the PTX, and an ordinary launch makes the clusters.
    if (needs.cluster_blocks > 1)
      limits.push_back(
          code.getStrArrayAttr({"nvvm.cluster_dim", std::to_string(needs.cluster_blocks) + ",1,1"}));
    function.setPassthroughAttr(code.getArrayAttr(limits));
    launch.shared_bytes = needs.shared_bytes;
  }

  void prepare(llvm::Module& module, const KernelCode& launch) const override {
    if (llvm::any_of(module,
                     [](const llvm::Function& function) { return function.getName().starts_with("__nv_"); }))
      link_libdevice(module);
    for (llvm::GlobalValue& value : module.global_values()) {
      if (!value.isDeclaration() && value.getName() != launch.name)
        value.setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }

  void assemble(std::vector<std::string> code, Program& program) const override {
    program.arch = arch_;
    for (size_t i = 0; i < code.size(); ++i) program.kernels[i].ptx = std::move(code[i]);
  }

 private:
  bool has_clusters() const { return arch_number(arch_) >= kFirstArchWithClusters; }

  std::string arch_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const std::string& arch) {
  return std::make_unique<CudaBackend>(arch);
}

}  // namespace cutline::codegen
