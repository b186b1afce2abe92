// kix-sim's subcommands. Each returns the exit status.
#pragma once

#include <string>

namespace kix::sim {

struct RunArguments {
  std::string folder;
  std::string out;
  std::string target = "h100-sxm";
  bool json = false;
  bool skipHazards = false;
};

int runCommand(const RunArguments &arguments);

} // namespace kix::sim
