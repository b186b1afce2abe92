#pragma once

#include <string>
#include <vector>

namespace kix::sim {

struct TimeArguments {
  std::string folder;
  std::string target = "h100-sxm";
  std::string trace;
  std::vector<std::string> constants; ///< NAME=VALUE
  bool json = false;
};

/// `kix-sim time`. Returns the exit status.
int timeCommand(const TimeArguments &arguments);

} // namespace kix::sim
