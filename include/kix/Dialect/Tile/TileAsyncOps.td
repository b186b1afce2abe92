// Shared memory, rings and tensor cores. Emitters say who holds a slot and when a result is needed;
// -tile-derive-sync fills in the attributes marked "derived". Included by TileOps.td.

def Tile_RingOp : Tile_Op<"ring", [HasParent<"KernelOp">, MemoryEffects<[MemAlloc]>]> {
  let summary = "Declares a queue from one role to another";
  let description = [{
    Each of the `depth` slots holds one matrix of each type in `parts`. The producer may have
    `in_flight` slots loading at once. Derived: how many arrivals fill and free a slot, and
    whether the cluster's CTAs fill each other's slots.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$depth, OptionalAttr<I64Attr>:$in_flight,
                       TypeArrayAttr:$parts, OptionalAttr<I64Attr>:$fillers,
                       OptionalAttr<I64Attr>:$takers, UnitAttr:$multicast);
  let results = (outs Tile_RingType:$ring);
  let assemblyFormat = "`depth` $depth (`in_flight` $in_flight^)? `of` $parts attr-dict";
  let hasVerifier = 1;
}

def Tile_AcquireOp : Tile_Op<"acquire"> {
  let summary = "Waits until the ring's next slot is free";
  let description = [{
    The slot is filled and published in the same block. Derived: the bytes that TMA will deliver.
  }];
  let arguments = (ins Tile_RingType:$ring, OptionalAttr<I64Attr>:$bytes);
  let results = (outs Tile_SlotType:$slot);
  let assemblyFormat = "$ring attr-dict";
}

def Tile_PublishOp : Tile_Op<"publish"> {
  let summary = "Hands a slot to the consumer, as soon as its copies land";
  let description = [{
    Derived: whether threads copy to it by `cp.async`, or write to it, and whether a proxy fence must
    show their writes to the tensor cores.
  }];
  let arguments = (ins Tile_SlotType:$slot, UnitAttr:$thread_copies, UnitAttr:$written,
                       UnitAttr:$fence);
  let assemblyFormat = "$slot attr-dict";
}

def Tile_TakeOp : Tile_Op<"take"> {
  let summary = "Waits until the ring's next slot is full";
  let arguments = (ins Tile_RingType:$ring);
  let results = (outs Tile_SlotType:$slot);
  let assemblyFormat = "$ring attr-dict";
  let hasVerifier = 1;
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Frees a slot";
  let description = [{
    Each take has one release, after every product that reads the slot was awaited. Derived: whether
    a proxy fence must keep the refill behind this role's own loads from the slot.
  }];
  let arguments = (ins Tile_SlotType:$slot, UnitAttr:$fence);
  let assemblyFormat = "$slot attr-dict";
}

def Tile_PartOp : Tile_Op<"part", [Pure]> {
  let summary = "One matrix of a slot";
  let arguments = (ins Tile_SlotType:$slot, I64Attr:$index);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$slot `[` $index `]` attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "A rectangle of a shared matrix";
  let arguments = (ins Tile_SharedType:$source, I64Attr:$row, I64Attr:$column);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $source `[` $row `,` $column `]` attr-dict `:` qualified(type($source)) `to`
    qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_TransposeOp : Tile_Op<"transpose", [Pure, InferTypeOpAdaptor]> {
  let summary = "A shared matrix, seen with rows and columns swapped";
  let description = [{
    Only a product can use the result. The elements have 2 bytes, and the source is whole panels.
  }];
  let arguments = (ins Tile_SharedType:$source);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($source))";
  let hasVerifier = 1;
}

def Tile_CopyOp : Tile_Op<"copy", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Starts to copy a box of a buffer into an acquired slot";
  let description = [{
    The buffer is viewed with `shape`, `strides` and `offset`, in elements and outermost first. The
    last stride is 1. The `box` starts at the coordinates that `map` gives, and reads zero outside
    `shape`. Its last extent is the target's columns, within one panel; the others make its rows.

    It is one TMA instruction where the view is aligned as TMA needs (`usesTma`). Otherwise the
    role's threads copy 4-byte elements by `cp.async`. These two need TMA:

    - `round`: f32 elements are rounded to the nearest TF32 on the way.
    - `multicast`: every CTA of the cluster asks for the same box. Each loads a share for all.
  }];
  let arguments = (ins FlatSymbolRefAttr:$buffer, DenseI64ArrayAttr:$shape,
                       DenseI64ArrayAttr:$strides, I64Attr:$offset, DenseI64ArrayAttr:$box,
                       AffineMapAttr:$map, Variadic<Index>:$symbols, Tile_SharedType:$target,
                       UnitAttr:$round, UnitAttr:$multicast);
  let assemblyFormat = [{
    $buffer `view` $shape `strides` $strides `offset` $offset `box` $box `at` $map `[` $symbols `]`
    `to` $target attr-dict `:` qualified(type($target))
  }];
  let extraClassDeclaration = [{
    bool usesTma();
    /// The dimension of the box that a cluster shares out.
    size_t sharedDimension();
  }];
}

def Tile_ReadOp : Tile_Op<"read", [MemoryEffects<[MemRead]>]> {
  let summary = "Loads a tile from a shared matrix";
  let description = [{
    `result[c...] = source[map(c...)]`, which must stay inside it. With a `mask` it need not: the
    result is zero outside, and where the mask does not hold.
  }];
  let arguments = (ins Tile_SharedType:$source, AffineMapAttr:$map, Variadic<Index>:$symbols,
                       OptionalAttr<IntegerSetAttr>:$mask);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `at` $map `[` $symbols `]` (`where` $mask^)? attr-dict `:` qualified(type($source)) `to`
    type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source,
                                 "::mlir::AffineMap":$map, "::mlir::ValueRange":$symbols), [{
    build($_builder, $_state, type, source, map, symbols, nullptr);
  }]>];
  let hasVerifier = 1;
}

def Tile_StageOp : Tile_Op<"stage"> {
  let summary = "Puts tiles in shared memory, for their role to read in any order";
  let description = [{
    `result[map(i, c...)] = values[i][c...]`, except outside the matrix and where `mask` does not
    hold. All of the role's warps wait for each other before and after. The matrix has no swizzle,
    and lasts until the role next stages one of the same type.
  }];
  let arguments = (ins Variadic<Tile_Tile>:$values, AffineMapAttr:$map,
                       OptionalAttr<IntegerSetAttr>:$mask);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $values `at` $map (`where` $mask^)? attr-dict `:` type($values) `to` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_RoundOp : Tile_Op<"round_tf32", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Rounds f32 to the nearest TF32, which the tensor cores would truncate to";
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_SplitOp : Tile_Op<"split", [Pure, InferTypeOpAdaptor]> {
  let summary = "Turns a tile into the terms that an arithmetic multiplies";
  let description = [{
    One rounded term, or for the `x3` arithmetics a high and a low one whose sum is nearly the
    value. The caller scales values into range for f16. With the attribute `positive`, negative
    values count as zero.

  }];
  let arguments = (ins Tile_Arithmetic:$arithmetic, Tile_Tile:$source);
  let results = (outs Variadic<Tile_Tile>:$terms);
  let assemblyFormat = "$arithmetic $source attr-dict `:` type($source)";
}

def Tile_ProductOp : Tile_Op<"product", [AttrSizedOperandSegments, MemoryEffects<[MemRead]>]> {
  let summary = "Multiplies two matrices given by their terms";
  let description = [{
    `result = sum + a · bᵀ`, with operands as for `tile.dot`. With two terms each, it is
    low · high + high · low + high · high. `-tile-split-arithmetic` turns it into dots and an await.
  }];
  let arguments = (ins Variadic<AnyType>:$a, Variadic<Tile_SharedType>:$b, Optional<Tile_Tile>:$sum);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    `[` $a `]` `,` `[` $b `]` (`plus` $sum^)? attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot"> {
  let summary = "Starts a matrix product on the tensor cores";
  let description = [{
    `result[m, n] = sum[m, n] + Σ_k a[m, k] · b[n, k]` by `wgmma`. The f32 result has
    `Layout::accumulator`, and at most 256 columns. `b` is a swizzled shared matrix. `a` is one too,
    or a tile in `Layout::operand`. f32 operands are read as TF32. `sum` is a tile, an earlier
    future, or absent. Derived: whether this dot ends a commit group.

    With `side_by_side`, all warpgroups take the same shared `a` of 64 rows, and each its own equal
    share of the rows of `b`. Their results still lie one below the other.

    In a role with teams, a shared `a` has 64 rows for each team.
  }];
  let arguments = (ins AnyTypeOf<[Tile_Tile, Tile_SharedType]>:$a, Tile_SharedType:$b,
                       Optional<AnyTypeOf<[Tile_Tile, Tile_FutureType]>>:$sum, UnitAttr:$commit,
                       UnitAttr:$side_by_side);
  let results = (outs Tile_FutureType:$future);
  let assemblyFormat = "$a `,` $b (`plus` $sum^)? attr-dict `:` functional-type(operands, $future)";
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_Op<"mma", [Pure, AllTypesMatch<["sum", "result"]>]> {
  let summary = "Multiplies matrices in registers, each warp its own";
  let description = [{
    `result[w..., m, n] = sum[w..., m, n] + Σ_k a[w..., m, k] · b[w..., n, k]` by `mma.sync`, where
    the leading dimensions number the warps (`Layout::perWarp`). The last two have the one-warp forms
    of `Layout::operand`, `Layout::columnOperand` and `Layout::accumulator`. For 8 columns it issues
    twice as often as `tile.dot`, and its result is there sooner.
  }];
  let arguments = (ins Tile_Tile:$a, Tile_Tile:$b, Tile_Tile:$sum);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$a `,` $b `plus` $sum attr-dict `:` type($a) `,` type($b) `,` type($sum)";
  let hasVerifier = 1;
}

def Tile_AwaitOp : Tile_Op<"await", [TypesMatchWith<"result is the future's tile", "future",
    "result", "::llvm::cast<::kix::tile::FutureType>($_self).getTile()">]> {
  let summary = "Waits for a product, and for those started before it";
  let description = [{
    The result may be used only if no later dot adds to the future. Derived: how many later commit
    groups may still be pending.
  }];
  let arguments = (ins Tile_FutureType:$future, OptionalAttr<I64Attr>:$pending);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$future attr-dict `:` qualified(type($future))";
}
