kix_unit_test(BaselineTest USES KixBaselines KixTarget KixTestGraphs KixStandInDriver)
target_compile_definitions(BaselineTest
  PRIVATE KIX_STAND_IN_FOLDER="$<TARGET_FILE_DIR:KixStandInLibraries>" KIX_RUN="$<TARGET_FILE:kix-run>")
add_dependencies(BaselineTest KixStandInLibraries kix-run)
