#include "Clock.h"

namespace kix::sim {

bool Knowledge::knowsRelease(uint64_t log, uint32_t position) const {
  if (!logs)
    return false;
  auto found = std::ranges::upper_bound(*logs, std::pair(log, position));
  return found != logs->end() && found->first == log;
}

void Knowledge::add(uint32_t agent, const Stamp &stamp) {
  if (agent >= stamps.size())
    stamps.resize(agent + 1);
  stamps[agent].join(stamp);
}

void Knowledge::addLog(uint64_t log, uint32_t length) {
  if (knowsRelease(log, length - 1))
    return;
  Knowledge one;
  one.logs = std::make_shared<LogPrefixes>(1, std::pair(log, length));
  joinLogs(one);
}

void Knowledge::join(const Knowledge &other) {
  if (other.stamps.size() > stamps.size())
    stamps.resize(other.stamps.size());
  for (size_t agent = 0; agent < other.stamps.size(); ++agent)
    stamps[agent].join(other.stamps[agent]);
  if (other.logs)
    joinLogs(other);
}

void Knowledge::joinLogs(const Knowledge &other) {
  if (!logs || !other.logs || logs == other.logs) {
    logs = logs ? logs : other.logs;
    return;
  }
  LogPrefixes merged;
  std::ranges::merge(*logs, *other.logs, std::back_inserter(merged));
  // Of two prefixes of one log, the longer comes second.
  auto kept = std::unique(merged.rbegin(), merged.rend(),
                          [](const auto &a, const auto &b) { return a.first == b.first; });
  merged.erase(merged.begin(), kept.base());
  if (merged == *other.logs)
    logs = other.logs;
  else if (merged != *logs)
    logs = std::make_shared<LogPrefixes>(std::move(merged));
}

void Knowledge::clear() {
  stamps.clear();
  logs.reset();
}

void Clock::join(const Clock &other) {
  for (size_t view = 0; view < views.size(); ++view)
    if (!other.views[view].empty())
      views[view].join(other.views[view]);
  finishedBelow = std::max(finishedBelow, other.finishedBelow);
}

void Clock::clear() {
  for (Knowledge &view : views)
    view.clear();
  finishedBelow = 0;
}

} // namespace kix::sim
