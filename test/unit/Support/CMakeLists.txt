kix_unit_test(SupportTest USES KixSupport)
