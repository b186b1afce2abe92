kix_library(KixTransforms MLIR USES KixDialect KixTileDialect)
