// The tile-to-tile passes, in the order in which they run. All families share them.

#ifndef KIX_TILE_PASSES_TD
#define KIX_TILE_PASSES_TD

include "mlir/Pass/PassBase.td"

def MergePreparations : Pass<"tile-merge-preparations", "::mlir::ModuleOp"> {
  let summary = "Runs the kernels that read only parameters as one launch, ahead of the others";
  let description = [{
    Such kernels pack weights. Each is too small to fill the card, and a network has one before every
    layer. A kernel moves if it has no roles, loads only parameters, and stores only to scratch that no
    earlier kernel touches. Those with equal numbers of warps become branches of one kernel.
  }];
}

def MergeIndependent : Pass<"tile-merge-independent", "::mlir::ModuleOp"> {
  let summary = "Runs small kernels that do not depend on each other as one launch";
  let description = [{
    They must have no roles and equal numbers of warps. The launch takes the place of the last, so no
    kernel up to there may touch what an earlier one stores, or store what it loads. Examples are the
    kernels that pack attention's queries, keys and values, and the output layers of a loop's steps.
  }];
}

def SplitArithmetic : Pass<"tile-split-arithmetic", "::mlir::ModuleOp"> {
  let summary = "Expands splits into roundings, and products into dots";
  let description = [{
    A product of two-term operands becomes three dots, the two small ones first so that the tensor
    cores' truncation takes less from them. Products that add to each other share one await, and
    products side by side all start before the first is awaited.
  }];
}

def PipelineDots : Pass<"tile-pipeline-dots", "::mlir::ModuleOp"> {
  let summary = "Overlaps and promotes the products of a summation loop";
  let description = [{
    Rewrites each `scf.for` that has one of the attributes below. It must count from 0 to a constant
    by 1, carry one sum, and end with the await of that sum and then its releases.

    - `tile.overlap`: a trip's products start before the previous trip's are awaited and released.
      Operands must be in shared memory, since the next trip would overwrite registers in use.
    - `tile.promote = P`: the tensor cores truncate as they accumulate, so every P trips their sum
      is added to an f32 total and starts afresh. This changes the rounding.
  }];
}

def Persist : Pass<"tile-persist", "::mlir::ModuleOp"> {
  let summary = "Makes the CTAs of a kernel with `ctas` loop over its jobs";
  let description = [{
    Each role gets its own loop, so a producer loads for the next job during this one's epilogue.

    A kernel with the attribute `queue = @counter` draws every job but each CTA's first from that i32
    buffer, which an earlier kernel has set to zero. Its loops name the counter as their `buffer`.
  }];
}

def DeriveSync : Pass<"tile-derive-sync", "::mlir::ModuleOp"> {
  let summary = "Derives arrival counts, byte counts, fences, commit groups and wait depths";
  let description = [{
    Fills in every attribute that the asynchronous ops call derived. It refuses a ring that does not
    lead from one role to another, and a release that may overtake a product of its slot.
  }];
}

#endif // KIX_TILE_PASSES_TD
