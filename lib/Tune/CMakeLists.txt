# Cached trials and recorded runs name the sources that made them.
file(GLOB_RECURSE digested CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*
  ${PROJECT_SOURCE_DIR}/lib/* ${PROJECT_SOURCE_DIR}/kernels/*)
set(digests ${CMAKE_CURRENT_BINARY_DIR}/SourceDigests.cpp)
add_custom_command(OUTPUT ${digests}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${digests}
    -DVERSION=${PROJECT_VERSION} -DLLVM=${LLVM_PACKAGE_VERSION}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/SourceDigests.cmake
  DEPENDS ${digested})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
kix_library(KixTune SOURCES ${sources} ${digests}
  USES KixEmit KixRecords KixReference KixRuntime KixSim KixTarget)
