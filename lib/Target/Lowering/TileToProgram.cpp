#include "kix/Target/TileToProgram.h"

#include "KernelLowering.h"
#include "Nvptx.h"

#include "kix/Target/Compiler.h"
#include "kix/Target/Ptxas.h"
#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace kix {
namespace {

LogicalResult runTilePasses(ModuleOp module) {
  PassManager passes(module.getContext());
  passes.addPass(tile::createSplitArithmetic());
  passes.addPass(tile::createPipelineDots());
  passes.addPass(tile::createPersist());
  passes.addPass(createCSEPass());
  passes.addPass(tile::createDeriveSync());
  return passes.run(module);
}

Role roleOf(tile::BufferRole role) {
  // In the order of tile::BufferRole.
  constexpr Role kRoles[] = {Role::Input, Role::Parameter, Role::State, Role::Output,
                             Role::Scratch};
  return kRoles[static_cast<size_t>(role)];
}

OwningOpRef<ModuleOp> createTargetModule(Location location) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(location);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, module->getBody());
  LLVM::GlobalOp::create(builder, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                         /*isConstant=*/false, LLVM::Linkage::External,
                         lowering::kSharedMemorySymbol, Attribute(), /*alignment=*/1024,
                         /*addrSpace=*/3);
  return module;
}

void appendLaunches(tile::KernelOp kernel, const Launch &launch, Program &program,
                    TileArtifacts &artifacts) {
  for (uint64_t step = 0; step < kernel.getSteps().value_or(1); ++step) {
    Launch &added = program.launches.emplace_back(launch);
    added.overlap = program.launches.size() > 1;
    if (kernel.getSteps())
      added.args.emplace_back(static_cast<int32_t>(step));
    artifacts.launchRegions.push_back(kernel.getRegionKey().value_or("").str());
  }
}

} // namespace

void registerTileCompiler(DialectRegistry &registry) {
  registry.insert<tile::TileDialect, cf::ControlFlowDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

void registerTilePasses() { tile::registerTilePasses(); }

Program compileTileModule(ModuleOp module, const Gpu &gpu, TileArtifacts *artifacts) {
  TileArtifacts unwanted;
  TileArtifacts &made = artifacts ? *artifacts : unwanted;
  MLIRContext *context = module.getContext();
  context->loadDialect<LLVM::LLVMDialect, NVVM::NVVMDialect, cf::ControlFlowDialect>();
  std::string errors;
  ScopedDiagnosticHandler collect(context, [&](Diagnostic &diagnostic) {
    if (errors.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error) {
      llvm::raw_string_ostream stream(errors);
      if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
        stream << place.getFilename().getValue() << ":" << place.getLine() << ":"
               << place.getColumn() << ": ";
      stream << diagnostic;
    }
  });
  if (failed(runTilePasses(module)))
    throw InputError(errors);

  Program program;
  for (tile::BufferOp buffer : module.getOps<tile::BufferOp>())
    program.buffers.push_back({buffer.getSymName().str(),
                               lowering::dtypeOf(buffer.getElementType()), buffer.getShape().vec(),
                               roleOf(buffer.getRole())});

  OwningOpRef<ModuleOp> target = createTargetModule(module.getLoc());
  SymbolTable buffers(module);
  SymbolTable functions(*target);
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    bool follows = !program.launches.empty() || kernel.getSteps();
    FailureOr<Launch> launch = lowering::KernelLowering(kernel, buffers, functions, follows).run();
    if (failed(launch))
      throw InputError(errors);
    if (launch->shared > gpu.sharedBytesPerCta)
      throw IllegalSchedule("kernel ", launch->kernel, " needs ", launch->shared,
                            " bytes of shared memory, but ", gpu.name, " has ",
                            gpu.sharedBytesPerCta);
    appendLaunches(kernel, *launch, program, made);
  }

  FailureOr<std::string> ptx =
      lowering::translateToPtx(*target, made.wantLlvm ? &made.llvm : nullptr);
  if (failed(ptx))
    throw InputError(errors);
  program.ptx = std::move(*ptx);
  assemble(program);
  return program;
}

} // namespace kix
