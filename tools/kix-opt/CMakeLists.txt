kix_tool(kix-opt MLIR USES KixTarget KixRecords)
