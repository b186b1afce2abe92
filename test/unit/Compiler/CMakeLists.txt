kix_unit_test(CompilerTest USES KixTarget KixReference KixRuntime)
