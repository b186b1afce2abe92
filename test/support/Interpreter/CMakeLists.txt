kix_library(KixTestInterpreter MLIR USES KixDialect KixReference)
