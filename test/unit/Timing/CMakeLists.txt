kix_unit_test(TimingTest USES KixSim)
