# Fails the build if a family reaches below the tile dialect. Run with -DFOLDER=... -P.

file(GLOB_RECURSE sources ${FOLDER}/*.cpp ${FOLDER}/*.h)
foreach(source IN LISTS sources)
  file(STRINGS ${source} lines REGEX "(NVVM|LLVM|gpu|nvgpu)::|LLVMIR/|Dialect/(NV)?GPU|\"(nvvm|llvm|gpu)\\.")
  if(lines)
    message(FATAL_ERROR "${source}: a family emits tile ops only, but this has:\n${lines}")
  endif()
endforeach()
