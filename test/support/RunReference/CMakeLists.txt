kix_tool(run-reference MLIR USES KixTarget KixReference)
set_target_properties(run-reference PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
