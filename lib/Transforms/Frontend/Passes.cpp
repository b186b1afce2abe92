#include "kix/Transforms/Frontend.h"

#include "kix/Dialect/Kix/Access.h"
#include "kix/Support/Json.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace kix {
namespace {

struct SpecializePass : PassWrapper<SpecializePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SpecializePass)

  SpecializePass() = default;
  SpecializePass(const SpecializePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "kix-specialize"; }
  StringRef getDescription() const override {
    return "Fix a problem's axes and infer every tensor's type";
  }

  void runOnOperation() override {
    Axes overrides;
    for (StringRef setting : settings) {
      auto [name, value] = setting.split('=');
      if (value.getAsInteger(10, overrides[name.str()])) {
        emitError(getOperation().getLoc()) << "expected AXIS=INTEGER, got '" << setting << "'";
        return signalPassFailure();
      }
    }
    for (ProblemOp problem : getOperation().getOps<ProblemOp>())
      if (failed(specialize(problem, overrides)))
        return signalPassFailure();
  }

  ListOption<std::string> settings{*this, "set", llvm::cl::desc("AXIS=VALUE,...")};
};

struct DecomposePass : PassWrapper<DecomposePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DecomposePass)

  StringRef getArgument() const override { return "kix-decompose"; }
  StringRef getDescription() const override {
    return "Replace a problem's written ops by core ops, specialising it first if need be";
  }

  void runOnOperation() override {
    for (ProblemOp problem : getOperation().getOps<ProblemOp>())
      if (failed(specialize(problem, {})) || failed(decompose(problem)))
        return signalPassFailure();
  }
};

/// The bytes of ports that are read or written, each once.
double portBytesOf(ProblemOp problem) {
  double total = 0;
  for (const ProblemPort &port : portsOf(problem)) {
    auto size = static_cast<double>(tensorBytesOf(port.value));
    double touched = port.role == Role::Output || port.updated ? size : 0;
    for (Operation *user : port.value.getUsers())
      if (auto read = dyn_cast<ReadOp>(user))
        touched += static_cast<double>(Access::of(read).footprint);
    total += std::min(touched, size);
  }
  return total;
}

Json workOf(ProblemOp problem) {
  double matmul = 0, convolution = 0;
  auto flops = [](Value result, int64_t length) {
    return 2 * static_cast<double>(elementsOf(result)) * static_cast<double>(length);
  };
  problem.walk([&](ContractOp op) {
    double &total = op.getProductClass() == ProductClass::Matmul ? matmul : convolution;
    total += flops(op.getResult(), productOf(op.getExtents()));
  });
  problem.walk([&](RecurOp op) {
    Value states = op.getResult(0);
    convolution += flops(states, static_cast<int64_t>(op.getGates()) * extentsOf(states).back());
  });
  return {{"bytes", portBytesOf(problem)},
          {"matmul_flops", matmul},
          {"convolution_flops", convolution}};
}

struct PrintWorkPass : PassWrapper<PrintWorkPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintWorkPass)

  StringRef getArgument() const override { return "kix-print-work"; }
  StringRef getDescription() const override {
    return "Print as JSON the bytes of ports that core ops touch, and their contractions' FLOPs";
  }

  void runOnOperation() override {
    for (ProblemOp problem : getOperation().getOps<ProblemOp>()) {
      if (failed(specialize(problem, {})) || failed(decompose(problem)))
        return signalPassFailure();
      llvm::outs() << workOf(problem).dump() << "\n";
    }
  }
};

} // namespace

void registerFrontendPasses() {
  PassRegistration<SpecializePass>();
  PassRegistration<DecomposePass>();
  PassRegistration<PrintWorkPass>();
}

} // namespace kix
