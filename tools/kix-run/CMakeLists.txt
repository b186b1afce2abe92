kix_tool(kix-run USES KixWorker CLI11::CLI11)
