#include "kix/Target/Pipeline.h"
#include "kix/Families/TensorFamilies.h"

#include "kix/Families/Family.h"
#include "kix/Target/TileToProgram.h"
#include "kix/Transforms/Frontend.h"
#include "kix/Transforms/Graph.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;

namespace kix {
namespace {

/// A step of Graph.h, on each problem of a module, which it first decomposes if need be.
template <typename Derived>
struct GraphPass : PassWrapper<Derived, OperationPass<ModuleOp>> {
  GraphPass() = default;
  GraphPass(const GraphPass &other) : PassWrapper<Derived, OperationPass<ModuleOp>>(other) {}

  void runOnOperation() override {
    ModuleOp module = this->getOperation();
    Knobs scheduled;
    for (StringRef setting : settings) {
      auto [name, text] = setting.split('=');
      Json value = Json::parse(text.str(), nullptr, /*allow_exceptions=*/false);
      if (std::optional<std::string> defect = GraphChoices::defectOf(name.str(), value)) {
        emitError(module.getLoc(), *defect);
        return this->signalPassFailure();
      }
      scheduled[name.str()] = value;
    }
    for (ProblemOp problem : module.getOps<ProblemOp>()) {
      if (!problem.getBody()->template getOps<FusedOp>().empty()) {
        problem.emitError("the problem is fused already");
        return this->signalPassFailure();
      }
      if (failed(specialize(problem, {})) || failed(decompose(problem)))
        return this->signalPassFailure();
      GraphChoices choices(scheduled);
      Derived::transform(problem, choices);
    }
  }

  Pass::ListOption<std::string> settings{*this, "choose", llvm::cl::desc("CHOICE=VALUE,...")};
};

struct SimplifyPass : GraphPass<SimplifyPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SimplifyPass)
  StringRef getArgument() const override { return "kix-simplify"; }
  StringRef getDescription() const override {
    return "Simplify core ops' bodies, inline views and maps needed once, and remove dead ops";
  }
  static void transform(ProblemOp problem, GraphChoices &) { simplifyGraph(problem); }
};

struct RewritePass : GraphPass<RewritePass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RewritePass)
  StringRef getArgument() const override { return "kix-rewrite"; }
  StringRef getDescription() const override {
    return "Simplify, then move sums before contractions and unroll small folds";
  }
  static void transform(ProblemOp problem, GraphChoices &choices) {
    simplifyGraph(problem);
    rewriteGraph(problem, choices);
  }
};

struct FusePass : GraphPass<FusePass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FusePass)
  StringRef getArgument() const override { return "kix-fuse"; }
  StringRef getDescription() const override {
    return "Simplify and rewrite, then group core ops into regions with prologues and epilogues";
  }
  static void transform(ProblemOp problem, GraphChoices &choices) {
    RewritePass::transform(problem, choices);
    fuseGraph(problem, choices, canChain);
  }
};

} // namespace

void registerCompiler(DialectRegistry &registry) {
  registry.insert<KixDialect>();
  registerTileCompiler(registry);
}

void registerCompilerPasses() {
  registerFrontendPasses();
  PassRegistration<SimplifyPass>();
  PassRegistration<RewritePass>();
  PassRegistration<FusePass>();
  registerTilePasses();
}

Diagnostics::Diagnostics(MLIRContext &context)
    : handler(&context, [this](Diagnostic &diagnostic) {
        if (!firstError.empty() || diagnostic.getSeverity() != DiagnosticSeverity::Error)
          return;
        if (auto place = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
          firstError =
              concat(place.getFilename().str(), ":", place.getLine(), ":", place.getColumn(), ": ");
        firstError += diagnostic.str();
      }) {}

void Diagnostics::require(LogicalResult result) const {
  if (failed(result))
    throw InputError(firstError);
}

OwningOpRef<ModuleOp> parseModule(const std::string &text, const std::string &origin,
                                  MLIRContext &context) {
  Diagnostics diagnostics(context);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, &context, origin);
  diagnostics.require(success(static_cast<bool>(module)));
  return module;
}

std::string printModule(ModuleOp module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream);
  return text;
}

} // namespace kix
