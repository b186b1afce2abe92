#pragma once

#include "mlir/IR/Dialect.h"

#include "kix/Dialect/Kix/KixDialect.h.inc"
