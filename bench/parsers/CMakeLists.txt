# A libFuzzer program with ASan and UBSan. Only its SOURCES, which should include the parser's own,
# are instrumented. It needs Debian's libclang-rt-22-dev.
option(KIX_FUZZ_PARSERS "Build the parsers' fuzzers in bench/parsers" OFF)
function(kix_parser_fuzzer name)
  if(KIX_FUZZ_PARSERS)
    kix_tool(${name} NO_PCH ${ARGN})
    set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitizers} -gline-tables-only
      "SHELL:-include cmake/pch/Plain.h")
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
endfunction()

set(parsers Support/Json Support/Limits Program/Schedule Records/Digest Records/Import
  Records/Rules Records/Run Records/Yaml)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/lib/\\0.cpp")
kix_parser_fuzzer(kix-fuzz-documents SOURCES Documents.cpp ${parsers} USES KixRecords)

set(parsers Program/Case Program/Program Sim/GlobalMemory Sim/TensorMap Sim/Ptx/Decoder
  Sim/Ptx/Expansions Sim/Ptx/Layout Sim/Ptx/Module Sim/Ptx/Opcodes Sim/Ptx/Parser)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/lib/\\0.cpp")
kix_parser_fuzzer(kix-fuzz-ptx SOURCES Ptx.cpp ${parsers} USES KixSim)
