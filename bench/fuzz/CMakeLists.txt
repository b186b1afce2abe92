kix_tool(kix-fuzz USES KixTarget KixRuntime KixTestGraphs CLI11::CLI11)

add_test(NAME fuzz COMMAND kix-fuzz --count 60 --ops 5 --elements 3000)
add_test(NAME fuzz-layers COMMAND kix-fuzz --count 25 --layers --ops 2)
add_test(NAME mutants COMMAND kix-fuzz --count 6 --layers --ops 2 --elements 2000 --mutants 1)
add_test(NAME reference-against-pytorch WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND sh -c "\"$0\" --count 600 --ops 4 --elements 1500 --export \"$1\" &&
    exec \"\${KIX_PYTHON:-.venv/bin/python}\" -W ignore bench/fuzz/against_pytorch.py \"$1\""
    $<TARGET_FILE:kix-fuzz> ${CMAKE_CURRENT_BINARY_DIR}/exported)
