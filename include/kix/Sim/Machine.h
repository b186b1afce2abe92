// The executor: a launch's clusters, CTAs and warps. It has no scheduler and no notion of time; its
// caller steps each warp one instruction at a time, in any order.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Sim/Observer.h"
#include "kix/Sim/Run.h"
#include "kix/Support/Error.h"

#include <memory>
#include <unordered_map>

namespace kix::sim {

/// Thrown by Warp::step and by observers.
class FaultError : public Error {
public:
  explicit FaultError(Fault fault)
      : Error("kernel.ptx:", fault.line, ": ", fault.kind, " in ", fault.kernel, ": ",
              fault.message),
        fault(std::move(fault)) {}
  Fault fault;
};

struct ExecutorOptions {
  /// If false, tensor-core products and bulk copies are bounds-checked and reported, and move no
  /// data. Shared memory then starts as zeros.
  bool movesData = true;
  /// If true, a MbarrierEvent::Bytes has no effect: the observer calls Cluster::completeBytes when
  /// the bytes have arrived.
  bool defersBytes = false;
};

/// The launch's parameters as the kernel reads them. Throws InputError.
std::string packParameters(const Kernel &kernel, const Launch &launch, const GlobalMemory &memory);

/// The id of a CTA, from its cluster's number (x fastest) and its rank.
Dim3 ctaId(const Dim3 &grid, const Dim3 &clusterShape, int64_t cluster, int rank);

/// One launch. The kernel and the memory must outlive it.
class Grid {
public:
  /// Ignores `launch.args`. Throws InputError for a launch that the driver would refuse.
  Grid(const Kernel &kernel, const Launch &launch, std::string parameters, GlobalMemory &memory,
       const Gpu &gpu, ExecutorOptions options = {});

  const Kernel &kernel;
  /// With the kernel's required cluster shape filled in, and no `args`.
  Launch launch;
  std::string parameters;
  GlobalMemory &memory;
  ExecutorOptions options;

  int sms = 0;
  int threadsPerCta = 0;
  int warpsPerCta = 0;
  int ctasPerCluster = 0;
  int ctasPerSm = 0;
  uint32_t sharedBytes = 0; ///< Static and dynamic.
  int64_t clusterCount = 0;
  int64_t residentClusters = 0; ///< How many the card holds at once.
};

/// Why a warp cannot go on.
struct Wait {
  enum Kind : uint8_t {
    None,
    Barrier,      ///< `detail` is a named barrier's id, or kClusterBarrier.
    Mbarrier,     ///< `detail` is its address.
    MbarrierInit, ///< The mbarrier at `detail` has not been initialised.
    Lanes,        ///< The lanes `detail` of this warp have not reached the instruction.
    Warpgroup,    ///< Another warp has not issued its part of a wgmma.
    Registers,    ///< setmaxnreg.inc
  };
  Kind kind = None;
  uint32_t detail = 0;
  const Instruction *instruction = nullptr;
};

enum class Step : uint8_t {
  Executed,
  /// Executed a strong load, an atomic or a test_wait that saw just what it saw last time, with no
  /// store by this warp between. The warp is probably spinning: run others.
  Polled,
  /// Executed nothing; see Warp::wait. Trying again is cheap.
  Blocked,
  Exited,
};

class Cluster;

class Warp {
public:
  /// Executes at most one instruction. Throws FaultError.
  Step step();
  /// The instruction that `step` will try next; null once the warp has exited.
  const Instruction *next() const;
  /// Why the last step was Blocked.
  const Wait &wait() const { return waiting; }
  /// Lanes that have diverged wait for those that block or spin, as on the card. When nothing else
  /// can run, this lets them go ahead. Returns false if there are none.
  bool yield();

  bool exited() const { return live == 0; }
  LaneMask liveLanes() const { return live; }
  Cta &cta() const { return *owner; }
  Cluster &cluster() const;
  const Grid &grid() const;
  int index() const { return indexInCta; }
  int indexInCluster() const;
  uint64_t instructionsExecuted() const { return executed; }

  /// One lane's value, zero-extended from its storage; 0 or 1 for a predicate.
  uint64_t value(const Operand &operand, int lane) const;
  void setValue(const Operand &operand, int lane, uint64_t bits);
  LaneMask predicate(const Operand &operand) const;
  void setPredicate(const Operand &operand, LaneMask bits, LaneMask lanes);
  /// All 32 values of a register or constant, each of `operand.bytes`.
  const uint32_t *storage(const Operand &operand) const {
    return (operand.kind == Operand::Constant ? constants : registers.data()) +
           size_t{operand.slot} * kLanes;
  }
  uint32_t *writableStorage(const Operand &operand) {
    return registers.data() + size_t{operand.slot} * kLanes;
  }

  /// "thread 37 (warp 1) of CTA (2, 0, 0)", or the warp if `lane` is negative.
  std::string describe(int lane = -1) const;
  [[noreturn]] void fault(const std::string &kind, const Instruction &instruction,
                          const std::string &message) const;
  /// Carries out an Op::Trap. Throws FaultError, or InputError for Flag::TooDeep.
  [[noreturn]] void trap(const Instruction &instruction, int lane) const;

private:
  friend class Cluster;
  friend struct Executor;

  /// Lanes at the same instruction.
  struct Path {
    uint32_t pc = 0;
    LaneMask lanes = 0;
    /// Yielded lanes run when no others are Ready; Gathering lanes, when their partners come.
    enum State : uint8_t { Ready, Yielded, Gathering } state = Ready;
  };

  Cta *owner = nullptr;
  int indexInCta = 0;
  const Instruction *code = nullptr;
  const uint32_t *constants = nullptr;
  std::vector<uint32_t> registers;
  std::vector<LaneMask> predicates;
  std::vector<uint8_t> local;
  LaneMask live = 0;
  /// The one that runs next is last.
  std::vector<Path> paths;
  /// The paths that execute the current collective instruction together.
  std::vector<Path> party;
  Wait waiting;
  uint64_t executed = 0;

  /// The named barrier that the warp has arrived at and must pass, if any.
  const Instruction *barrierInstruction = nullptr;
  int barrierId = 0;
  uint32_t barrierGeneration = 0;
  uint32_t clusterArrivals = 0;
  uint32_t clusterWaits = 0;
  int registerBudget = 0;
  uint32_t wgmmasIssued = 0;
  std::vector<uint32_t> wgmmaGroups; ///< `wgmmasIssued` at each pending commit.
  /// What each polling instruction last saw, as a hash.
  std::vector<std::pair<uint32_t, uint64_t>> polls;
  bool repeatedPoll = false;
  const Allocation *lastAllocation = nullptr;
};

struct Mbarrier {
  uint32_t phase = 0; ///< How many have completed.
  int32_t expected = 0;
  int32_t pending = 0;
  int64_t pendingBytes = 0;
};

struct Barrier {
  uint32_t generation = 0; ///< How many times it has completed.
  int arrived = 0;         ///< Warps.
  int expected = 0;        ///< Warps; 0 for all that have not exited.
  /// For bar.red: threads and true predicates so far.
  int threads = 0;
  int votes = 0;
};

class Cta {
public:
  Cluster *cluster = nullptr;
  int rank = 0; ///< In its cluster.
  Dim3 id{};
  std::vector<Warp> warps;
  int liveWarps = 0;
  std::vector<uint8_t> shared; ///< Indexed by offset, so the first kSharedStart bytes are unused.
  std::array<Barrier, 16> barriers;
  std::unordered_map<uint32_t, Mbarrier> mbarriers; ///< By offset.
  int freeRegisters = 0;                            ///< For setmaxnreg, a lane's worth each.

  std::string describe() const;
};

/// The CTAs that share a barrier and shared memory; a launch without clusters has one in each.
/// Different clusters may run on different threads.
class Cluster {
public:
  Cluster(const Grid &grid, Observer &observer);
  Cluster(const Cluster &) = delete;
  Cluster &operator=(const Cluster &) = delete;

  /// Becomes cluster number `index` of the grid (x fastest), at its first instruction. May be
  /// called again, which reuses the storage.
  void start(int64_t index);
  bool finished() const { return liveWarps == 0; }

  /// Counts `bytes` on the mbarrier at a cluster address.
  void completeBytes(uint32_t mbarrier, uint32_t bytes);
  /// Null if it is not initialised.
  Mbarrier *findMbarrier(uint32_t address);
  /// The fault to report when no warp can go on: who waits where, and for what.
  Fault describeDeadlock() const;

  const Grid &grid;
  Observer &observer;
  int64_t index = 0;
  std::vector<Cta> ctas;
  Barrier barrier;
  int liveWarps = 0;
  /// For each instruction, whether any lane has executed it. `start` keeps this.
  std::vector<uint8_t> executed;
};

inline LaneMask Warp::predicate(const Operand &operand) const {
  if (operand.kind != Operand::Predicate)
    return operand.value ? kAllLanes : 0;
  return operand.negated ? ~predicates[operand.slot] : predicates[operand.slot];
}

inline void Warp::setPredicate(const Operand &operand, LaneMask bits, LaneMask lanes) {
  if (operand.kind == Operand::Predicate)
    predicates[operand.slot] = (predicates[operand.slot] & ~lanes) | (bits & lanes);
}

inline uint64_t Warp::value(const Operand &operand, int lane) const {
  if (operand.kind != Operand::Register)
    return operand.kind == Operand::Predicate ? predicate(operand) >> lane & 1 : operand.value;
  const uint32_t *words = registers.data() + size_t{operand.slot} * kLanes;
  return operand.bytes == 4 ? words[lane] : words[2 * lane] | uint64_t{words[2 * lane + 1]} << 32;
}

inline void Warp::setValue(const Operand &operand, int lane, uint64_t bits) {
  if (operand.kind != Operand::Register)
    return setPredicate(operand, -LaneMask(bits & 1), LaneMask{1} << lane);
  uint32_t *words = writableStorage(operand);
  if (operand.bytes == 4) {
    words[lane] = bits;
  } else {
    words[2 * lane] = bits;
    words[2 * lane + 1] = bits >> 32;
  }
}

inline Cluster &Warp::cluster() const { return *owner->cluster; }
inline const Grid &Warp::grid() const { return cluster().grid; }
inline int Warp::indexInCluster() const { return owner->rank * grid().warpsPerCta + indexInCta; }

} // namespace kix::sim
