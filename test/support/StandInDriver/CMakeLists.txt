# build/test/standin/libcuda.so.1
add_library(KixStandInDriver SHARED)
kix_configure(KixStandInDriver KixPlainPch USES KixCudaHeaders)
target_link_libraries(KixStandInDriver PRIVATE KixSim ${CMAKE_DL_LIBS})
target_link_options(KixStandInDriver PRIVATE -Wl,--exclude-libs,ALL -Wl,-Bsymbolic -Wl,--no-undefined)
set_target_properties(KixStandInDriver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 DEFINE_SYMBOL ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/standin)
