kix_unit_test(TuneTest USES KixTune)
