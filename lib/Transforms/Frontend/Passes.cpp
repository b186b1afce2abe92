#include "kix/Transforms/Frontend.h"

#include "kix/Dialect/Kix/Access.h"
#include "kix/Support/Json.h"

#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace kix {

#define GEN_PASS_DECL
#define GEN_PASS_DEF_SPECIALIZE
#define GEN_PASS_DEF_DECOMPOSE
#define GEN_PASS_DEF_PRINTWORK
#include "kix/Dialect/Kix/FrontendPasses.h.inc"

namespace {

struct SpecializePass : impl::SpecializeBase<SpecializePass> {
  using Base::Base;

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
};

struct DecomposePass : impl::DecomposeBase<DecomposePass> {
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

struct PrintWorkPass : impl::PrintWorkBase<PrintWorkPass> {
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
