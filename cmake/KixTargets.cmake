# How kix's libraries, tools and unit tests are declared.

find_program(KIX_CCACHE ccache)
if(KIX_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${KIX_CCACHE})
endif()

# -O1 keeps the build short. A target with hot loops asks for OPTIMIZE.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O1)
endif()
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers -Werror
  -ffp-contract=off -ffunction-sections -fPIC "SHELL:-Xclang -fno-pch-timestamp")
add_link_options(-fuse-ld=lld -Wl,--gc-sections -Wl,--as-needed)
set(CMAKE_CXX_COMPILE_OPTIONS_PIE "")
include_directories(${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})

foreach(kind Plain Mlir Test)
  add_library(Kix${kind}Pch OBJECT ${PROJECT_SOURCE_DIR}/cmake/pch/${kind}.cpp)
  target_precompile_headers(Kix${kind}Pch PRIVATE <cmake/pch/${kind}.h>)
endforeach()
target_link_libraries(KixTestPch PRIVATE GTest::gmock)

# Adds each folder of `parent` that has a CMakeLists.txt.
function(kix_add_components parent)
  file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# Options shared by the functions below:
#   MLIR      uses MLIR, its precompiled header and the generated dialect headers
#   OPTIMIZE  compiles at -O3
#   NO_PCH    for a target whose flags differ from the precompiled headers'
#   SOURCES   default: every .cpp in this folder and below
#   USES      libraries
function(kix_configure target default_pch)
  cmake_parse_arguments(ARG "MLIR;OPTIMIZE;NO_PCH" "" "SOURCES;USES" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC ${ARG_USES})
  set(pch ${default_pch})
  if(ARG_MLIR)
    set(pch KixMlirPch)
    target_link_libraries(${target} PUBLIC MLIR LLVM)
    add_dependencies(${target} KixGeneratedHeaders)
  endif()
  if(NOT ARG_NO_PCH)
    target_precompile_headers(${target} REUSE_FROM ${pch})
  endif()
  if(ARG_OPTIMIZE)
    # Clang refuses a header precompiled at another level, though -O1 and -O3 parse alike.
    target_compile_options(${target} PRIVATE -O3 "SHELL:-Xclang -fno-validate-pch")
  endif()
endfunction()

function(kix_library name)
  add_library(${name} STATIC)
  kix_configure(${name} KixPlainPch ${ARGN})
endfunction()

function(kix_tool name)
  add_executable(${name})
  kix_configure(${name} KixPlainPch ${ARGN})
endfunction()

# One GoogleTest binary, run by ctest from the root of the source tree.
function(kix_unit_test name)
  add_executable(${name})
  kix_configure(${name} KixTestPch ${ARGN})
  target_link_libraries(${name} PUBLIC GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
endfunction()
