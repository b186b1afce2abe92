kix_tool(kix-bench-simulator USES KixTarget KixSim)
