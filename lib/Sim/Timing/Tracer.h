// Runs the sampled warps a block at a time, on the executor, for their branches and addresses.
#pragma once

#include "Contents.h"
#include "Lowering.h"
#include "Slice.h"
#include "kix/Sim/Machine.h"

namespace kix::sim::timing {

/// What is known of a kernel before it runs.
struct KernelPlan {
  KernelPlan(const Kernel &kernel, const Card &card, const Launch &launch,
             std::span<const int> keptRolled);

  Flow flow;
  Slice slice;
  Lowering lowering;
  /// By block: the instructions that run, or whose operands the timing needs.
  std::vector<std::vector<const Instruction *>> steps;
  /// By loop: whether another loop that moves or multiplies data can follow it.
  std::vector<bool> precedesWork;
};

class Tracer : private Observer {
public:
  /// Warps are numbered by slot, then rank in the cluster, then index in the CTA.
  /// Loops are shortened so that one wave takes about `budget` ops.
  Tracer(KernelPlan &plan, const Grid &grid, const Card &card, int slots, double budget);

  void start(int slot, int64_t cluster);
  /// Starts the cluster again, with what it has written to shared memory.
  void rewind(int slot);
  /// Runs the warp's next segment. Null once it has exited.
  const Segment *next(int warp, Cycles now, Trace &trace);
  /// Whether what a warp does after a wait can depend on what other warps did before it.
  bool warpsExchangeValues() const { return plan.slice.readsShared; }
  /// Gives the result of the test_wait that ended the warp's last segment.
  void answer(int warp, bool passes);

  /// The work so far, skipped trips included, over the work that ran.
  double shortening() const { return 1 + workSkipped / std::max(1.0, workDone); }
  /// How long the running clusters will go on, from their loops' trip counts. Empty if those do not
  /// tell yet. With `roughly`, the present loops will do, though outer or later ones may add more.
  std::optional<Cycles> timeLeft(Cycles now, bool roughly) const;

  [[noreturn]] void fail(int warp, const std::string &kind, int line,
                         const std::string &message) const;
  [[noreturn]] void reportEndlessLoop() const;

private:
  /// Lanes that are about to run the same block.
  struct Path {
    uint32_t block = 0;
    LaneMask lanes = 0;
  };

  /// The current run of one loop.
  struct Trips {
    int64_t started = 0;
    /// The trip from which its rate is taken. The first fills the pipeline, so it never is.
    int64_t base = 0;
    Cycles baseAt = 0, latestAt = 0;
    double workBefore = 0;
  };

  /// The difference between the two sides of a loop's exit test, trip by trip.
  struct Gap {
    int64_t trip = 0;
    int64_t value = 0;
    int64_t step = 0;
    int steadySteps = 0;
  };

  struct State {
    sim::Warp *warp = nullptr;
    std::vector<Path> paths; ///< The next to run is last.
    int loop = -1;           ///< Of the last block run.
    double work = 0;         ///< PTX instructions, those of skipped trips too.
    std::vector<Trips> trips;
    std::vector<Gap> gaps;
    const Instruction *test = nullptr;
    LaneMask testLanes = 0;
    /// The polls since the warp last did anything else.
    std::vector<std::pair<uint32_t, uint64_t>> polls;
    int spins = 0;
    int polledBuffer = -1;
  };

  /// The last pattern of addresses at an instruction, which usually repeats.
  struct Pattern {
    std::array<uint32_t, kLanes> offsets{};
    LaneMask lanes = 0;
    BankCost cost;
  };

  // Tracer.cpp
  LaneMask runBlock(State &state, uint32_t block, LaneMask lanes);
  void run(State &state, const Instruction &in, LaneMask lanes);
  void follow(State &state, uint32_t block, LaneMask lanes);
  void notePoll(State &state, const Instruction &in, uint64_t address, int buffer);
  void satisfyPoll(State &state, const Instruction &in, LaneMask lanes);

  // Loops.cpp
  void countTrip(State &state, uint32_t block, LaneMask lanes);
  void skipTrips(State &state, int loop, LaneMask lanes);
  void watchGap(State &state, const Instruction &in, LaneMask lanes);
  std::optional<double> tripsLeft(const State &state, int loop) const;

  // Describe.cpp
  void describe(State &state, const Instruction &in, Access &access);
  void describeMemory(State &state, const Instruction &in, Access &access);
  void describeShared(State &state, const Instruction &in, const LaneAddresses &addresses,
                      LaneMask lanes, int bytes, Access &access);
  void describeGlobal(State &state, const Instruction &in, const LaneAddresses &addresses,
                      LaneMask lanes, int bytes, Access &access);
  void describeAsyncCopy(State &state, const Instruction &in, Access &access);
  void describeSignals(State &state, const Instruction &in, Access &access);
  uint32_t clusterAddress(const State &state, const Instruction &in, uint64_t address, int lane,
                          int bytes) const;
  BankCost banks(const Instruction &in, const LaneAddresses &addresses, LaneMask lanes, int bytes,
                 BankRule rule);
  void onCopy(sim::Warp &warp, const Instruction &in, const BulkCopy &copy) override;
  uint64_t cycles(const sim::Warp &warp) override { return uint64_t(now); }

  KernelPlan &plan;
  const Grid &grid;
  const Card &card;
  std::deque<sim::Cluster> clusters;
  std::vector<State> states;
  std::vector<std::unique_ptr<Pattern>> patterns;
  /// By buffer: which guess at another CTA's flag ends a wait on it.
  std::map<int, int> pollGuesses;
  std::map<uint64_t, uint32_t> tensorMaps;
  const Allocation *lastAllocation = nullptr;
  int64_t tripsBeforeSkip = 0;
  double workDone = 0;
  double workSkipped = 0;
  Cycles now = 0;
  Cycles lastExit = 0;
  Trace *trace = nullptr;
};

} // namespace kix::sim::timing
