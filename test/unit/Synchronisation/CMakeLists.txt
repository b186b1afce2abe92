kix_unit_test(SynchronisationTest USES KixTarget KixSim)
