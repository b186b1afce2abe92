#include "kix/Target/TileToProgram.h"

#include "KernelLowering.h"
#include "Nvptx.h"

#include "kix/Support/Limits.h"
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
  passes.addPass(tile::createMergePreparations());
  passes.addPass(tile::createMergeIndependent());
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

/// What decides a kernel's code, which the names of its buffers do not.
struct Structure {
  std::vector<const void *> key;
  /// In the order of their first uses.
  llvm::SetVector<StringAttr> buffers;

  Structure(tile::KernelOp kernel, const SymbolTable &table) {
    DenseMap<Value, size_t> numbers;
    auto addNumber = [&](size_t number) { key.push_back(reinterpret_cast<const void *>(number)); };
    kernel->walk<WalkOrder::PreOrder>([&](Operation *op) {
      key.push_back(op->getName().getAsOpaquePointer());
      for (NamedAttribute attribute : op->getAttrDictionary()) {
        key.push_back(attribute.getName().getAsOpaquePointer());
        if (auto name = dyn_cast<FlatSymbolRefAttr>(attribute.getValue())) {
          buffers.insert(name.getAttr());
          addNumber(llvm::find(buffers, name.getAttr()) - buffers.begin());
          key.push_back(
              table.lookup<tile::BufferOp>(name.getAttr()).getType().getAsOpaquePointer());
        } else if (op != kernel || !isa<StringAttr>(attribute.getValue())) {
          key.push_back(attribute.getValue().getAsOpaquePointer());
        }
      }
      auto values = llvm::to_vector(llvm::concat<Value>(op->getOperands(), op->getResults()));
      for (Region &region : op->getRegions()) {
        addNumber(std::distance(region.op_begin(), region.op_end()));
        llvm::append_range(values, region.getArguments());
      }
      for (Value value : values) {
        addNumber(numbers.try_emplace(value, numbers.size()).first->second);
        key.push_back(value.getType().getAsOpaquePointer());
      }
    });
  }
};

/// A kernel that was lowered, and can be launched again on other buffers.
struct Lowered {
  Launch launch;
  llvm::SetVector<StringAttr> buffers;

  Launch launchOn(ArrayRef<StringAttr> others) const {
    Launch again = launch;
    auto rename = [&](std::string &name) {
      auto isNamed = [&](StringAttr buffer) { return buffer.getValue() == name; };
      name = others[llvm::find_if(buffers, isNamed) - buffers.begin()].str();
    };
    for (Argument &argument : again.args) {
      if (auto *pointer = std::get_if<BufferArgument>(&argument))
        rename(pointer->buffer);
      else if (auto *map = std::get_if<TensorMapArgument>(&argument))
        rename(map->buffer);
    }
    return again;
  }
};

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
  std::map<std::vector<const void *>, Lowered> lowered;
  for (tile::KernelOp kernel : module.getOps<tile::KernelOp>()) {
    Structure structure(kernel, buffers);
    if (auto same = lowered.find(structure.key); same != lowered.end()) {
      appendLaunches(kernel, same->second.launchOn(structure.buffers.getArrayRef()), program, made);
      continue;
    }
    bool follows = !program.launches.empty() || kernel.getSteps();
    FailureOr<Launch> launch = lowering::KernelLowering(kernel, buffers, functions, follows).run();
    if (failed(launch))
      throw InputError(errors);
    if (launch->shared > gpu.sharedBytesPerCta)
      throw IllegalSchedule("kernel ", launch->kernel, " needs ", launch->shared,
                            " bytes of shared memory, but ", gpu.name, " has ",
                            gpu.sharedBytesPerCta);
    if (kernel.getSteps().value_or(1) > limits::kLaunches - program.launches.size()) {
      emitError(kernel.getLoc()) << "the program would take more than " << limits::kLaunches
                                 << " launches";
      throw InputError(errors);
    }
    appendLaunches(kernel, *launch, program, made);
    if (follows)
      lowered.try_emplace(std::move(structure.key), *launch, std::move(structure.buffers));
  }
  try {
    validate(program);
  } catch (const InputError &error) {
    emitError(module.getLoc()) << "the program is too large: " << error.what();
    throw InputError(errors);
  }

  FailureOr<std::string> ptx =
      lowering::translateToPtx(*target, made.wantLlvm ? &made.llvm : nullptr);
  if (failed(ptx))
    throw InputError(errors);
  program.ptx = std::move(*ptx);
  if (made.wantCubin)
    assemble(program);
  return program;
}

} // namespace kix
