#ifndef KIX_DIALECT_TD
#define KIX_DIALECT_TD

include "mlir/IR/OpBase.td"

def Kix_Dialect : Dialect {
  let name = "kix";
  let cppNamespace = "::kix";
  let summary = "Tensor programs, as written and as decomposed";
  let description = [{
    The dialect has two levels. The ops of `KixOps.td` state a problem as PyTorch eager runs it,
    with named axes. Specialisation fixes the axes, and decomposition turns each op into the core
    ops of `CoreOps.td`, whose scalar bodies read tensors through affine index maps.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
  private:
    void registerAttributesAndTypes();
    void registerProblemOps();
    void registerWrittenOps();
    void registerCoreOps();

  public:
  }];
}

class Kix_Op<string mnemonic, list<Trait> traits = []> : Op<Kix_Dialect, mnemonic, traits>;

#endif // KIX_DIALECT_TD
