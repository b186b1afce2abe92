kix_library(KixDialect MLIR USES KixProgram KixIndexing)
