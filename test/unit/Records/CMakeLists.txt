kix_unit_test(RecordsTest USES KixProgram)
