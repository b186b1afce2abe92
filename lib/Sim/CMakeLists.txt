kix_library(KixSim OPTIMIZE USES KixProgram)
