// The passes from a problem as written to core ops. Each first runs those that it needs.

#ifndef KIX_FRONTEND_PASSES_TD
#define KIX_FRONTEND_PASSES_TD

include "mlir/Pass/PassBase.td"

def Specialize : Pass<"kix-specialize", "::mlir::ModuleOp"> {
  let summary = "Fixes a problem's axes, and infers every tensor's type";
  let options = [ListOption<"settings", "set", "std::string", "AXIS=VALUE,...">];
}

def Decompose : Pass<"kix-decompose", "::mlir::ModuleOp"> {
  let summary = "Replaces a problem's written ops by core ops";
}

def PrintWork : Pass<"kix-print-work", "::mlir::ModuleOp"> {
  let summary = "Prints as JSON the bytes of ports that core ops touch, and their products' FLOPs";
}

#endif // KIX_FRONTEND_PASSES_TD
