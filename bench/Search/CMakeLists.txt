kix_tool(kix-bench-search USES KixTune)
