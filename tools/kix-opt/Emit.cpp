#include "Emit.h"

#include "kix/Dialect/Tile/TileOps.h"
#include "kix/Records/Winner.h"
#include "kix/Target/Pipeline.h"
#include "kix/Target/TileToProgram.h"

#include <iostream>

namespace kix {
namespace {

void write(const EmitRequest &request, const std::string &bytes) {
  if (request.output != "-")
    return writeFile(request.output, bytes);
  if (!(std::cout << bytes << std::flush))
    throw Error("cannot write to standard output");
}

void write(const EmitRequest &request, const Program &program, const std::string &llvm) {
  if (request.product == Product::Case)
    writeCase(program, request.output);
  else if (request.product == Product::Llvm)
    write(request, llvm);
  else
    write(request, request.product == Product::Ptx ? program.ptx : program.cubin);
}

void emitTiles(const EmitRequest &request, mlir::ModuleOp module) {
  if (request.schedule || !request.options.axes.empty())
    throw InputError(request.input, " holds tile IR, which takes neither --set nor --schedule");
  if (request.product == Product::Tile)
    return write(request, printModule(module));
  TileArtifacts artifacts{.wantLlvm = request.options.keepLlvm};
  Program program = compileTileModule(module, request.options.gpu, &artifacts);
  write(request, program, artifacts.llvm);
}

/// The one asked for, else the recorded winner, else the default.
Schedule scheduleFor(const EmitRequest &request, const Problem &problem) {
  const CompileOptions &options = request.options;
  if (request.schedule) {
    try {
      return problem.complete(options, readSchedule(*request.schedule));
    } catch (const IllegalSchedule &error) {
      throw IllegalSchedule(request.schedule->string(), ": ", error.what());
    }
  }
  if (!problem.hasGraph())
    return {};
  std::optional<records::Winner> winner =
      records::findWinner(records::Store(request.store), problem.graph(options.axes),
                          options.precision, options.gpu.name);
  try {
    return winner ? problem.complete(options, winner->schedule) : Schedule();
  } catch (const IllegalSchedule &error) {
    std::cerr << "kix-opt: warning: using the default schedule, since the recorded winner "
              << winner->file.string() << " does not apply: " << error.what() << "\n";
    return {};
  }
}

void emitProblem(const EmitRequest &request, const Problem &problem) {
  Schedule schedule = scheduleFor(request, problem);
  if (request.product == Product::Tile)
    return write(request, problem.tileIr(request.options, schedule));
  Compiled compiled = problem.compile(request.options, schedule);
  std::set<std::string> warned;
  for (const Launch &launch : compiled.program.launches)
    if ((launch.localBytes != 0 || launch.wgmmaSerialized) && warned.insert(launch.kernel).second)
      std::cerr << "kix-opt: warning: ptxas "
                << (launch.wgmmaSerialized ? "serialised the wgmmas (C75)" : "spilled registers")
                << " of " << launch.kernel << "\n";
  write(request, compiled.program, compiled.llvm);
  if (request.product == Product::Case)
    writeJson(Path(request.output) / "schedule.json", toJson(compiled.schedule));
}

} // namespace

Source readSource(const std::string &input) {
  return input == "-" ? Source{readText("/dev/stdin"), "<stdin>"} : Source{readText(input), input};
}

void emit(const EmitRequest &request) {
  if (request.product == Product::Case && request.output == "-")
    throw InputError("--emit=case needs -o FOLDER");
  auto [text, origin] = readSource(request.input);

  mlir::DialectRegistry registry;
  registerCompiler(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  mlir::OwningOpRef<mlir::ModuleOp> module = parseModule(text, origin, context);
  if (module->getOps<tile::BufferOp>().empty() && module->getOps<tile::KernelOp>().empty())
    emitProblem(request, Problem::parse(text, origin));
  else
    emitTiles(request, *module);
}

} // namespace kix
