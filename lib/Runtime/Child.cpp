#include "Child.h"

#include <csignal>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kix {

constexpr size_t kLogTailBytes = 600;

Child::Child(const Path &executable, Path logFile) : log(std::move(logFile)) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    throw InputError("cannot make a socket for kix-run: ", std::strerror(errno));
  link.emplace(ends[0]);
  Channel childsEnd(ends[1]);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  // In a group of its own, Ctrl-C does not reach it and is not taken for a candidate's crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::string program = executable.string(), command = "serve";
  std::array<char *, 3> arguments{program.data(), command.data(), nullptr};
  int failure =
      posix_spawn(&process, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    throw InputError("cannot run ", program, ": ", std::strerror(failure));
}

Child::~Child() { stop(); }

int Child::stop() {
  int status = 0;
  if (process > 0) {
    kill(process, SIGKILL);
    while (waitpid(process, &status, 0) < 0 && errno == EINTR)
      continue;
    process = 0;
  }
  return status;
}

TrialResult Child::explainDeath() {
  // A process that is already exiting keeps its own status.
  int status = stop();
  int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (signal == SIGKILL)
    return {TrialStatus::OutOfMemory, "kix-run was killed, as when the host runs out of memory"};
  if (signal == SIGTERM || signal == SIGINT || signal == SIGHUP)
    return {TrialStatus::Skipped, concat("kix-run was stopped: ", strsignal(signal))};

  std::string reason = signal ? concat("kix-run died: ", strsignal(signal))
                              : concat("kix-run exited with status ", WEXITSTATUS(status));
  std::string printed = readFile(log);
  printed.erase(printed.find_last_not_of('\n') + 1);
  if (!printed.empty())
    reason += ": " + printed.substr(printed.size() - std::min(printed.size(), kLogTailBytes));
  return {TrialStatus::Crashed, reason};
}

} // namespace kix
