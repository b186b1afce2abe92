#pragma once

#include "kix/Dialect/Tile/TileOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace kix::tile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "kix/Dialect/Tile/TilePasses.h.inc"

} // namespace kix::tile
