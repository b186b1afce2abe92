kix_tool(kix-sim USES KixSim CLI11::CLI11)
