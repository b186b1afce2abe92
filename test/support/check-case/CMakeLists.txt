kix_tool(check-case USES KixTarget KixReference KixRuntime)
set_target_properties(check-case PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
