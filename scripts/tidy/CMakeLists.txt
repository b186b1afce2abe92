add_library(KixTidyScope MODULE EXCLUDE_FROM_ALL Scope.cpp)
target_compile_options(KixTidyScope PRIVATE -O0)
