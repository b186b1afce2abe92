// What happens before what in one cluster, from its barriers, mbarriers, fences, groups and flags.
#pragma once

#include "History.h"

namespace kix::sim {

/// What completes in commit groups.
enum class Stream : uint8_t { CpAsync, BulkRead, BulkWrite, Wgmma };

class Ordering {
public:
  Ordering(const Grid &grid, LaunchHistory &history) : grid(grid), history(history) {}

  void start(int64_t clusterIndex);
  uint32_t serial() const { return clusterSerial; }

  /// A new event of the warp, as a record without a range or lanes.
  Record eventOf(const Warp &warp, const Instruction &in);
  /// Makes `event` asynchronous: complete with its stream's group, or the mbarrier's current phase.
  void completeWith(Record &event, const Warp &warp, Stream stream);
  void completeWith(Record &event, uint32_t mbarrier);

  /// Whether the part `theirs` of `earlier` comes before what the lanes `mine` do now.
  bool precedes(const Record &earlier, LaneMask theirs, View view, const Warp &warp, LaneMask mine);
  /// For an asynchronous event of this cluster: its stream, unless an mbarrier completes it, and
  /// whether the warp that issued it has waited for it.
  std::optional<Stream> streamOf(const Record &event) const;
  bool issuerHasAwaited(const Record &event) const;
  /// Whether `warp` has waited for its own cp.async group of the same number as the event's.
  bool hasAwaitedLikeGroup(const Warp &warp, const Record &event);
  const Clock &knownToAllLanes(const Warp &warp) { return stateOf(warp).common; }

  /// A test_wait or try_wait may fail, so it orders nothing until its result has been read.
  bool hasUntestedWaits() const { return !untestedWaits.empty(); }
  void noteTests(const Warp &warp, const Instruction &in);
  /// The line of such a wait by this warp, or 0.
  int untestedWaitOf(const Warp &warp) const;
  /// The line of a parity wait by this warp that may pass a lap early, or 0.
  int unsafeWaitOf(const Warp &warp) { return stateOf(warp).unsafeWaitLine; }

  /// The warp has used the result of its shared load at `time`.
  void drainLoads(const Warp &warp, uint32_t time);
  /// Notes a lane's access to a shared address, whose CTA must be running until it is done.
  void requireAlive(Warp &warp, const Instruction &in, const Record &access, uint32_t address,
                    int lane);
  /// The release and acquire effects of a strong access.
  void passThroughFlags(const Warp &warp, const Instruction &in, const MemoryAccess &access);

  void onInstruction(const Warp &warp, const Instruction &in, LaneMask lanes);
  void onConverge(const Warp &warp, LaneMask lanes);
  void onBarrier(const Warp &warp, const BarrierEvent &event);
  void onMbarrier(Warp &warp, const Instruction &in, const MbarrierEvent &event);
  void onPhase(uint32_t address);
  void onExit(const Warp &warp, const Instruction &in);

private:
  struct Group {
    LaneMask lanes;
    uint32_t time;
    uint32_t number; ///< Among the warp's groups of its stream, from 1.
  };

  struct UntestedWait {
    const Warp *warp;
    const Instruction *instruction;
    LaneMask lanes;
    Clock completed;
  };

  struct Visitor {
    Record access;
    uint32_t address;
  };

  struct WarpState {
    const Instruction *current = nullptr;
    uint32_t time = 0;
    uint32_t drained = 0;
    /// When all lanes last met, when each last met any other, and those that have since met.
    uint32_t converged = 0;
    std::array<uint32_t, kLanes> met{};
    LaneMask partners = 0;
    /// What all lanes know, and what the `informed` lanes have learnt besides since they last met.
    Clock common;
    Clock extended;
    LaneMask informed = 0;
    std::array<uint32_t, 4> streamAgents{};
    std::vector<Group> cpAsyncGroups, bulkGroups, wgmmaGroups;
    uint32_t lastAwaitedCpAsync = 0; ///< A group's number.
    uint32_t wgmmas = 0;
    int unsafeWaitLine = 0;
  };

  struct BarrierState {
    Clock clock;
    std::vector<Record> arrivals, lastArrivals;
    std::vector<int> waiting;
  };

  struct MbarrierState {
    uint32_t agent = 0;
    uint32_t completions = 0; ///< Over all its initialisations.
    Record initialisation;
    bool isFenced = false; ///< By fence.mbarrier_init, which lets a relaxed barrier publish it.
    Clock arriving, completed;
    /// Each phase's arrivals: this one's and the two before. A phase with bytes has an async entry.
    std::array<std::vector<Record>, 3> arrivals;
  };

  struct CtaState {
    std::array<BarrierState, kClusterBarrier> barriers;
    Clock exited;
    /// Each agent's last access that must be done before the CTA exits.
    std::map<uint32_t, Visitor> visitors;
    bool triggered = false, triggeredBeforeWait = false, waited = false;
  };

  WarpState &stateOf(const Warp &warp) { return warps[warp.indexInCluster()]; }
  uint32_t agentOf(const Warp &warp, Stream stream);
  const Clock &clockOf(const Warp &warp, LaneMask lanes);
  /// Calls `learn(clock)` on each clock through which `lanes` know things.
  template <typename Learn>
  void teach(const Warp &warp, LaneMask lanes, Learn learn);
  Stamp ownStamp(const Warp &warp, LaneMask lanes);
  /// Adds what `lanes` know and have done. With `fenced`, only that view of it becomes visible.
  void releaseInto(Clock &clock, const Warp &warp, LaneMask lanes, std::optional<View> fenced = {},
                   bool awaitsLoads = true);
  void fence(const Warp &warp, const Instruction &in, LaneMask lanes);
  void awaitGroups(const Warp &warp, LaneMask lanes, const std::vector<Group> &groups,
                   uint64_t left, Stream stream);
  void arriveAtBarrier(const Warp &warp, const BarrierEvent &event, BarrierState &barrier);
  void passMbarrier(const Warp &warp, const Instruction &in, const MbarrierEvent &event,
                    const MbarrierState &mbarrier);
  void acquirePhase(const Warp &warp, const Instruction &in, LaneMask lanes,
                    const Clock &completed);
  bool hasSeenAll(const Warp &warp, const std::vector<Record> &events);

  const Grid &grid;
  LaunchHistory &history;
  uint32_t clusterSerial = 0;
  uint32_t agents = 0;
  std::vector<WarpState> warps;
  std::vector<CtaState> ctas;
  std::unordered_map<uint32_t, MbarrierState> mbarriers;
  Clock clusterArriving, clusterCompleted;
  std::vector<UntestedWait> untestedWaits;
};

} // namespace kix::sim
