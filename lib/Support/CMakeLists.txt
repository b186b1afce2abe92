kix_library(KixSupport USES nlohmann_json::nlohmann_json Threads::Threads)
