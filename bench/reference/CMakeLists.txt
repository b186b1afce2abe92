kix_tool(kix-bench-reference USES KixTarget KixReference)
