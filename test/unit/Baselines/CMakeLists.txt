kix_unit_test(BaselineTest USES KixBaselines KixTarget KixTestGraphs KixStandInDriver)
target_compile_definitions(BaselineTest
  PRIVATE KIX_STAND_IN_FOLDER="$<TARGET_FILE_DIR:KixStandInLibraries>")
add_dependencies(BaselineTest KixStandInLibraries)
