// The core level of the kix dialect: a few ops over static shapes that can express every problem.

#ifndef KIX_CORE_OPS_TD
#define KIX_CORE_OPS_TD

include "kix/Dialect/Kix/KixDialect.td"
include "mlir/IR/CommonAttrConstraints.td"
include "mlir/IR/EnumAttr.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Kix_Combiner : I32EnumAttr<"Combiner", "how a reduction or a scan combines elements", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Product", 1, "product">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"ArgMax", 4, "argmax">, I32EnumAttrCase<"ArgMin", 5, "argmin">,
    I32EnumAttrCase<"Moments", 6, "moments">]> {
  let cppNamespace = "::kix";
}

def Kix_ProductClass : I32EnumAttr<"ProductClass", "the column of the precision policy that applies", [
    I32EnumAttrCase<"Matmul", 0, "matmul">, I32EnumAttrCase<"Convolution", 1, "convolution">]> {
  let cppNamespace = "::kix";
}

def Kix_CoreOpInterface : OpInterface<"CoreOp"> {
  let cppNamespace = "::kix";
  let description = [{
    An op whose regions are scalar bodies, each evaluated at every point of an iteration space. A
    body holds `kix.read`, `kix.index`, `kix.inside`, and `arith` and `math` ops on scalars. The
    dimensions of their maps are those of the iteration space. A body uses no scalar from outside.

    The `origin` attribute is the place, in the problem as written, of the op that this one came
    from, such as "3.matmul". Schedules are keyed by it.
  }];
  let methods = [
    InterfaceMethod<"The extents of the iteration space of one of this op's bodies.",
                    "::llvm::SmallVector<int64_t>", "getIterationShape",
                    (ins "::mlir::Region &":$body)>
  ];
  let extraClassDeclaration = [{
    ::mlir::StringAttr getOrigin() {
      return (*this)->template getAttrOfType<::mlir::StringAttr>("origin");
    }
  }];
}

class Kix_CoreOp<string mnemonic>
    : Kix_Op<mnemonic, [Pure, DeclareOpInterfaceMethods<Kix_CoreOpInterface>]> {
  let hasRegionVerifier = 1;
}

def Kix_MapOp : Kix_CoreOp<"map"> {
  let summary = "Computes each element of a tensor from its index";
  let description = [{
    `result[i...] = body(i...)`. This transposes and negates:

    ```mlir
    %y = kix.map : tensor<3x2xf32> {
      %e = kix.read %x at affine_map<(i, j) -> (j, i)> : tensor<2x3xf32>
      %n = arith.negf %e : f32
      kix.emit %n : f32
    }
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$origin);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "attr-dict `:` type($result) $body";
}

def Kix_FoldOp : Kix_CoreOp<"fold"> {
  let summary = "Reduces over extra dimensions";
  let description = [{
    `result[i...]` combines `body(i..., r...)` over all `r` below `extents`, in any order.

    - `sum`, `product`, `max` and `min` give the body's type: f32, f64, i32 or i64 (signed). `max`
      and `min` propagate NaN. Over nothing they give their identity.
    - `argmax` and `argmin` give an i64: the row-major position in `extents` of the first extreme
      element. NaN counts as the most extreme.
    - `moments` gives two results: the mean, and the variance without Bessel's correction.

    Fusion sets two attributes, which change no value. An `inlined` fold is computed anew wherever
    its region reads it, at any index. For a fold `in_parts`, each tile of a contraction leaves a
    part, and a later kernel merges them.
  }];
  let arguments = (ins Kix_Combiner:$combiner, DenseI64ArrayAttr:$extents,
                       OptionalAttr<StrAttr>:$origin, UnitAttr:$inlined, UnitAttr:$in_parts);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$combiner `over` $extents attr-dict `:` type($results) $body";
}

def Kix_PrefixOp : Kix_CoreOp<"prefix"> {
  let summary = "Scans along one axis";
  let description = [{
    `result[..., i, ...]` combines `body(..., j, ...)` over `j <= i`, with `sum`, `product`, `max`
    or `min`.
  }];
  let arguments = (ins Kix_Combiner:$combiner, I64Attr:$axis, OptionalAttr<StrAttr>:$origin);
  let results = (outs AnyStaticShapeTensor:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$combiner `along` $axis attr-dict `:` type($result) $body";
}

def Kix_ContractOp : Kix_CoreOp<"contract"> {
  let summary = "Sums products of two operands: matmuls and dense convolutions";
  let description = [{
    `result[i...] = Σ lhs(i..., r...) · rhs(i..., r...)` over all `r` below `extents`. Both bodies
    give f32, f16 or bf16, the same for both; the sum and the result are f32. The precision policy
    and `product_class` say how f32 operands may be rounded.

    Which result dimensions are rows, columns or batches follows from which bodies use them. Keep
    dimensions apart (channel, tap) rather than flattened, and let each body use few.

    Fusion may give the second contraction of a chain `softmax = "nan"` or `"zero"`. The operand that
    reads the first is then a `math.exp`, perhaps rounded, and the result is divided by the sum of
    those exponentials. The value says what a row gives whose exponentials are all zero.

    Fusion sets `on_cuda_cores` where it expects no tensor cores to be used. That changes no value.
  }];
  let arguments = (ins Kix_ProductClass:$product_class, DenseI64ArrayAttr:$extents,
                       OptionalAttr<StrAttr>:$origin, UnitAttr:$on_cuda_cores);
  let results = (outs StaticShapeTensorOf<[F32]>:$result);
  let regions = (region SizedRegion<1>:$lhs, SizedRegion<1>:$rhs);
  let assemblyFormat =
      "$product_class `over` $extents attr-dict `:` type($result) $lhs `times` $rhs";
}

def Kix_RecurOp : Kix_CoreOp<"recur"> {
  let summary = "Runs one direction of one recurrent layer";
  let description = [{
    There are S f32 states of shape `[B, H]`. `initial(b, j)` gives them before step 0. At each
    step `t`, for each of the `gates` g,

        product_g[b, j] = Σ_k state_0[b, k] · weights(g, j, k)

    under the policy for convolutions. `cell(t, b, j)` takes the G products and then the S states
    as block arguments, and gives the next states. Result `s`, of shape `[T, B, H]`, holds state
    `s` after each step. Products of the input are not part of it: the cell reads them.
  }];
  let arguments = (ins I64Attr:$gates, OptionalAttr<StrAttr>:$origin);
  let results = (outs Variadic<StaticShapeTensorOf<[F32]>>:$results);
  let regions = (region SizedRegion<1>:$weights, SizedRegion<1>:$initial, SizedRegion<1>:$cell);
  let assemblyFormat = [{
    `gates` $gates attr-dict `:` type($results) `weights` $weights `initial` $initial `cell` $cell
  }];
}

def Kix_ReadOp : Kix_Op<"read", [Pure, TypesMatchWith<"result is an element of source", "source",
    "result", "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "Reads one element, or zero outside the tensor";
  let description = [{
    Gives `source[map(iteration indices)[symbols]]`. If an index is outside its dimension the result
    is zero, so padding with zeros needs no test. Symbols are indices that come from data.
  }];
  let arguments = (ins AnyStaticShapeTensor:$source, AffineMapAttr:$map, Variadic<I64>:$symbols);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source `at` $map (`[` $symbols^ `]`)? attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Kix_IndexOp : Kix_Op<"index", [Pure]> {
  let summary = "Gives the value of one expression of the iteration indices";
  let arguments = (ins AffineMapAttr:$map);
  let results = (outs I64:$result);
  let assemblyFormat = "$map attr-dict";
  let hasVerifier = 1;
}

def Kix_InsideOp : Kix_Op<"inside", [Pure]> {
  let summary = "Tests whether the iteration indices lie in a set";
  let description = [{
    `kix.inside affine_set<(i, j) : (i - j >= 0)>` is a lower-triangular mask. Prefer it to comparing
    `kix.index` values: ranges can remove it, or skip whole tiles by it.
  }];
  let arguments = (ins IntegerSetAttr:$set);
  let results = (outs I1:$result);
  let assemblyFormat = "$set attr-dict";
  let hasVerifier = 1;
}

def Kix_EmitOp : Kix_Op<"emit", [Pure, Terminator]> {
  let summary = "Ends a scalar body with its values";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def Kix_RegionKind : I32EnumAttr<"RegionKind", "what a fused region computes", [
    I32EnumAttrCase<"Map", 0, "map">, I32EnumAttrCase<"Update", 1, "update">,
    I32EnumAttrCase<"Fold", 2, "fold">, I32EnumAttrCase<"Rows", 3, "rows">,
    I32EnumAttrCase<"Prefix", 4, "prefix">, I32EnumAttrCase<"Contract", 5, "contract">,
    I32EnumAttrCase<"Chain", 6, "chain">, I32EnumAttrCase<"Recur", 7, "recur">,
    I32EnumAttrCase<"Resident", 8, "resident">, I32EnumAttrCase<"Stack", 9, "stack">,
    I32EnumAttrCase<"ContractFolds", 10, "contract_folds">, I32EnumAttrCase<"Join", 11, "join">]> {
  let cppNamespace = "::kix";
}

def Kix_FusedOp : Kix_Op<"fused", [Pure, NoRegionArguments]> {
  let summary = "Core ops that one kernel family compiles together";
  let description = [{
    The ops inside share one index space, and read each other's results only at their own index, so
    nothing passes through memory. `key` names the region in a schedule.

    - `map`: maps of one shape. `update`: maps of any shapes, each of which replaces a state.
    - `fold`, `prefix`, `contract`: that op, then maps of its result's shape (the epilogue).
    - `contract_folds`: a contraction, then maps and folds that keep its rank, with extent 1 along
      what has been folded. A fold's `extents` have that rank too, with 1 along what it keeps.
    - `rows`: folds of one shape and extents, maps of that shape, and maps over both together.
    - `resident`: folds of one shape, maps of it, and maps with one more dimension, along their rows.
    - `chain`: two contractions, of which the second reads the first at any index, then an epilogue.
    - `recur`: that op alone.
    - `stack`: recurrences with one cell. Each may follow the contraction that its cell alone reads,
      of the recurrence before it or, for the first, of anything. Then maps of results' last steps.
    - `join`: a concatenation that needs no kernel. Each tensor that it reads has the result's shape
      and shares its buffer, and was written only where it is read.

    ```mlir
    %y = kix.fused contract "0.matmul" : tensor<8x4xf32> {
      %product = kix.contract ... : tensor<4x8xf32> ...
      %active = kix.map : tensor<4x8xf32> { ... }
      kix.store %active : tensor<4x8xf32> at [affine_map<(i, j) -> (j, i)>]
    }
    ```
  }];
  let arguments = (ins Kix_RegionKind:$kind, StrAttr:$key);
  let results = (outs Variadic<AnyStaticShapeTensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$kind $key attr-dict `:` type($results) $body";
  let hasRegionVerifier = 1;
}

def Kix_StoreOp : Kix_Op<"store", [Pure, Terminator, HasParent<"FusedOp">]> {
  let summary = "Ends a fused region with its results";
  let description = [{ `result[map(i...)] = value[i...]`, where each map is one to one. }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$values, AffineMapArrayAttr:$maps);
  let assemblyFormat = "$values `:` type($values) `at` $maps attr-dict";
}

#endif // KIX_CORE_OPS_TD
