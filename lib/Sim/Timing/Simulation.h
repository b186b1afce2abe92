// Times a sample of a launch's CTAs on one SM, or on as many SMs as a cluster spans.
#pragma once

#include "MachineOp.h"
#include "Memory.h"
#include "Profile.h"

#include <queue>

namespace kix::sim::timing {

class Tracer;

struct Sample {
  /// The clusters to run, in order, by their number in the grid.
  std::vector<int64_t> clusters;
  int clusterSize = 1;
  int slots = 1; ///< CTAs that an SM holds at once.
  int warpsPerCta = 1;
  int64_t sharedBytesPerSm = 0;
  double copies = 1; ///< The card's work over that of the simulated SMs.
  bool inOrder = true;
  Sharing sharing;
  /// Past this many ops, the run stops as soon as its loops' trip counts tell what is left.
  double budget = 0;
  bool timeline = false;
};

/// Cycles for which each resource was busy, summed over the simulated SMs and their schedulers.
struct Busy {
  Cycles issue = 0;
  std::array<Cycles, kPipes> pipes{};
  Cycles tensor = 0;
  Cycles tensorEnergy = 0; ///< `tensor`, weighted by each op's power.
  Cycles banks = 0;
  Cycles tma = 0;
  Cycles loadPort = 0;
  Cycles storePort = 0;
  Cycles requestPort = 0;
};

struct SampleResult {
  Cycles cycles = 0;
  double nanoseconds = 0;
  /// The whole sample's time over the simulated time; above 1 if the run stopped early.
  double stretch = 1;
  /// From one CTA's start to that of the next in its place, while there was always a next.
  Cycles turnaround = 0;
  double ops = 0;
  double instructions = 0;
  double sharedWavefronts = 0;
  double sharedConflicts = 0;
  Busy busy;
  MemorySystem::Totals memory;
  std::vector<WarpRole> roles;
  std::vector<WaitSite> conflicts;
  std::vector<TimelineSpan> timeline;
};

class Simulation {
public:
  Simulation(const Card &card, const Sample &sample, Tracer &tracer);
  /// Throws FaultError.
  SampleResult run();

private:
  static constexpr int kSchedulers = 4;
  struct Cta;
  struct Scheduler;
  struct Sm;

  /// When the last few entries of a queue leave it.
  class History {
  public:
    void push(Cycles time) { times[count++ % times.size()] = time; }
    Cycles back(double depth) const {
      return times[(count + times.size() - std::min(size_t(depth), times.size())) % times.size()];
    }

  private:
    std::array<Cycles, 32> times{};
    size_t count = 0;
  };

  /// Asynchronous work that is waited for in committed groups.
  struct Groups {
    Cycles latest = 0;
    History committed;
    void add(Cycles done) { latest = std::max(latest, done); }
    void commit() { committed.push(latest); }
    Cycles allBut(uint32_t pending) const { return committed.back(pending + 1); }
  };

  struct Warp {
    Cycles readyAt = kNever;
    Pipe pipe = Pipe::None; ///< Of `op`.
    Stall reason = Stall::Dependence;
    int blamedLine = 0;
    const MachineOp *op = nullptr; ///< The next to issue.
    const Segment *segment = nullptr;
    Cycles lastIssue = 0;
    Cycles blockedUntil = 0; ///< What the op just issued holds the warp for.
    Stall blockedBy = Stall::Dependence;
    int id = 0;    ///< As the tracer knows it.
    int index = 0; ///< In its CTA.
    Cta *cta = nullptr;
    Scheduler *scheduler = nullptr;
    Trace trace;
    struct Slot {
      Cycles readyAt = 0;
      Stall reason = Stall::Dependence;
    };
    std::vector<Slot> scoreboard;
    Groups copies, bulkReads;
    Groups wgmmas; ///< On the tensor core's own clock.
    std::optional<Cycles> awaitedWgmma;
    /// When it issued a wait, if its next segment is not traced until that ends.
    std::optional<Cycles> parkedAt;
    Cycles lastAccess = 0;
    uint32_t arrivedPhase = 0;
    uint32_t clusterPhase = 0;
  };

  struct Scheduler {
    std::vector<Warp *> warps; ///< Oldest first.
    Cycles nextAt = kNever;
    Cycles issueFree = 0;
    std::array<Cycles, kPipes> pipeFree{};
    History loadStores;
    /// The tensor core's clock runs behind by the cycles that float instructions took from it.
    Cycles tensorLag = 0;
    Cycles tensorFree = 0;
    History wgmmas;
    double bankRateBesideTensor = 1;
    Sm *sm = nullptr;
    Cycles tensorBusyUntil() const { return tensorFree + tensorLag; }
  };

  struct Sm {
    explicit Sm(double l1Bytes) : l1(l1Bytes) {}
    std::array<Scheduler, kSchedulers> schedulers;
    L1Cache l1;
    Cycles loadStoreFree = 0;
    Cycles requestPortFree = 0;
    Cycles loadPortFree = 0;
    Cycles tmaFree = 0;
    Cycles remotePortFree = 0;
    /// The last strong write to global memory.
    Cycles lastSignal = 0;
    uint64_t lastSignalledLine = 0;
    std::map<uint32_t, Cycles> tensorMaps; ///< When each was fetched.
  };

  struct Barrier {
    int arrived = 0;
    int expected = 0; ///< Warps; 0 for all that are alive.
    uint32_t phase = 0;
    Cycles first = 0, latest = 0; ///< Arrivals.
    Cycles released = 0;
    std::vector<Warp *> waiting;
  };

  struct Mbarrier {
    int32_t expected = 0;
    int32_t pending = 0;
    int64_t bytes = 0;
    uint32_t phase = 0;
    Cycles latest = 0;
    Cycles completed = 0;
    std::vector<Warp *> waiting;
  };

  struct Cluster;
  struct Cta {
    std::vector<Warp> warps;
    int liveWarps = 0;
    uint32_t serial = 0;
    uint32_t rank = 0;
    Sm *sm = nullptr;
    Cluster *cluster = nullptr;
    std::array<Barrier, 16> barriers;
    std::unordered_map<uint32_t, Mbarrier> mbarriers;
  };

  /// A place for one cluster.
  struct Cluster {
    std::vector<Cta> ctas;
    int slot = 0;
    int liveWarps = 0;
    int runs = 0;
    Cycles started = 0;
    Cycles finished = 0;
    Barrier barrier;
  };

  struct Delivery {
    Cycles at;
    Cta *cta;
    uint32_t serial;
    Signal signal;
    bool operator<(const Delivery &other) const { return at > other.at; }
  };

  // Issue.cpp
  void startCluster(Cluster &cluster, Cycles earliest);
  void runScheduler(Scheduler &scheduler, Cycles until);
  void issue(Warp &warp, Cycles now);
  void account(Warp &warp, Cycles now);
  void compute(Warp &warp, const MachineOp &op, Cycles now);
  void advance(Warp &warp, Cycles now);
  bool fetchSegments(Warp &warp, Cycles now);
  void prepare(Warp &warp);
  void wake(Warp &warp, Cycles at);
  void exit(Warp &warp, Cycles now);
  void advanceClock(Cycles now);
  std::optional<double> predictStretch(Cycles now);
  [[noreturn]] void reportDeadlock();
  bool traces(const Sm &sm) const { return profile.recordsTimeline() && &sm == &sms.front(); }

  // LoadStore.cpp
  Cycles useLoadStoreUnit(Warp &warp, Cycles now, double passes, Cycles notBefore = 0,
                          double bankShare = 1);
  double busySms() const {
    return std::min<double>(card.gpu.sms, sample.copies * sample.clusterSize);
  }
  Cycles ask(Sm &sm, Cycles now, double requests, int buffer);
  Cycles accessShared(Warp &warp, const Access &access, Cycles now);
  Cycles poll(Sm &sm, Cycles now, Requests requests);
  Cycles loadGlobal(Warp &warp, const MachineOp &op, const Access &access, Cycles now);
  Cycles storeGlobal(Warp &warp, const MachineOp &op, const Access &access, Cycles now);
  Cycles spill(Warp &warp, const MachineOp &op, Cycles now);
  Cycles sendToL2(Sm &sm, Cycles now, double bytes);
  Cycles receiveFromL2(Sm &sm, Cycles asked, Cycles ready, double bytes);
  Cycles useTma(Warp &warp, const Access &access, Cycles now);
  void bulkLoad(Warp &warp, const MachineOp &op, const Access &access, Cycles now);
  void bulkStore(Warp &warp, const MachineOp &op, const Access &access, Cycles now);
  void remoteStore(Warp &warp, const MachineOp &op, const Access &access, Cycles now);

  // Synchronise.cpp
  void perform(Warp &warp, const MachineOp &op, Cycles now);
  void wgmma(Warp &warp, const MachineOp &op, Cycles now);
  void arrive(Barrier &barrier, Cycles at, int alive, Cycles latency);
  void releaseIfFull(Barrier &barrier, int alive, Cycles latency);
  void send(Warp &warp, const Signal &signal, Cycles at);
  void deliver(Cta &cta, const Signal &signal, Cycles at);
  void waitForMbarrier(Warp &warp, const MachineOp &op, const Access &access, Cycles now);

  static void block(Warp &warp, Cycles until, Stall reason) {
    warp.blockedUntil = std::max(warp.blockedUntil, until);
    warp.blockedBy = reason;
  }
  static Requests requestsOf(const Warp &warp, const Access &access) {
    return Requests(warp.trace.requests).subspan(access.firstRequest, access.requestCount);
  }
  static std::span<const Signal> signalsOf(const Warp &warp, const Access &access) {
    return std::span(warp.trace.signals).subspan(access.firstSignal, access.signalCount);
  }

  const Card &card;
  const Sample &sample;
  Tracer &tracer;
  MemorySystem memory;
  Profile profile;
  std::deque<Sm> sms;
  std::deque<Cluster> clusters;
  std::priority_queue<Delivery> deliveries;
  size_t clustersStarted = 0;
  int clustersRunning = 0;
  uint32_t ctasStarted = 0;
  Cycles nextStart = 0;
  Cycles lastActivity = 0;
  /// Sums and counts of turnarounds: of the first CTA in each place, and of later ones.
  std::array<std::pair<Cycles, int>, 2> turnarounds{};
  double clock;
  Cycles clockSetAt = 0;
  std::vector<LineRequest> misses;
  std::vector<Warp::Slot> carried;
  SampleResult result;
};

} // namespace kix::sim::timing
