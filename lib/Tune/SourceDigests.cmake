# Writes OUTPUT, which defines the functions that identify this build's sources.

function(digest_of result seed)
  list(TRANSFORM ARGN PREPEND ${ROOT}/)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ARGN})
  list(FILTER files INCLUDE REGEX "\\.(h|cpp|cu|cuh|td|inc|def|ptx)$")
  set(listing ${seed})
  foreach(file IN LISTS files)
    file(SHA256 ${ROOT}/${file} hash)
    string(APPEND listing "\n${file} ${hash}")
  endforeach()
  string(SHA256 hash "${listing}")
  set(${result} sha256:${hash} PARENT_SCOPE)
endfunction()

digest_of(everything "LLVM ${LLVM}" include/* lib/* kernels/*)
digest_of(simulator "" include/kix/Sim/* lib/Sim/* lib/Program/Gpu.cpp)
file(WRITE ${OUTPUT} "namespace kix::tune {
const char *sourceDigest() { return \"${everything}\"; }
const char *simulatorDigest() { return \"${simulator}\"; }
const char *kixVersion() { return \"${VERSION}\"; }
} // namespace kix::tune
")
