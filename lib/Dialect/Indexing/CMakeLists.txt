kix_library(KixIndexing MLIR)
