kix_tool(kix-fuzz USES KixTarget KixRuntime KixTestGraphs CLI11::CLI11)
