// The passes from core ops to fused regions, in the order in which they run. Each first specialises
// and decomposes a problem that is still as written, and runs the passes before it.

#ifndef KIX_GRAPH_PASSES_TD
#define KIX_GRAPH_PASSES_TD

include "mlir/Pass/PassBase.td"

class GraphPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let options = [ListOption<"settings", "choose", "std::string",
                            "Graph choices as in a schedule: LABEL:KIND=VALUE,...">];
}

def Simplify : GraphPass<"kix-simplify"> {
  let summary = "Makes the rewrites that never cost time";
  let description = [{
    Simplifies each body by the ranges of its indices. Inlines views, and maps of which no element
    is needed twice. Merges equal ops, narrows a contraction or a fold of which at most half is
    read, and removes dead ops. It makes no choice, and changes no rounding.
  }];
}

def Rewrite : GraphPass<"kix-rewrite"> {
  let summary = "Makes the rewrites that a schedule may choose";
  let description = [{
    - `recompute`: a cheap contraction runs twice, first for the statistics of a norm and then with
      the norm as its epilogue.
    - `hoist`: a sum of a contraction's results, scaled and shifted or not, becomes a contraction of
      a summed operand. An average pool thus moves before a convolution. Anything between the two
      that is not linear, padding included, prevents it, and so does a second user.
    - `unroll`: a fold of few terms, or a contraction with no use for tensor cores, becomes a map.

    All are exact algebra, and change only the order of additions.
  }];
}

def Fuse : GraphPass<"kix-fuse"> {
  let summary = "Groups core ops into regions that one kernel family compiles each";
  let description = [{
    Takes the ops in order. Each joins the region of a producer, is computed again in each of its
    consumers, or starts a region. Afterwards every op with elements is in a `kix.fused`, in the
    order of launch, and updates of states come last. docs/schedules.md lists the choices.
  }];
}

#endif // KIX_GRAPH_PASSES_TD
