// From tile IR to an assembled program.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Program/Program.h"

#include "mlir/IR/BuiltinOps.h"

namespace kix {

/// What a compile leaves on the way. The cubin is in the program.
struct TileArtifacts {
  bool wantLlvm = false;
  bool wantCubin = true;
  std::string llvm; ///< The optimised LLVM IR, if wanted.
  /// For each launch, the `region_key` of its kernel.
  std::vector<std::string> launchRegions;
};

void registerTileCompiler(mlir::DialectRegistry &registry);
void registerTilePasses();

/// Runs the tile passes on `module`, lowers it to PTX and assembles that. A spill is no error: it
/// shows in the launch's `localBytes`. Throws IllegalSchedule if a kernel does not fit the card,
/// AssemblyError, or InputError.
Program compileTileModule(mlir::ModuleOp module, const Gpu &gpu,
                          TileArtifacts *artifacts = nullptr);

} // namespace kix
