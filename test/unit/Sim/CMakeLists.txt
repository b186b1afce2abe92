kix_unit_test(SimTest USES KixSim)
