kix_unit_test(CaseTest USES KixProgram)
