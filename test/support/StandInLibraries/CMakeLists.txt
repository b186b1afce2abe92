# One library in build/test/standin/, under the names of cuBLAS, cuBLASLt and cuDNN.
add_library(KixStandInLibraries SHARED)
kix_configure(KixStandInLibraries KixPlainPch USES KixCudaHeaders)
target_link_libraries(KixStandInLibraries PRIVATE KixReference KixStandInDriver)
target_link_options(KixStandInLibraries PRIVATE -Wl,--exclude-libs,ALL -Wl,--no-undefined)
set(folder ${PROJECT_BINARY_DIR}/test/standin)
set_target_properties(KixStandInLibraries PROPERTIES DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${folder})
foreach(name libcublas.so.12 libcublasLt.so.12 libcublas.so.13 libcublasLt.so.13 libcudnn.so.9)
  add_custom_command(TARGET KixStandInLibraries POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
    $<TARGET_FILE_NAME:KixStandInLibraries> ${folder}/${name})
endforeach()
