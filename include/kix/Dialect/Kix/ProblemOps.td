// A problem and what its caller sees of it.
#ifndef KIX_PROBLEM_OPS_TD
#define KIX_PROBLEM_OPS_TD

include "kix/Dialect/Kix/KixAttributes.td"

class Kix_StructureOp<string mnemonic, list<Trait> traits = []> : Kix_Op<mnemonic, traits> {
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::ValueRange":$operands), [{
    $_state.addTypes(types);
    $_state.addOperands(operands);
  }]>];
}

def Kix_ProblemOp : Kix_StructureOp<"problem", [IsolatedFromAbove, NoRegionArguments]> {
  let summary = "A tensor program with named axes";
  let description = [{
    `version` is that of the file format. `axes` gives each axis the value that holds unless the
    user sets another. Specialisation stores the values that it used. Decomposition holds u8 tensors
    as i8, and lists the ports that were u8 in the attribute `unsigned`.

    ```mlir
    kix.problem @scaled version 1 axes(rows = 4, columns = 8) {
      %x = kix.input f32[rows, columns] uniform(0, 1)
      %y = kix.elementwise mul(%x, 1 / sqrt(columns))
      kix.output %y
    }
    ```
  }];
  let arguments = (ins StrAttr:$problem_name, I64Attr:$version, DictionaryAttr:$axes);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Block *getBody() { return &getRegion().front(); }
  }];
}

// `initializer` is `constant(first)`, `uniform(first, second)` over [first, second), or
// `normal(first, second)` by mean and standard deviation. It defaults to `uniform(0, 1)`.
// A port has a `shape` and a `dtype` until it is specialised, and a tensor type from then on:
// `kix.input f32[rows, 8]` becomes `kix.input : tensor<4x8xf32>`.
class Kix_PortOp<string mnemonic>
    : Kix_StructureOp<mnemonic, [ParentOneOf<["ProblemOp", "ListOp"]>]> {
  let arguments = (ins OptionalAttr<StrAttr>:$key, OptionalAttr<Kix_DType>:$dtype,
                       OptionalAttr<Kix_Ints>:$shape, StrAttr:$initializer, Kix_Reals:$bounds);
  let results = (outs AnyType:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDefinition = [{
    ::mlir::ParseResult $cppClass::parse(::mlir::OpAsmParser &parser,
                                         ::mlir::OperationState &state) {
      return parsePort(parser, state);
    }
    void $cppClass::print(::mlir::OpAsmPrinter &printer) { printPort(printer, *this); }
    ::mlir::LogicalResult $cppClass::verify() { return verifyPort(*this); }
  }];
}

def Kix_InputOp : Kix_PortOp<"input"> {
  let summary = "An argument of the call";
  let description = [{
    Inputs have no key. They are named `input_1`, `input_2` and so on, in the order written.
  }];
}

def Kix_ParameterOp : Kix_PortOp<"parameter"> {
  let summary = "A weight, which may change between calls";
  let description = [{
    `key` is its name in PyTorch's `state_dict`. `{axis}` within it stands for the axis's value.

    ```mlir
    %w = kix.parameter "fc.weight" f32[n, k] uniform(-1 / sqrt(k), 1 / sqrt(k))
    ```
  }];
}

def Kix_StateOp : Kix_PortOp<"state"> {
  let summary = "A buffer that the problem may update";
  let description = [{
    Written like a parameter. Its result is the value before the call, wherever it is used.
  }];
}

def Kix_UpdateOp : Kix_StructureOp<"update", [HasParent<"ProblemOp">]> {
  let summary = "Gives a state its value after the call";
  let description = [{
    `kix.update %mean to %new_mean`. Both have one type, and a state is updated at most once.
  }];
  let arguments = (ins AnyType:$state, AnyType:$value);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Kix_OutputOp : Kix_StructureOp<"output", [Terminator, HasParent<"ProblemOp">]> {
  let summary = "The results of the call";
  let description = [{ A single output is named `out`, and several `out_1`, `out_2` and so on. }];
  let arguments = (ins Variadic<AnyType>:$values);
  let hasCustomAssemblyFormat = 1;
}

def Kix_ListOp : Kix_StructureOp<"list", [NoRegionArguments]> {
  let summary = "A list of tensors whose length depends on an axis";
  let description = [{
    Specialisation writes the body out `count` times, with the axis `counter` at 0, 1 and so on,
    and puts all that it collects wherever the list is an operand.

    ```mlir
    %biases = kix.list layer in num_layers {
      %bias = kix.parameter "bias_l{layer}" f32[width] constant(0)
      kix.collect %bias
    }
    %all = kix.cat(%biases, axis = 0)
    ```
  }];
  let arguments = (ins StrAttr:$counter, Kix_Int:$count);
  let results = (outs Kix_PendingType:$result);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def Kix_CollectOp : Kix_StructureOp<"collect", [Terminator, HasParent<"ListOp">]> {
  let summary = "Appends tensors to the enclosing list";
  let arguments = (ins Variadic<AnyType>:$values);
  let hasCustomAssemblyFormat = 1;
}

#endif // KIX_PROBLEM_OPS_TD
