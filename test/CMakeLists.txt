kix_add_components(support)
kix_add_components(unit)

add_test(NAME lit COMMAND ${LLVM_TOOLS_BINARY_DIR}/lit -sv ${CMAKE_CURRENT_SOURCE_DIR}/lit
  -Dbuild=${PROJECT_BINARY_DIR} -Dllvm=${LLVM_TOOLS_BINARY_DIR})

add_test(NAME python WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/python
  COMMAND sh -c "exec \"\${KIX_PYTHON:-../.venv/bin/python}\" -m pytest -q")
set_tests_properties(python PROPERTIES ENVIRONMENT KIX_BIN=${PROJECT_BINARY_DIR}/bin COST 1000)
