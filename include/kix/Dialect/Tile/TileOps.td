// Programs, kernels, and ops on tiles in registers.

#ifndef KIX_TILE_OPS_TD
#define KIX_TILE_OPS_TD

include "kix/Dialect/Tile/TileTypes.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_BufferOp : Tile_Op<"buffer", [Symbol]> {
  let summary = "Declares a dense, row-major tensor in global memory";
  let description = [{
    `tile.buffer input @input_1 : tensor<64x128xf32>`. An i1 takes a byte. A scratch buffer holds
    arbitrary bytes when the program starts.
  }];
  let arguments = (ins Tile_BufferRole:$role, SymbolNameAttr:$sym_name,
                       TypeAttrOf<AnyStaticShapeTensor>:$type);
  let assemblyFormat = "$role $sym_name `:` $type attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<int64_t> getShape() {
      return ::llvm::cast<::mlir::ShapedType>(getType()).getShape();
    }
    ::mlir::Type getElementType() {
      return ::llvm::cast<::mlir::ShapedType>(getType()).getElementType();
    }
  }];
}

def Tile_KernelOp : Tile_Op<"kernel", [Symbol, IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "Runs its body once for each job, on one CTA each";
  let description = [{
    `tile.kernel @scale jobs 1024 warps 4 { ... }`. Jobs run in any order, and `tile.job` tells them
    apart. The body either is one role of all the warps, or has `tile.role` ops that share them out.

    - `ctas`: that many persistent CTAs take the jobs in turn (`-tile-persist`).
    - `cluster`: that many consecutive jobs run together, and can exchange tiles.
    - `steps`: the kernel is launched that many times, and `tile.step` counts them.
    - `occupancy`: registers are limited so that this many CTAs fit an SM.
    - `region_key`: the schedule's key of the region that this kernel belongs to.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, ConfinedAttr<I64Attr, [IntPositive]>:$jobs,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>:$warps,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$ctas,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$steps,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$occupancy,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<16>]>>:$cluster,
                       OptionalAttr<StrAttr>:$region_key);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `jobs` $jobs `warps` $warps
    oilist(`ctas` $ctas | `cluster` $cluster | `steps` $steps | `occupancy` $occupancy)
    attr-dict-with-keyword $region
  }];
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "int64_t":$jobs, "int64_t":$warps)>];
  let hasVerifier = 1;
}

def Tile_RoleOp : Tile_Op<"role", [HasParent<"KernelOp">, NoTerminator, SingleBlock,
                                   RecursiveMemoryEffects]> {
  let summary = "Gives work to a set of warps";
  let description = [{
    Roles run side by side, take the kernel's warps in order, and meet only through rings. With
    `registers`, which every role must then have, each starts on a multiple of four warps and holds
    that many registers a thread. Warps that no role takes do nothing.

    With `teams`, that many warpgroups each run the body on their own, and `tile.team` tells them
    apart. Each takes and releases every slot. Unlike a role's warps, teams need not be a power of
    two, and may differ in their control flow.

    With `turns`, its warpgroups start each run of dots in turn. Left alone they fall into step, and
    the tensor cores idle while all of them do their arithmetic.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$warps,
                       OptionalAttr<I64Attr>:$registers, UnitAttr:$turns,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<4>]>,
                                         "1">:$teams);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `warps` $warps (`teams` $teams^)? (`registers` $registers^)? (`turns` $turns^)?
    attr-dict-with-keyword $region
  }];
  let builders = [OpBuilder<(ins "int64_t":$warps, "std::optional<int64_t>":$registers)>];
  let extraClassDeclaration = [{
    /// Of all its teams.
    int64_t allWarps() { return static_cast<int64_t>(getWarps() * getTeams()); }
  }];
  let hasVerifier = 1;
}

def Tile_TeamOp : Tile_Op<"team", [Pure]> {
  let summary = "The number of this team in its role";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

def Tile_PassOp : Tile_Op<"pass"> {
  let summary = "Takes a turn without a product";
  let description = [{
    In a role with `turns`, all teams must take equally many. Elsewhere it does nothing.
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_JobOp : Tile_Op<"job", [Pure]> {
  let summary = "The number of this job";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_StepOp : Tile_Op<"step", [Pure]> {
  let summary = "The number of this launch of the kernel";
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ApplyOp : Tile_Op<"apply", [Pure]> {
  let summary = "Evaluates one affine expression of `index` scalars";
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$symbols);
  let results = (outs Index:$result);
  let assemblyFormat = "$map `[` $symbols `]` attr-dict";
  let hasVerifier = 1;
}

def Tile_SplatOp : Tile_Op<"splat", [Pure, TypesMatchWith<"value is an element of result", "result",
    "value", "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "Fills a tile with a scalar";
  let arguments = (ins AnyType:$value);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def Tile_IndexOp : Tile_Op<"index", [Pure]> {
  let summary = "Evaluates one affine expression at each coordinate, as an i32 or i64 tile";
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$symbols);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$map `[` $symbols `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_InsideOp : Tile_Op<"inside", [Pure]> {
  let summary = "Tests each coordinate against a set, as an i1 tile";
  let arguments = (ins IntegerSetAttr:$set, Variadic<Index>:$symbols);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$set `[` $symbols `]` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_Op<"load", [MemoryEffects<[MemRead]>,
                                   DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Loads a tile from a buffer";
  let description = [{
    `result[c...] = buffer[map(c...)]`, or zero where an index is outside its dimension or `mask`
    does not hold. Masks, vector widths and the width of offsets follow from the maps' ranges, and
    registers with one address share one load.

    ```mlir
    %t = tile.load @x affine_map<(i, j)[job] -> (job * 8 + i, j)>[%job] : tensor<8x128xf32, #rows>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$buffer, AffineMapAttr:$map, Variadic<AnyType>:$symbols,
                       OptionalAttr<IntegerSetAttr>:$mask);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $buffer $map custom<Symbols>($symbols, type($symbols)) (`where` $mask^)? attr-dict
    `:` type($result)
  }];
}

def Tile_StoreOp : Tile_Op<"store", [MemoryEffects<[MemWrite]>,
                                     DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Stores a tile to a buffer";
  let description = [{
    `buffer[map(c...)] = value[c...]`, except where an index is outside its dimension or `mask` does
    not hold. The stored elements must have distinct addresses. Of several threads that hold one
    element, the first stores it.
  }];
  let arguments = (ins Tile_Tile:$value, FlatSymbolRefAttr:$buffer, AffineMapAttr:$map,
                       Variadic<AnyType>:$symbols, OptionalAttr<IntegerSetAttr>:$mask);
  let assemblyFormat = [{
    $value `,` $buffer $map custom<Symbols>($symbols, type($symbols)) (`where` $mask^)? attr-dict
    `:` type($value)
  }];
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, InferTypeOpAdaptor]> {
  let summary = "Combines a tile along some dimensions";
  let description = [{
    The dimensions keep extent 1, and every thread that held a part of a result holds all of it. The
    order is fixed, so results repeat bit for bit. `max` and `min` are signed and propagate NaN.
    Elements are f32, f64, i32 or i64.
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Tile:$source, DenseI64ArrayAttr:$dims);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$combiner $source `along` $dims attr-dict `:` type($source)";
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Inclusive scan along one dimension";
  let description = [{
    Along `dim` the layout must place, from the lowest coordinate bits up: registers, lanes, warps,
    then registers again, as `Layout::blocked` does. Any of them may be absent.
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Tile:$source, I64Attr:$dim);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$combiner $source `along` $dim attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Repeats the dimensions of extent 1";
  let description = [{
    The source has the type that reducing the result would give (`reducedType`), so no data moves.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_ConvertOp : Tile_Op<"convert", [Pure, SameOperandsAndResultElementType,
                                         SameOperandsAndResultShape]> {
  let summary = "Changes a tile's layout";
  let description = [{
    Free if only registers differ, and `movmatrix` if it transposes an accumulator's 8 x 8 matrices.
    Otherwise the tile passes through shared memory of its own size, padded against bank conflicts,
    between barriers of the fewest warps that exchange data.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Tile_ExchangeOp : Tile_Op<"exchange", [AllElementTypesMatch<["source", "result"]>,
                                           DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Gives each CTA of a cluster, or of the grid, the tiles of all of them";
  let description = [{
    The result is the CTAs' tiles joined along `dim`, in the order of their jobs. Every CTA must run
    the op equally often. Elements are f32, or in a cluster also f64, i32 or i64. Within one CTA,
    `tile.convert` does this job.

    Without a mailbox the scope is the kernel's cluster. Tiles travel by `st.async` into alternating
    buffers, and every warp must hold a part of its own.

    With `via @mailbox[%round]` the scope is the grid, which must fit the card at once. The mailbox
    has the result's shape behind a dimension of rounds, and each round is used once. Every word is
    its own flag, so an earlier kernel must have set all bits of the mailbox; a word of all ones, a
    NaN, arrives as another NaN.
  }];
  let arguments = (ins Tile_Tile:$source, I64Attr:$dim, OptionalAttr<FlatSymbolRefAttr>:$buffer,
                       Optional<Index>:$round);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = [{
    $source `along` $dim (`via` $buffer^ `[` $round `]`)? attr-dict `:` type($source) `to`
    type($result)
  }];
}

def Tile_RelabelOp : Tile_Op<"relabel", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Gives each thread's registers other coordinates";
  let description = [{
    Register `r` of the result is register `r` of the source, so no data moves. The rows of a product
    and its summation index may stand for anything; this op states such a permutation. Threads
    that become copies of each other must hold equal values.
  }];
  let arguments = (ins Tile_Tile:$source);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_ExtractOp : Tile_Op<"extract", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Takes a part of a tile, in whole blocks of its layout";
  let arguments = (ins Tile_Tile:$source, DenseI64ArrayAttr:$offsets);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$source $offsets attr-dict `:` type($source) `to` type($result)";
  let hasVerifier = 1;
}

include "kix/Dialect/Tile/TileAsyncOps.td"
include "kix/Dialect/Tile/TileTransferOps.td"

#endif // KIX_TILE_OPS_TD
