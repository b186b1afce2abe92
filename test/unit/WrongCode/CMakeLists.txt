kix_unit_test(WrongCodeTest USES KixTarget KixReference KixRuntime)
