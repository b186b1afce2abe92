#include "kix/Transforms/Frontend.h"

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

} // namespace

void registerFrontendPasses() {
  PassRegistration<SpecializePass>();
  PassRegistration<DecomposePass>();
}

} // namespace kix
