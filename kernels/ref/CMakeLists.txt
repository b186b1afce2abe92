file(GLOB reference CONFIGURE_DEPENDS reference/*.cpp check/*.cpp)
kix_library(KixReference SOURCES ${reference} USES KixProgram Threads::Threads)
# The hot loops. The rest of the library is bound by memory, and builds faster at the default level.
set_source_files_properties(reference/Arithmetic.cpp reference/HostTensor.cpp
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
