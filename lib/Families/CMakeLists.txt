kix_library(KixFamilies MLIR USES KixDialect KixTileDialect)
