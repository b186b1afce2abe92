#ifndef KIX_ATTRIBUTES_TD
#define KIX_ATTRIBUTES_TD

include "kix/Dialect/Kix/KixDialect.td"
include "mlir/IR/AttrTypeBase.td"

def Kix_PendingType : TypeDef<Kix_Dialect, "Pending"> {
  let mnemonic = "pending";
  let summary = "a tensor, or a list of tensors, whose type specialisation has yet to infer";
}

def Kix_ExpressionAttr : AttrDef<Kix_Dialect, "Expression"> {
  let mnemonic = "expression";
  let summary = "an expression of axes";
  let description = [{
    With no arguments, the value of the axis `head`. Otherwise the operator or function `head`
    applied to numbers and further expressions: `+`, `-`, `*`, `/`, `sqrt`, `floor`, `ceil`,
    `min`, `max`, or `if(condition, then, else)`, where any value but zero is true.
    `/` is exact, so `n_embd / n_head` is an error as an extent unless it is whole.
  }];
  let parameters = (ins StringRefParameter<>:$head,
                        ArrayRefParameter<"::mlir::Attribute">:$arguments);
  let hasCustomAssemblyFormat = 1;
}

// Any number below may be an expression, and a list of one may be written without brackets.
// The typed accessors are for specialised ops, which hold plain numbers and full lists.
class Kix_Numeric<string test, string summary, string type, string read, string build>
    : Attr<CPred<"::kix::" # test # "($_self)">, summary> {
  let storageType = "::mlir::Attribute";
  let returnType = type;
  let convertFromStorage = "::kix::" # read # "($_self)";
  let constBuilderCall = "$_builder." # build # "($0)";
}

def Kix_Int : Kix_Numeric<"isNumber", "a number", "int64_t", "integerOf", "getI64IntegerAttr">;
def Kix_Real : Kix_Numeric<"isNumber", "a number", "double", "realOf", "getF64FloatAttr">;
def Kix_Ints : Kix_Numeric<"isNumberList", "a list of numbers", "::llvm::SmallVector<int64_t>",
                           "integersOf", "getI64ArrayAttr">;
def Kix_Reals : Kix_Numeric<"isNumberList", "a list of numbers", "::llvm::SmallVector<double>",
                            "realsOf", "getF64ArrayAttr">;

class Kix_IntOr<int value> : DefaultValuedAttr<Kix_Int, !cast<string>(value)>;
class Kix_RealOr<string value> : DefaultValuedAttr<Kix_Real, value>;
class Kix_IntsOr<int value>
    : DefaultValuedAttr<Kix_Ints, "::llvm::SmallVector<int64_t>{" # value # "}">;
class Kix_FlagOr<string value> : DefaultValuedAttr<BoolAttr, value>;
def Kix_Flag : Kix_FlagOr<"false">;

// The name of an element type: f32, f16, bf16, f64, bool, i8, u8, i16, i32 or i64.
defvar Kix_DType = StrAttr;

#endif // KIX_ATTRIBUTES_TD
