cmake_minimum_required(VERSION 3.25)
project(kix VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(KixDependencies)
include(KixTargets)

add_custom_target(KixLayers ALL
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/Layers.cmake)

enable_testing()
add_subdirectory(include/kix/Dialect)
kix_add_components(lib)
kix_add_components(kernels)
kix_add_components(tools)
kix_add_components(bench)
add_subdirectory(scripts/tidy)
add_subdirectory(test)
include(KixInstall)
