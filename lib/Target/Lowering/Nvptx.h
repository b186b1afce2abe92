#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace kix::lowering {

/// Turns a module of llvm.func kernels, which may hold arith, math and scf ops on scalars, into PTX
/// for sm_90a. `llvmText`, if given, receives the optimised LLVM IR.
mlir::FailureOr<std::string> translateToPtx(mlir::ModuleOp module, std::string *llvmText);

} // namespace kix::lowering
