kix_tool(kix-bench-baselines USES KixBaselines KixTarget KixStandInDriver)
target_compile_definitions(kix-bench-baselines
  PRIVATE KIX_STAND_IN_FOLDER="$<TARGET_FILE_DIR:KixStandInLibraries>")
add_dependencies(kix-bench-baselines KixStandInLibraries)
