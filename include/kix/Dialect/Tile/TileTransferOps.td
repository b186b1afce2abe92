// Tiles on their way from one role or CTA to another. Included by TileOps.td.

def Tile_WriteOp : Tile_Op<"write", [MemoryEffects<[MemWrite]>]> {
  let summary = "Stores a tile to a matrix of an acquired slot";
  let description = [{
    `target[map(c...)] = value[c...]`, except outside the matrix. Other matrices of the slot may be
    filled by TMA. The consumer may read or multiply it.
  }];
  let arguments = (ins Tile_Tile:$value, Tile_SharedType:$target, AffineMapAttr:$map,
                       Variadic<Index>:$symbols);
  let assemblyFormat = [{
    $value `,` $target `at` $map `[` $symbols `]` attr-dict `:` type($value) `to`
    qualified(type($target))
  }];
  let hasVerifier = 1;
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "Starts to give a matrix to every CTA of the cluster";
  let description = [{
    With its `tile.receive`, this is `tile.exchange` along the columns, and work between the two
    hides the latency. Elements have 2 or 4 bytes, and a thread must hold whole words of a row. Only
    the first `rows` rows travel; the others arrive as copies of the last of those.

    ```mlir
    %sent = tile.send %state rows 5 : tensor<8x32xf16, #own> to !tile.future<tensor<8x256xf16, #all>>
    ```
  }];
  let arguments = (ins Tile_Tile:$source, ConfinedAttr<I64Attr, [IntPositive]>:$rows);
  let results = (outs Tile_FutureType:$future);
  let assemblyFormat =
      "$source `rows` $rows attr-dict `:` type($source) `to` qualified(type($future))";
  let hasVerifier = 1;
}

def Tile_PostOp : Tile_Op<"post", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Stores a tile to a mailbox, for any CTA to request";
  let description = [{
    `buffer[map(c...)] = value[c...]`, except where an index is outside its dimension. Every 32-bit
    word is its own flag, so there is no fence and nothing else is ordered by it. An earlier kernel
    must have set all bits of the mailbox, each word is posted once, and a thread must hold whole
    words. Elements are floats of 2 or 4 bytes: a word of all ones arrives as other NaNs.
  }];
  let arguments = (ins Tile_Tile:$value, FlatSymbolRefAttr:$buffer, AffineMapAttr:$map,
                       Variadic<Index>:$symbols);
  let assemblyFormat = "$value `,` $buffer $map `[` $symbols `]` attr-dict `:` type($value)";
}

def Tile_RequestOp : Tile_Op<"request", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Starts to load a tile from a mailbox";
  let description = [{
    Its `tile.receive` gives `buffer[map(c...)]` once `tile.post` has stored it, and zero where an
    index is outside its dimension. The launch is cooperative, so its CTAs must fit the card at once.
    If a word does not come within some seconds, the kernel faults by a store to address 0.
  }];
  let arguments = (ins FlatSymbolRefAttr:$buffer, AffineMapAttr:$map, Variadic<Index>:$symbols);
  let results = (outs Tile_FutureType:$future);
  let assemblyFormat = "$buffer $map `[` $symbols `]` attr-dict `:` qualified(type($future))";
}

def Tile_ReceiveOp : Tile_Op<"receive", [TypesMatchWith<"result is the future's tile", "future",
    "result", "::llvm::cast<::kix::tile::FutureType>($_self).getTile()">]> {
  let summary = "Waits for a tile that was sent or requested";
  let description = [{ Each `tile.send` and `tile.request` has one, in its block. }];
  let arguments = (ins Tile_FutureType:$future);
  let results = (outs Tile_Tile:$result);
  let assemblyFormat = "$future attr-dict `:` qualified(type($future))";
  let hasVerifier = 1;
}
