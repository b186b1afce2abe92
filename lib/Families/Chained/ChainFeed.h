#pragma once

#include "ChainWalk.h"

namespace kix::contraction {

/// Where the terms of a chain's operands lie. Making them emits any packing kernels.
struct ChainOperands {
  ChainOperands(const ChainedPlan &plan, TileProgram &program)
      : queries(program, "queries", plan.queries), keys(program, "keys", plan.keys),
        values(program, "values", plan.values) {}

  ChainOperand queries;
  ChainOperand keys;
  ChainOperand values;
};

/// A chain's rings, and the producer that fills them. Where the queries stay for a whole tile, one
/// slot has all that a step multiplies: keys, scales and values.
class ChainFeed {
public:
  ChainFeed(const ChainedPlan &plan, const ChainOperands &operands, const ChainWalk &walk,
            Builder &b);

  void produceTile();
  /// Frees the slots of blocks that only a tile's later strips see.
  void skipBlocks(mlir::Value count);

  mlir::Value queryRing;
  /// After the terms, its slots have the scales of the keys and of the values.
  mlir::Value keyRing;
  mlir::Value valueRing;
  int64_t firstValuePart = 0;

private:
  void send(mlir::Value ring, llvm::function_ref<void(mlir::Value slot)> fill);
  void sendQueries(mlir::Value stage);
  void copyKeys(mlir::Value slot, mlir::Value block, mlir::Value stage);
  void copyScales(mlir::Value slot, mlir::Value block);
  void copyValues(mlir::Value slot, mlir::Value block);

  const ChainedPlan &plan;
  const ChainOperands &operands;
  const ChainWalk &walk;
  Builder &b;
  mlir::Value firstStrip;
};

} // namespace kix::contraction
