kix_library(KixRuntime USES KixProgram KixSim KixCudaHeaders ${CMAKE_DL_LIBS})
