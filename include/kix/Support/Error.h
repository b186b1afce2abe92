#pragma once

#include <functional>
#include <sstream>
#include <stdexcept>
#include <string>

namespace kix {

/// Joins anything printable: `concat("axis ", name, " is ", 3)`.
template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// A failure whose message is written for the user. Never throw one through MLIR, which is built
/// without exceptions: passes and verifiers emit diagnostics.
class Error : public std::runtime_error {
public:
  template <typename... Parts>
  explicit Error(const std::string &first, const Parts &...rest)
      : std::runtime_error(concat(first, rest...)) {}
};

/// Bad input or usage. The message names the cause and the place.
class InputError : public Error {
public:
  using Error::Error;
};

enum ExitStatus : int { kSuccess = 0, kCheckFailed = 1, kBadInput = 2 };

/// Runs a tool's body. An exception becomes "TOOL: error: ..." on standard error and status 2.
int runTool(const char *name, const std::function<int()> &body);

} // namespace kix
