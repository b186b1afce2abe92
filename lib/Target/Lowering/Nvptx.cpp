#include "Nvptx.h"

#include "kix/Target/Ptxas.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr llvm::StringLiteral kLibdeviceCleanup =
    "sroa,instcombine<no-verify-fixpoint>,simplifycfg";
/// In a function that is cheaper without its branches.
constexpr unsigned kMostFlatInstructions = 64;

// The lowering has already chosen vectors, unrolling and the form of addresses, so this only
// inlines libdevice, cleans up and hoists. It takes a fraction of the time of -O2.
constexpr llvm::StringLiteral kOptimizations =
    "always-inline,globaldce,"
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse,instcombine<no-verify-fixpoint>,simplifycfg,adce)";

LogicalResult convertToLlvmDialect(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<ModuleOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

std::unique_ptr<llvm::TargetMachine> createMachine() {
  static const llvm::Triple triple("nvptx64-nvidia-cuda");
  static const llvm::Target *target = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string unused;
    return llvm::TargetRegistry::lookupTarget(triple, unused);
  }();
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = false;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, "sm_90a", "+ptx87", options, std::nullopt));
}

bool isLibdevice(const llvm::Function &function) { return function.getName().starts_with("__nv_"); }

LogicalResult linkLibdevice(llvm::Module &module, Location location) {
  if (llvm::none_of(module, isLibdevice))
    return success();
  std::string path = findLibdevice();
  llvm::SMDiagnostic failure;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, failure, module.getContext());
  if (!library)
    return emitError(location) << "cannot read libdevice at " << path
                               << " (set KIX_LIBDEVICE): " << failure.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    return emitError(location) << "cannot link " << path;
  for (llvm::Function &function : module) {
    if (function.isIntrinsic() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    if (function.isDeclaration()) {
      if (isLibdevice(function))
        return emitError(location) << "libdevice has no " << function.getName();
      continue;
    }
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.removeFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::AlwaysInline);
  }
  return success();
}

bool isHarmless(const llvm::Instruction &instruction) {
  // LLVM does not mark all of the card's arithmetic, such as ex2, as speculatable.
  const auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  return llvm::isSafeToSpeculativelyExecute(&instruction) ||
         (call && call->getType()->isFloatingPointTy() && call->doesNotAccessMemory());
}

/// Computes both sides of each branch, so that simplifycfg leaves selects. A branch for each of a
/// thread's values would keep them from overlapping, and a warp takes both sides anyway.
void speculate(llvm::Function &function) {
  SmallVector<std::pair<const llvm::BasicBlock *, const llvm::BasicBlock *>> loops;
  llvm::FindFunctionBackedges(function, loops);
  if (!loops.empty() || function.getInstructionCount() > kMostFlatInstructions)
    return;
  llvm::DominatorTree dominators(function);
  for (llvm::BasicBlock *block : llvm::ReversePostOrderTraversal<llvm::Function *>(&function)) {
    llvm::DomTreeNode *above = dominators.getNode(block)->getIDom();
    if (!above)
      continue;
    llvm::Instruction *branch = above->getBlock()->getTerminator();
    auto isReady = [&](llvm::Value *operand) { return dominators.dominates(operand, branch); };
    for (llvm::Instruction &instruction : llvm::make_early_inc_range(*block))
      if (isHarmless(instruction) && llvm::all_of(instruction.operands(), isReady))
        instruction.moveBefore(branch->getIterator());
  }
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  auto run = [&](StringRef pipeline) {
    llvm::ModulePassManager passes;
    llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
    passes.run(module, modules);
  };

  run("nvvm-reflect");
  llvm::FunctionPassManager cleanup, flattening;
  llvm::cantFail(builder.parsePassPipeline(flattening, "simplifycfg"));
  llvm::cantFail(builder.parsePassPipeline(cleanup, kLibdeviceCleanup));
  for (llvm::Function &function : module) {
    if (function.isDeclaration() || !isLibdevice(function))
      continue;
    cleanup.run(function, functions);
    speculate(function);
    functions.invalidate(function, llvm::PreservedAnalyses::none());
    // At once, or instcombine would sink the instructions again.
    flattening.run(function, functions);
  }
  run(kOptimizations);
}

} // namespace

FailureOr<std::string> translateToPtx(ModuleOp module, std::string *llvmText) {
  if (failed(convertToLlvmDialect(module)))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> ir = translateModuleToLLVMIR(module, context, "kix");
  if (!ir)
    return failure();
  std::unique_ptr<llvm::TargetMachine> machine = createMachine();
  ir->setTargetTriple(machine->getTargetTriple());
  ir->setDataLayout(machine->createDataLayout());
  if (failed(linkLibdevice(*ir, module.getLoc())))
    return failure();
  optimize(*ir, *machine);
  if (llvmText)
    llvm::raw_string_ostream(*llvmText) << *ir;

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager codegen;
  if (machine->addPassesToEmitFile(codegen, stream, nullptr, llvm::CodeGenFileType::AssemblyFile))
    return module.emitError("LLVM cannot write PTX");
  codegen.run(*ir);
  return std::string(ptx);
}

} // namespace kix::lowering
