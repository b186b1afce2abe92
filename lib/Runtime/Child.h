// One `kix-run serve` process.
#pragma once

#include "kix/Runtime/Channel.h"

namespace kix {

class Child {
public:
  /// What it prints goes to `log`. Throws InputError.
  Child(const Path &executable, Path log);
  /// Kills it.
  ~Child();

  Channel &channel() { return *link; }

  /// For a child that has closed its channel: how it ended, with the last of what it printed.
  TrialResult explainDeath();

private:
  /// Returns the wait status.
  int stop();

  Path log;
  std::optional<Channel> link;
  pid_t process = 0;
};

} // namespace kix
