kix_library(KixTarget MLIR USES KixFamilies KixTransforms KixProgram)
set_property(SOURCE Lowering/Ptxas.cpp PROPERTY COMPILE_DEFINITIONS
  KIX_BUILD_PTXAS="${KIX_PTXAS}" KIX_BUILD_LIBDEVICE="${KIX_LIBDEVICE}")
