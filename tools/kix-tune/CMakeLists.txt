kix_tool(kix-tune USES KixTune CLI11::CLI11)
