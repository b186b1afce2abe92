#include "kix/Support/Process.h"

#include "kix/Support/Error.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace kix {
namespace {

pid_t spawn(const std::vector<std::string> &arguments, const Path &output, const Path &errors) {
  std::vector<char *> argv;
  for (const std::string &argument : arguments)
    argv.push_back(const_cast<char *>(argument.c_str()));
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, 1, output.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, errors.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int failure = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0)
    throw InputError("cannot run ", arguments[0], ": ", std::strerror(failure));
  return child;
}

/// A process group would do this, but Ctrl-C would then not reach the child.
void killWithDescendants(pid_t process) {
  kill(process, SIGSTOP);
  std::ifstream children(concat("/proc/", process, "/task/", process, "/children"));
  for (pid_t child = 0; children >> child;)
    killWithDescendants(child);
  kill(process, SIGKILL);
}

} // namespace

ProcessResult runProcess(const std::vector<std::string> &arguments, std::optional<double> seconds) {
  using Clock = std::chrono::steady_clock;
  TemporaryFolder streams;
  Clock::time_point start = Clock::now();
  pid_t child = spawn(arguments, streams / "output", streams / "errors");

  ProcessResult result;
  int status = 0;
  while (true) {
    bool polling = seconds && !result.timedOut;
    pid_t ended = waitpid(child, &status, polling ? WNOHANG : 0);
    if (ended == child)
      break;
    if (ended < 0 && errno != EINTR)
      throw Error("cannot wait for ", arguments[0], ": ", std::strerror(errno));
    if (polling && std::chrono::duration<double>(Clock::now() - start).count() > *seconds) {
      killWithDescendants(child);
      result.timedOut = true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  result.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  result.output = readFile(streams / "output");
  result.errors = readFile(streams / "errors");
  return result;
}

std::optional<Path> findProgram(const std::string &name) {
  const char *variable = std::getenv("PATH");
  std::istringstream folders(variable ? variable : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    Path candidate = Path(folder) / name;
    if (access(candidate.c_str(), X_OK) == 0 && !std::filesystem::is_directory(candidate))
      return candidate;
  }
  return std::nullopt;
}

} // namespace kix
