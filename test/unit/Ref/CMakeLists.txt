kix_unit_test(RefTest USES KixTestGraphs)
