// kix-sim's subcommands. Each returns the exit status.
#pragma once

#include <string>
#include <vector>

namespace kix::sim {

struct RunArguments {
  std::string folder;
  std::string out;
  std::string target = "h100-sxm";
  bool json = false;
  bool skipHazards = false;
};

int runCommand(const RunArguments &arguments);

struct TimeArguments {
  std::string folder;
  std::string target = "h100-sxm";
  std::string trace;
  std::vector<std::string> constants; ///< NAME=VALUE
  bool json = false;
};

int timeCommand(const TimeArguments &arguments);

} // namespace kix::sim
