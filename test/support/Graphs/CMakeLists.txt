kix_library(KixTestGraphs USES KixReference)
