#include "kix/Dialect/Kix/KixDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include "kix/Dialect/Kix/KixDialect.cpp.inc"

void kix::KixDialect::initialize() {
  registerAttributesAndTypes();
  registerProblemOps();
  registerWrittenOps();
  registerCoreOps();
}
