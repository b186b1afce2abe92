#ifndef KIX_TILE_TYPES_TD
#define KIX_TILE_TYPES_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::kix::tile";
  let summary = "Kernels as operations on tiles with explicit layouts";
  let description = [{
    A module holds `tile.buffer`s, and `tile.kernel`s that run in order. A *tile* is a builtin
    tensor with a `#tile.layout`, held in the registers of a role's threads. `arith` and `math` ops
    apply to tiles elementwise. Scalars are the same in every thread of a role. `scf.for` and
    `scf.if` take scalar bounds and conditions, and may carry tiles, slots and futures.

    Addresses are affine maps. Their dimensions are the coordinates within the tile. Their symbols
    are `index` scalars, whose ranges follow from the ops that define them, or integer tiles for
    indices that come from data.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
  private:
    void registerTypesAndAttributes();

  public:
  }];
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which thread holds which element of a tile";
  let description = [{
    `#tile.layout<register = [[0, 1], [8, 0]], lane = [...], warp = [...]>` lists the coordinates
    that each bit of the register, lane and warp number adds. `Layout.h` explains it.
  }];
  let parameters = (ins AttrOrTypeParameter<"::kix::tile::Layout", "">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_SharedType : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "A matrix in shared memory";
  let description = [{
    `!tile.shared<128 x 64 x f16, swizzle 128>`. With a swizzle of 32, 64 or 128 bytes, the columns
    are cut into panels of that width, stored one after another, and each row of a panel has its
    16-byte pieces permuted as TMA and the tensor cores expect. With 0 it is plain row-major.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "::mlir::Type":$elementType,
                        "int64_t":$swizzle);
  let assemblyFormat = "`<` $rows `x` $columns `x` $elementType `,` `swizzle` $swizzle `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t elementBytes() const;
    int64_t bytes() const { return getRows() * getColumns() * elementBytes(); }
    /// All the columns, if there is no swizzle.
    int64_t panelColumns() const;
    int64_t alignment() const { return std::max<int64_t>(getSwizzle() * 8, 128); }
  }];
}

def Tile_RingType : TypeDef<Tile_Dialect, "Ring"> {
  let mnemonic = "ring";
  let summary = "A queue of slots in shared memory";
}

def Tile_SlotType : TypeDef<Tile_Dialect, "Slot"> {
  let mnemonic = "slot";
  let summary = "One slot of a ring, held by a role";
}

def Tile_FutureType : TypeDef<Tile_Dialect, "Future"> {
  let mnemonic = "future";
  let summary = "A tile that the tensor cores, or other CTAs, may still be writing";
  let parameters = (ins "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Tile_Tile : Type<CPred<"::kix::tile::isTile($_self)">,
                     "tensor whose extents are multiples of its #tile.layout's block",
                     "::mlir::RankedTensorType">;

def Tile_Combiner : I32EnumAttr<"Combiner", "how elements are combined", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Product", 1, "product">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]> {
  let cppNamespace = "::kix::tile";
}

def Tile_BufferRole : I32EnumAttr<"BufferRole", "what a buffer is to the caller", [
    I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Parameter", 1, "parameter">,
    I32EnumAttrCase<"State", 2, "state">, I32EnumAttrCase<"Output", 3, "output">,
    I32EnumAttrCase<"Scratch", 4, "scratch">]> {
  let cppNamespace = "::kix::tile";
}

def Tile_Arithmetic : I32EnumAttr<"Arithmetic", "how the tensor cores multiply", [
    I32EnumAttrCase<"Tf32", 0, "tf32">, I32EnumAttrCase<"F16", 1, "f16">,
    I32EnumAttrCase<"Bf16", 2, "bf16">, I32EnumAttrCase<"Tf32x3", 3, "tf32x3">,
    I32EnumAttrCase<"F16x3", 4, "f16x3">, I32EnumAttrCase<"Bf16x3", 5, "bf16x3">]> {
  let cppNamespace = "::kix::tile";
}

#endif // KIX_TILE_TYPES_TD
