// kix-opt runs passes on kix's dialects, as mlir-opt does, or with --emit the whole compiler.
#include "Emit.h"

#include "kix/Support/Limits.h"
#include "kix/Target/Pipeline.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

namespace cl = llvm::cl;

namespace kix {
namespace {

struct Arguments {
  cl::OptionCategory category{"kix-opt options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("FILE"), cl::init("-"), cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("Where to write"), cl::value_desc("OUT"), cl::init("-"),
                              cl::cat(category)};
  cl::opt<Product> product{
      "emit", cl::desc("Compile a problem or tile IR to"), cl::cat(category),
      cl::values(clEnumValN(Product::Tile, "tile", "the tile dialect"),
                 clEnumValN(Product::Llvm, "llvm", "optimised LLVM IR"),
                 clEnumValN(Product::Ptx, "ptx", "PTX for sm_90a"),
                 clEnumValN(Product::Cubin, "cubin", "machine code"),
                 clEnumValN(Product::Case, "case", "a folder for kix-sim and kix-run"))};
  cl::list<std::string> axes{"set", cl::desc("Give an axis another value"),
                             cl::value_desc("AXIS=VALUE"), cl::cat(category)};
  cl::opt<std::string> precision{"precision", cl::desc("eager (default), fp32 or tf32"),
                                 cl::init("eager"), cl::cat(category)};
  cl::opt<std::string> target{"target", cl::desc("h100-sxm (default) or h100-pcie"),
                              cl::init("h100-sxm"), cl::cat(category)};
  cl::opt<std::string> schedule{"schedule",
                                cl::desc("Use this, not the recorded winner or the default"),
                                cl::value_desc("FILE"), cl::cat(category)};
  cl::opt<std::string> store{"store", cl::desc("Where winners are recorded (default: .kix)"),
                             cl::value_desc("DIR"), cl::cat(category)};
};

Axes parseAxes(const Arguments &arguments) {
  Axes axes;
  for (llvm::StringRef setting : arguments.axes) {
    auto [name, value] = setting.split('=');
    if (name.empty() || value.getAsInteger(10, axes[name.str()]))
      throw InputError("--set expects AXIS=INTEGER, got '", setting.str(), "'");
  }
  return axes;
}

std::optional<Path> pathOf(const cl::opt<std::string> &option) {
  return option.getNumOccurrences() > 0 ? std::optional<Path>(option.getValue()) : std::nullopt;
}

/// Each of kix-opt's two jobs would ignore the other's options.
void refuseIgnoredOptions(const Arguments &arguments) {
  bool emits = arguments.product.getNumOccurrences() > 0;
  for (const auto &[name, option] : cl::getRegisteredOptions()) {
    if (option->getNumOccurrences() == 0 || option == &arguments.output)
      continue;
    bool isOwn = llvm::is_contained(option->Categories, &arguments.category);
    if (isOwn != emits)
      throw InputError(option->ArgStr.empty() ? "a pass" : "--" + name.str(),
                       emits ? " cannot go with --emit" : " needs --emit");
  }
}

int runPasses(const Arguments &arguments, mlir::DialectRegistry &registry) {
  auto [text, origin] = readSource(arguments.input);
  limits::checkMlirText(text, origin);
  std::unique_ptr<llvm::MemoryBuffer> input = llvm::MemoryBuffer::getMemBuffer(text, origin);
  // A file is written only after success, so a failure leaves an earlier one as it is.
  std::string printed;
  llvm::raw_string_ostream held(printed);
  bool toFile = arguments.output != "-";
  if (failed(mlir::MlirOptMain(toFile ? static_cast<llvm::raw_ostream &>(held) : llvm::outs(),
                               std::move(input), registry,
                               mlir::MlirOptMainConfig::createFromCLOptions())))
    return kBadInput;
  if (toFile)
    writeFile(arguments.output.getValue(), printed);
  return kSuccess;
}

int run(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registerCompiler(registry);
  registerCompilerPasses();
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
  refuseIgnoredOptions(arguments);
  if (arguments.product.getNumOccurrences() == 0)
    return runPasses(arguments, registry);
  CompileOptions options{parseAxes(arguments), parsePrecision(arguments.precision.getValue()),
                         findGpu(arguments.target), arguments.product == Product::Llvm};
  emit({arguments.product, arguments.input, arguments.output, options, pathOf(arguments.schedule),
        pathOf(arguments.store)});
  return kSuccess;
}

} // namespace
} // namespace kix

int main(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  return kix::runTool("kix-opt", [&] { return kix::run(argc, argv); });
}
