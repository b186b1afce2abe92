#include "kix/Target/Pipeline.h"

#include "Compilation.h"

#include "kix/Support/Limits.h"
#include "kix/Target/TileToProgram.h"
#include "kix/Transforms/Frontend.h"
#include "kix/Transforms/Graph.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"

#include <mutex>

using namespace mlir;

namespace kix {

#define GEN_PASS_DECL
#include "kix/Dialect/Kix/GraphPasses.h.inc"

#define GEN_PASS_DEF_SIMPLIFY
#define GEN_PASS_DEF_REWRITE
#define GEN_PASS_DEF_FUSE
#include "kix/Dialect/Kix/GraphPasses.h.inc"

namespace {

#define GEN_PASS_REGISTRATION
#include "kix/Dialect/Kix/GraphPasses.h.inc"

/// Runs a step of Graph.h on each problem of a module, which it first decomposes if need be.
LogicalResult transformProblems(ModuleOp module, ArrayRef<std::string> settings,
                                function_ref<void(ProblemOp, GraphChoices &)> transform) {
  Knobs scheduled;
  for (StringRef setting : settings) {
    auto [name, text] = setting.split('=');
    Json value = Json::parse(text.str(), nullptr, /*allow_exceptions=*/false);
    if (std::optional<std::string> defect = GraphChoices::defectOf(name.str(), value))
      return emitError(module.getLoc(), *defect);
    scheduled[name.str()] = value;
  }
  for (ProblemOp problem : module.getOps<ProblemOp>()) {
    if (!problem.getBody()->getOps<FusedOp>().empty())
      return problem.emitError("the problem is fused already");
    if (failed(specialize(problem, {})) || failed(decompose(problem)))
      return failure();
    GraphChoices choices(scheduled);
    simplifyGraph(problem);
    transform(problem, choices);
  }
  return success();
}

FusionTarget defaultTarget() {
  CompileOptions defaults;
  return fusionTargetOf(defaults.gpu, defaults.precision);
}

void rewrite(ProblemOp problem, GraphChoices &choices) {
  rewriteGraph(problem, choices, defaultTarget());
}

struct SimplifyPass : impl::SimplifyBase<SimplifyPass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(transformProblems(getOperation(), *settings, [](ProblemOp, GraphChoices &) {})))
      signalPassFailure();
  }
};

struct RewritePass : impl::RewriteBase<RewritePass> {
  using Base::Base;
  void runOnOperation() override {
    if (failed(transformProblems(getOperation(), *settings, rewrite)))
      signalPassFailure();
  }
};

struct FusePass : impl::FuseBase<FusePass> {
  using Base::Base;
  void runOnOperation() override {
    auto fuse = [](ProblemOp problem, GraphChoices &choices) {
      rewrite(problem, choices);
      fuseGraph(problem, choices, defaultTarget());
    };
    if (failed(transformProblems(getOperation(), *settings, fuse)))
      signalPassFailure();
  }
};

/// LLVM cannot unwind, and would abort with a stack dump.
void exitWhenOutOfMemory() {
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    std::fputs("kix: error: out of memory while compiling\n", stderr);
    std::_Exit(kBadInput);
  });
}

} // namespace

void registerCompiler(DialectRegistry &registry) {
  static std::once_flag once;
  std::call_once(once, exitWhenOutOfMemory);
  registry.insert<KixDialect>();
  registerTileCompiler(registry);
}

void registerCompilerPasses() {
  registerFrontendPasses();
  registerGraphPasses();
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
  limits::checkMlirText(text, origin);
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
