kix_library(KixWorker USES KixRuntime KixReference KixBaselines)
