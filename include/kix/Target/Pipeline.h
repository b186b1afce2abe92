// The compiler's dialects and passes, for tools that work on IR.
#pragma once

#include "kix/Target/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

namespace kix {

void registerCompiler(mlir::DialectRegistry &registry);
void registerCompilerPasses();

/// Turns the failures that MLIR reports, while this object lives, into exceptions.
class Diagnostics {
public:
  explicit Diagnostics(mlir::MLIRContext &context);

  /// On failure, throws an InputError with the first error and its place.
  void require(mlir::LogicalResult result) const;

private:
  std::string firstError;
  mlir::ScopedDiagnosticHandler handler;
};

/// Parses and verifies. Throws InputError.
mlir::OwningOpRef<mlir::ModuleOp> parseModule(const std::string &text, const std::string &origin,
                                              mlir::MLIRContext &context);

std::string printModule(mlir::ModuleOp module);

} // namespace kix
