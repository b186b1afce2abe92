kix_tablegen(TileOps.td
  "TileDialect.h.inc=-gen-dialect-decls -dialect=tile"
  "TileDialect.cpp.inc=-gen-dialect-defs -dialect=tile"
  "TileAttributes.h.inc=-gen-attrdef-decls -attrdefs-dialect=tile"
  "TileAttributes.cpp.inc=-gen-attrdef-defs -attrdefs-dialect=tile"
  "TileTypes.h.inc=-gen-typedef-decls -typedefs-dialect=tile"
  "TileTypes.cpp.inc=-gen-typedef-defs -typedefs-dialect=tile"
  "TileEnums.h.inc=-gen-enum-decls" "TileEnums.cpp.inc=-gen-enum-defs"
  "TileOps.h.inc=-gen-op-decls" "TileOps.cpp.inc=-gen-op-defs")

kix_tablegen(TilePasses.td "TilePasses.h.inc=-gen-pass-decls -name Tile")
