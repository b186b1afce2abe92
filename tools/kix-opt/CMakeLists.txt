kix_tool(kix-opt MLIR USES KixDialect KixTileDialect)
