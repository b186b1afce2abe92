kix_library(KixProgram USES KixSupport)
