kix_library(KixEmit USES KixReference)
