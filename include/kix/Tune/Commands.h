// kix-tune's commands. Each prints its result, returns its exit status, and throws InputError.
#pragma once

#include "kix/Records/Export.h"
#include "kix/Tune/Tuner.h"

namespace kix::tune {

struct StoreArguments {
  std::optional<Path> store;
  bool json = false;
};

struct ProblemArguments : StoreArguments {
  std::vector<Path> files;
  /// AXIS=VALUE. With several files, each applies to those that have the axis.
  std::vector<std::string> sets;
  std::string precision = "eager";
  /// A folder with NAME.bin for some of the problem's inputs, parameters and states.
  std::optional<Path> example;
  DeviceChoice devices;
  /// Its `compile`, `hint`, `stop` and `onProgress` are filled in for each problem.
  TuneOptions tuning;
};

/// The files of the problems that come with kix.
std::vector<Path> shippedProblems();

/// "90", "90s", "1.5m", "2h" or "500ms". Throws an InputError that starts with `flag`.
double parseSeconds(const std::string &text, const std::string &flag);

int runCommand(const ProblemArguments &arguments);
int checkCommand(const ProblemArguments &arguments, const std::optional<Path> &schedule);
/// `format` is "torch" or "kernelbench". `model` is the Python file whose constructor to repeat.
int emitCommand(const ProblemArguments &arguments, const std::optional<Path> &schedule,
                const std::string &format, const std::optional<Path> &model, const Path &file);
int packCommand(const ProblemArguments &arguments, const Path &folder, int candidates);

int importCommand(const StoreArguments &arguments, const std::vector<Path> &files);
int rankCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors);
/// `format` is "table", "markdown", "csv" or "json".
int compareCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors,
                   const std::string &format);
int reportCommand(const StoreArguments &arguments, const std::vector<std::string> &selectors,
                  const Path &file);
int exportCommand(const StoreArguments &arguments, const records::ExportOptions &options,
                  const Path &file);

} // namespace kix::tune
