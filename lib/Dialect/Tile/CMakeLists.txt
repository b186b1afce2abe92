kix_library(KixTileDialect MLIR USES KixIndexing)
