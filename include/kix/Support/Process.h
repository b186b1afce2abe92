#pragma once

#include "kix/Support/Files.h"

#include <optional>
#include <string>
#include <vector>

namespace kix {

struct ProcessResult {
  int status = 0; ///< The exit status, if `signal` is 0.
  int signal = 0;
  bool timedOut = false;
  std::string output;
  std::string errors;

  bool succeeded() const { return status == 0 && signal == 0 && !timedOut; }
};

/// Runs `arguments[0]` without a shell and kills it after `seconds`. Throws InputError if it
/// cannot start.
ProcessResult runProcess(const std::vector<std::string> &arguments,
                         std::optional<double> seconds = std::nullopt);

/// Looks for an executable in PATH.
std::optional<Path> findProgram(const std::string &name);

} // namespace kix
