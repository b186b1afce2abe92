#include "kix/Tune/ProgressBar.h"

#include "kix/Records/Manifest.h"
#include "kix/Records/Table.h"

#include <sys/ioctl.h>
#include <unistd.h>

namespace kix::tune {
namespace {

constexpr size_t kBarCells = 12;
constexpr const char *kEraseLine = "\r\033[K";

} // namespace

ProgressBar::ProgressBar(std::ostream &out, int columns, const std::string &name,
                         double budgetSeconds, bool estimated)
    : out(out), columns(columns), problem(records::printable(name)), budgetSeconds(budgetSeconds),
      estimated(estimated) {
  if (columns == 0)
    return;
  clock = std::jthread([this](const std::stop_token &stop) {
    std::unique_lock lock(mutex);
    while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(500),
                             [&] { return stop.stop_requested(); }))
      draw();
  });
}

ProgressBar::~ProgressBar() {
  clock = {};
  if (columns > 0)
    out << kEraseLine << std::flush;
}

void ProgressBar::update(const Progress &progress) {
  std::lock_guard lock(mutex);
  bool gained = progress.bestMicroseconds.value_or(HUGE_VAL) < 0.995 * printedBest;
  bool movedOn = progress.stage != shown.stage && progress.trials != printedTrials;
  shown = progress;
  if (columns == 0 && !gained && !movedOn)
    return;
  printedBest = progress.bestMicroseconds.value_or(HUGE_VAL);
  printedTrials = progress.trials;
  draw();
}

void ProgressBar::draw() {
  double spent = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  std::string line = concat(shown.trials, shown.trials == 1 ? " trial, " : " trials, ");
  if (shown.bestMicroseconds)
    line += concat("best ", records::formatDuration(*shown.bestMicroseconds * 1000),
                   estimated ? " estimated, " : ", ");
  if (budgetSeconds > 0)
    line += concat(std::max(0LL, std::llround(budgetSeconds - spent)), " s left: ");
  line += shown.stage;
  if (columns == 0) {
    out << concat(problem, ": ", line, "\n") << std::flush;
    return;
  }
  std::string bar(static_cast<size_t>(kBarCells * std::min(1.0, spent / budgetSeconds)), '#');
  bar.resize(kBarCells, '.');
  // A line that wrapped could not be erased.
  out << kEraseLine + records::clipped(concat("[", bar, "] ", line, " of ", problem), columns - 1)
      << std::flush;
}

int terminalColumns() {
  const char *terminal = std::getenv("TERM");
  if (!isatty(STDERR_FILENO) || (terminal && std::string_view(terminal) == "dumb"))
    return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

} // namespace kix::tune
