// kix-opt runs passes on kix's dialects, as mlir-opt does.
#include "kix/Dialect/Kix/KixDialect.h"
#include "kix/Dialect/Tile/TileOps.h"
#include "kix/Support/Error.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

namespace cl = llvm::cl;

namespace kix {
namespace {

struct Arguments {
  cl::OptionCategory category{"kix-opt options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("FILE"), cl::init("-"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Where to write"), cl::value_desc("OUT"), cl::init("-"),
                              cl::cat(category)};
};

int runPasses(const Arguments &arguments, mlir::DialectRegistry &registry) {
  std::string reason;
  std::unique_ptr<llvm::MemoryBuffer> input = mlir::openInputFile(arguments.input, &reason);
  if (!input)
    throw InputError(reason);
  std::unique_ptr<llvm::ToolOutputFile> output = mlir::openOutputFile(arguments.output, &reason);
  if (!output)
    throw InputError(reason);
  if (failed(mlir::MlirOptMain(output->os(), std::move(input), registry,
                               mlir::MlirOptMainConfig::createFromCLOptions())))
    return kBadInput;
  output->keep();
  return kSuccess;
}

int run(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<KixDialect, tile::TileDialect>();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  mlir::MlirOptMainConfig::registerCLOptions(registry);
  mlir::registerAsmPrinterCLOptions();
  mlir::registerMLIRContextCLOptions();
  mlir::registerPassManagerCLOptions();

  Arguments arguments;
  if (!cl::ParseCommandLineOptions(argc, argv, "Compiles kix problems and tile IR\n",
                                   &llvm::errs()))
    return kBadInput;
  return runPasses(arguments, registry);
}

} // namespace
} // namespace kix

int main(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  return kix::runTool("kix-opt", [&] { return kix::run(argc, argv); });
}
