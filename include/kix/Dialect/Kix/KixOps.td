// The ops in which a problem is written. Each is close to one launch or one view of PyTorch eager,
// and means what its PyTorch namesake does unless it says otherwise.
//
// All are written as calls: `kix.conv(%x, %w, stride = 2)`, with `none` for an absent operand and
// the attribute `fn`, where there is one, before the brackets: `kix.pool max(%x, window = 2)`.
//
// Once specialised, and so in a Graph, an op is canonical: every attribute that is not described
// as optional is present, axes count from 0, lists of axes are sorted, and lists that go with
// spatial dimensions have an entry for each. Ops on f16 and bf16 compute in f32 and round their
// results. Any extent may be 0 or 1.
#ifndef KIX_OPS_TD
#define KIX_OPS_TD

include "kix/Dialect/Kix/KixAttributes.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kix_Written : NativeOpTrait<"Written"> { let cppNamespace = "::kix"; }

// An op with more than one optional or variadic operand says in `slots` how many operands it names.
class Kix_WrittenOp<string mnemonic, int slots = 0>
    : Kix_Op<mnemonic, !listconcat([Pure, Kix_Written],
                                   !if(slots, [AttrSizedOperandSegments], []<Trait>))> {
  let results = (outs AnyType:$result);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::ValueRange":$operands), [{
    $_state.addTypes(types);
    $_state.addOperands(operands);
  }]>];
  let hasCustomAssemblyFormat = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser,
                                         ::mlir::OperationState &state) {
      return parseCall(parser, state, }] # slots # [{);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) { printCall(printer, *this); }
  }];
}

include "kix/Dialect/Kix/DataOps.td"
include "kix/Dialect/Kix/ComputeOps.td"

#endif // KIX_OPS_TD
