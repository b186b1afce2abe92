kix_unit_test(RuntimeTest USES KixRuntime KixStandInDriver KixTestGraphs)
target_compile_definitions(RuntimeTest PRIVATE KIX_RUN="$<TARGET_FILE:kix-run>")
add_dependencies(RuntimeTest kix-run)
