# What `cmake --install`, `cpack` and a wheel hold. The tools find their data in share/kix beside
# bin/, so an installed kix can be moved, and the build tree has the same layout.

set(programs kix-opt kix-run kix-sim kix-tune)
add_custom_target(kix-programs DEPENDS ${programs})

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kix)
foreach(folder manifests problems python)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/share/kix/${folder} SYMBOLIC)
endforeach()

set(bin bin)
set(share share)
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(share ${SKBUILD_DATA_DIR}/share)
endif()

set_target_properties(kix-opt kix-tune PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(TARGETS ${programs} DESTINATION ${bin})
install(DIRECTORY manifests problems DESTINATION ${share}/kix)
install(DIRECTORY docs/ DESTINATION ${share}/doc/kix)
if(SKBUILD)
  # pip adds the Python package, kix-import and CUDA's tools.
  return()
endif()

install(PROGRAMS tools/kix-import/kix-import DESTINATION bin)
install(DIRECTORY python/kix DESTINATION share/kix/python PATTERN __pycache__ EXCLUDE)

# The CUDA tools that scripts/setup.sh fetched would go with the checkout.
cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${KIX_PTXAS} fetched)
if(fetched)
  file(REAL_PATH ${KIX_PTXAS} ptxas)
  file(REAL_PATH ${KIX_LIBDEVICE} libdevice)
  install(PROGRAMS ${ptxas} DESTINATION libexec/kix/cuda/bin)
  install(FILES ${libdevice} DESTINATION libexec/kix/cuda/nvvm/libdevice)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The kix maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Kernel compiler and autotuner for the H100")
set(CPACK_PACKAGE_DESCRIPTION "kix compiles PyTorch modules to sm_90a PTX, and tunes, checks and
times them on a GPU or on its own simulator. It needs ptxas from CUDA 13.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS python3)
include(CPack)
