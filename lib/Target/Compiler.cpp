#include "kix/Target/Compiler.h"

#include "Compilation.h"
#include "Scratch.h"

#include "kix/Target/Pipeline.h"
#include "kix/Target/TileToProgram.h"
#include "kix/Transforms/Frontend.h"

using namespace mlir;

namespace kix {

struct Problem::State {
  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
  ProblemOp written;
  /// The latest, since a tuner tries many schedules at the same axes.
  std::optional<CoreProblem> core;

  Compilation start(const CompileOptions &options, const Schedule &partial) {
    if (!core || core->axes != options.axes)
      core = CoreProblem::of(written, options.axes);
    return {*core, options, partial};
  }
};

Problem Problem::load(const Path &file) { return parse(readText(file), file.string()); }

Problem Problem::parse(const std::string &text, const std::string &origin) {
  Problem problem;
  problem.state = std::make_shared<State>();
  State &state = *problem.state;
  DialectRegistry registry;
  registerCompiler(registry);
  state.context.appendDialectRegistry(registry);
  state.context.loadDialect<KixDialect, tile::TileDialect>();
  state.context.printOpOnDiagnostic(false);
  state.module = parseModule(text, origin, state.context);

  Diagnostics diagnostics(state.context);
  FailureOr<ProblemOp> written = findProblem(*state.module);
  diagnostics.require(written);
  state.written = *written;
  return problem;
}

std::string Problem::name() const { return state->written.getProblemName().str(); }

Axes Problem::axes() const { return axesOf(state->written); }

std::map<std::string, AxisUse> Problem::axisUses() const {
  std::set<std::string> accumulating = accumulatingAxes(state->written);
  std::map<std::string, AxisUse> uses;
  for (const auto &[axis, value] : axes())
    uses[axis].accumulates = accumulating.contains(axis);
  return uses;
}

bool Problem::hasGraph() const { return state->written.getBody()->getOps<CoreOp>().empty(); }

Graph Problem::graph(const Axes &overrides) const {
  Diagnostics diagnostics(state->context);
  OwningOpRef<ProblemOp> problem = state->written.clone();
  diagnostics.require(specialize(*problem, overrides));
  FailureOr<Graph> graph = exportGraph(*problem);
  diagnostics.require(graph);
  return std::move(*graph);
}

Schedule Problem::complete(const CompileOptions &options, const Schedule &partial) const {
  return state->start(options, partial).schedule();
}

SearchSpace Problem::searchSpace(const CompileOptions &options, const Schedule &partial) const {
  return state->start(options, partial).searchSpace();
}

std::string Problem::tileIr(const CompileOptions &options, const Schedule &partial) const {
  return printModule(*state->start(options, partial).emit(std::nullopt));
}

Compiled Problem::compile(const CompileOptions &options, const Schedule &partial,
                          const std::optional<std::string> &region) const {
  Compilation compilation = state->start(options, partial);
  OwningOpRef<ModuleOp> tiles = compilation.emit(region);
  TileArtifacts artifacts{.wantLlvm = options.keepLlvm, .wantCubin = options.runPtxas};
  Program program = compileTileModule(*tiles, options.gpu, &artifacts);
  compilation.restorePortTypes(program);
  reuseScratch(program);
  return {std::move(program), compilation.schedule(), std::move(artifacts.launchRegions),
          std::move(artifacts.llvm)};
}

} // namespace kix
