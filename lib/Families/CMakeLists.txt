kix_library(KixFamilies MLIR USES KixDialect KixTileDialect)
add_custom_command(TARGET KixFamilies PRE_LINK COMMAND ${CMAKE_COMMAND}
  -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/CheckFamilies.cmake)
