# Finds everything that kix builds against. scripts/setup.sh installs what is missing.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "kix needs LLVM and MLIR 22, but found ${LLVM_PACKAGE_VERSION}")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(CLI11 REQUIRED)
find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

# Only CUDA's headers and tools are used at build time. Its libraries are opened at run time.
set(cuda_roots $ENV{CUDA_HOME} /usr/local/cuda ${PROJECT_SOURCE_DIR}/.toolchain/cuda)
find_program(KIX_PTXAS ptxas HINTS ${cuda_roots} PATH_SUFFIXES bin REQUIRED)
find_file(KIX_LIBDEVICE libdevice.10.bc HINTS ${cuda_roots} PATH_SUFFIXES nvvm/libdevice REQUIRED)
add_library(KixCudaHeaders INTERFACE)
foreach(header cuda.h cublasLt.h cudnn.h)
  string(MAKE_C_IDENTIFIER ${header} name)
  find_path(KIX_INCLUDE_${name} ${header} HINTS ${cuda_roots}
    PATH_SUFFIXES include targets/x86_64-linux/include REQUIRED)
  target_include_directories(KixCudaHeaders SYSTEM INTERFACE ${KIX_INCLUDE_${name}})
endforeach()
