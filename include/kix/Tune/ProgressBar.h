#pragma once

#include "kix/Tune/Tuner.h"

#include <condition_variable>
#include <thread>

namespace kix::tune {

/// Shows one problem's search. On a terminal it is one line, redrawn. Elsewhere it is a plain line
/// for each stage and each gain.
class ProgressBar {
public:
  /// `columns` is the terminal's width, or 0 if `out` is not one.
  ProgressBar(std::ostream &out, int columns, const std::string &name, double budgetSeconds,
              bool estimated);
  ~ProgressBar();

  void update(const Progress &progress);

private:
  void draw();

  std::ostream &out;
  int columns;
  std::string problem;
  double budgetSeconds;
  bool estimated;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();

  std::mutex mutex;
  Progress shown;
  double printedBest = HUGE_VAL;
  int printedTrials = 0;
  std::condition_variable_any sleeper;
  std::jthread clock;
};

/// The width of standard error, or 0 if it is not a terminal.
int terminalColumns();

} // namespace kix::tune
