file(GLOB reference CONFIGURE_DEPENDS reference/*.cpp check/*.cpp)
kix_library(KixReference SOURCES ${reference} USES KixProgram Threads::Threads)
# The hot loops. The rest of the library is bound by memory, and builds faster at the default level.
set_source_files_properties(reference/Arithmetic.cpp reference/HostTensor.cpp
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# The plain kernels need clang and libdevice, and neither nvcc nor CUDA's headers.
set(ptx ${CMAKE_CURRENT_BINARY_DIR}/PlainKernels.ptx)
file(GLOB device CONFIGURE_DEPENDS device/*)
add_custom_command(OUTPUT ${ptx} DEPENDS ${device} reference/SplitMix.h VERBATIM
  COMMAND ${CMAKE_CXX_COMPILER} -x cuda -std=c++20 -O2 -fwrapv -ffp-contract=off
    -Wall -Werror -Wno-unknown-cuda-version
    --cuda-device-only --cuda-gpu-arch=sm_90 --cuda-feature=+ptx80 -nocudainc -nocudalib
    --cuda-path=${CMAKE_CURRENT_BINARY_DIR} -Xclang -mlink-builtin-bitcode -Xclang ${KIX_LIBDEVICE}
    -S ${CMAKE_CURRENT_SOURCE_DIR}/device/Kernels.cu -o ${ptx})
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/PlainKernels.cpp)
configure_file(PlainKernels.cpp.in ${embedded} COPYONLY)
set_source_files_properties(${embedded} PROPERTIES
  OBJECT_DEPENDS ${ptx} COMPILE_OPTIONS -Wno-c23-extensions SKIP_PRECOMPILE_HEADERS ON)

file(GLOB baseline CONFIGURE_DEPENDS baseline/*.cpp)
kix_library(KixBaselines SOURCES ${baseline} ${embedded} USES KixReference KixRuntime)
