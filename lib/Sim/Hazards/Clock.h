// What a thread is known to come after: vector clocks over a cluster's agents. An agent is a warp,
// or something that completes asynchronously: an mbarrier's phases, or a stream of commit groups.
#pragma once

#include "kix/Sim/Instruction.h"

#include <array>
#include <memory>

namespace kix::sim {

/// Covers all that an agent did up to time `all`, and what its `lanes` did up to time `some`.
struct Stamp {
  uint32_t all = 0;
  uint32_t some = 0;
  LaneMask lanes = 0;

  /// An event of no particular lanes has 0 for `of`.
  bool covers(uint32_t time, LaneMask of) const {
    return time <= all || (time <= some && (of & ~lanes) == 0);
  }
  /// Two partial stamps join to one that may cover more, which can hide a race but not invent one.
  void join(const Stamp &other) {
    all = std::max(all, other.all);
    lanes = (some > all ? lanes : 0) | (other.some > all ? other.lanes : 0);
    some = std::max(some, other.some);
    all = lanes == kAllLanes ? some : all;
  }
};

/// Knowledge of other clusters comes through flags in memory. Each flag has a log of its releases,
/// and a thread knows a prefix of some logs: sorted pairs of a log and a length.
using LogPrefixes = std::vector<std::pair<uint64_t, uint32_t>>;

class Knowledge {
public:
  bool covers(uint32_t agent, uint32_t time, LaneMask lanes) const {
    return agent < stamps.size() && stamps[agent].covers(time, lanes);
  }
  bool coversAllLanes(uint32_t agent, uint32_t time) const {
    return agent < stamps.size() && time <= stamps[agent].all;
  }
  bool knowsRelease(uint64_t log, uint32_t position) const;
  bool knowsAnyRelease() const { return logs != nullptr; }
  bool empty() const { return stamps.empty() && !logs; }

  void add(uint32_t agent, const Stamp &stamp);
  void addLog(uint64_t log, uint32_t length);
  void join(const Knowledge &other);
  void joinLogs(const Knowledge &other);
  void clear();

private:
  std::vector<Stamp> stamps;
  std::shared_ptr<const LogPrefixes> logs;
};

/// The senses in which one event can come before another.
enum class View : uint8_t {
  Reached,     ///< It has executed. Enough before overwriting what it read.
  Visible,     ///< What it wrote can be read.
  Drained,     ///< Its shared loads have their data, which an mbarrier arrival does not wait for.
  ProxyShared, ///< Visible, and a proxy fence has passed it to TMA and wgmma.
  ProxyGlobal,
  FencedCta, ///< Visible, and a fence of this scope lets a relaxed write release it.
  FencedCluster,
  FencedGpu,
  Observed, ///< A relaxed read saw it released; a fence will make it Visible.
};

constexpr View fencedAt(Scope scope) {
  return static_cast<View>(int(View::FencedCta) + int(std::min(scope, Scope::Gpu)));
}

struct Clock {
  std::array<Knowledge, int(View::Observed) + 1> views;
  /// Every cluster with a lower serial number belongs to a launch that has finished.
  uint32_t finishedBelow = 0;

  Knowledge &operator[](View view) { return views[int(view)]; }
  const Knowledge &operator[](View view) const { return views[int(view)]; }
  void join(const Clock &other);
  void clear();
};

} // namespace kix::sim
