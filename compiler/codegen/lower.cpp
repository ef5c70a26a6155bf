#include "compiler/codegen/lower.h"

#include <mutex>

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/LLVMCommon/ConversionTarget.h>
#include <mlir/Conversion/LLVMCommon/TypeConverter.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/UBToLLVM/UBToLLVM.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/UB/IR/UBOps.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include "runtime/error.h"

namespace cutline::codegen {
namespace {

const llvm::Target& find_target(const llvm::Triple& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target) throw SystemError("LLVM cannot compile for {}: {}", triple.str(), error);
  return *target;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Processor& processor) {
  const llvm::Triple triple(processor.triple);
  llvm::TargetOptions options;
  // Whether a multiply and an add fuse must not depend on which kernel they meet in.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      find_target(triple).createTargetMachine(triple, processor.name, "", options, llvm::Reloc::PIC_));
}

bool convert_to_llvm_dialect(mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::ub::populateUBToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*context);
  target.addLegalOp<mlir::ModuleOp>();
  return mlir::succeeded(mlir::applyFullConversion(module, target, std::move(patterns)));
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  // The kernels come vectorised, in an order of summation that must stay.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.SLPVectorization = tuning.LoopInterleaving = false;
  llvm::PassBuilder builder(&machine, tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(module, modules);
}

}  // namespace

std::unique_ptr<mlir::MLIRContext> make_context() {
  auto context = std::make_unique<mlir::MLIRContext>(mlir::MLIRContext::Threading::DISABLED);
  context->loadDialect<mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect, mlir::LLVM::LLVMDialect,
                       mlir::math::MathDialect, mlir::scf::SCFDialect, mlir::ub::UBDialect,
                       mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(*context);
  mlir::registerLLVMDialectTranslation(*context);
  return context;
}

bool is_known_processor(const Processor& processor) {
  const llvm::Triple triple(processor.triple);
  const std::unique_ptr<llvm::MCSubtargetInfo> info(
      find_target(triple).createMCSubtargetInfo(triple, "", ""));
  return info->isCPUStringValid(processor.name);
}

std::string lower_to_machine_code(mlir::ModuleOp module, const Backend& backend, const KernelCode& launch,
                                  std::string* llvm_text) {
  std::string diagnostics;
  const mlir::ScopedDiagnosticHandler handler(
      module.getContext(), [&](mlir::Diagnostic& diagnostic) { diagnostics += diagnostic.str() + "; "; });
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> lowered;
  if (mlir::succeeded(mlir::verify(module)) && convert_to_llvm_dialect(module))
    lowered = mlir::translateModuleToLLVMIR(module, context, launch.name);
  if (!lowered) fail_internally(fmt::format("kernel {} does not lower: {}", launch.name, diagnostics));

  const Processor processor = backend.processor();
  const std::unique_ptr<llvm::TargetMachine> machine = make_target_machine(processor);
  lowered->setTargetTriple(machine->getTargetTriple());
  lowered->setDataLayout(machine->createDataLayout());
  backend.prepare(*lowered, launch);
  optimize(*lowered, *machine);
  if (llvm_text) llvm::raw_string_ostream(*llvm_text) << *lowered;

  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  const auto kind =
      processor.writes_assembly ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  ensure(!machine->addPassesToEmitFile(passes, stream, nullptr, kind),
         "LLVM cannot write code for the target");
  passes.run(*lowered);
  return std::string(code);
}

}  // namespace cutline::codegen
