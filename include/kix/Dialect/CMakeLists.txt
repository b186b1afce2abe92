add_custom_target(KixGeneratedHeaders)

# Runs mlir-tblgen on `file` for each "output=flags" that follows.
function(kix_tablegen file)
  set(LLVM_TARGET_DEFINITIONS ${file})
  foreach(job IN LISTS ARGN)
    string(REGEX MATCH "^([^=]+)=(.*)$" job "${job}")
    separate_arguments(flags UNIX_COMMAND "${CMAKE_MATCH_2}")
    mlir_tablegen(${CMAKE_MATCH_1} ${flags})
  endforeach()
  string(MAKE_C_IDENTIFIER ${file} name)
  add_custom_target(Generate_${name} DEPENDS ${TABLEGEN_OUTPUT})
  add_dependencies(KixGeneratedHeaders Generate_${name})
endfunction()

kix_add_components(.)
