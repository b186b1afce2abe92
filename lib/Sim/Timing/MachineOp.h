// The code that the timing model issues: its guess at what ptxas makes of a stretch of PTX, and
// what one warp's run through that stretch touches.
#pragma once

#include "Coalescing.h"

namespace kix::sim::timing {

/// What an instruction waits for in its scheduler.
enum class Pipe : uint8_t {
  None, ///< Only an issue slot: float arithmetic, the uniform datapath, branches.
  Multiply,
  Logic,
  Special,
  Double,
  Mma,
  WgmmaFromShared,
  WgmmaFromRegisters,
  LoadStore,
};
constexpr size_t kPipes = size_t(Pipe::LoadStore) + 1;

enum class Action : uint8_t {
  Compute,
  Float, ///< Competes with wgmma for register ports.
  Mma,
  Branch,
  Shuffle,
  LoadShared,
  StoreShared,
  LoadGlobal,
  StoreGlobal,
  AtomicGlobal,
  Prefetch,
  Spill,
  AsyncCopy,
  AsyncCommit,
  AsyncWait,
  AsyncArrive,
  BulkLoad,
  BulkStore,
  BulkReduce,
  BulkPrefetch,
  BulkCommit,
  BulkWait,
  RemoteStore, ///< st.async, or a bulk copy between CTAs.
  Wgmma,
  WgmmaCommit,
  WgmmaWait,
  BarrierArrive,
  BarrierSync,
  ClusterArrive,
  ClusterWait,
  MbarrierInit,
  MbarrierSignal,
  MbarrierWait,
  MbarrierTest,
  Fence,
};

struct MachineOp {
  Action action = Action::Compute;
  Pipe pipe = Pipe::None;
  bool releases = false; ///< First waits for the warp's writes to reach the whole card.
  bool bypassesL1 = false;
  bool polls = false;
  float instructions = 1;
  float issueCycles = 1;
  float pipeCycles = 0;
  float latency = 0;
  /// For a tensor op, its power as a fraction of fp16's, and the fraction of the banks that it
  /// takes.
  float power = 0;
  float bankShare = 0;
  /// The least time after the warp's previous op, from dependences of fixed latency.
  float stall = 0;
  int32_t result = -1;    ///< The scoreboard slot that it sets.
  int32_t access = -1;    ///< In Trace::accesses.
  uint32_t firstWait = 0; ///< In Segment::waits.
  uint32_t waitCount = 0;
  int32_t line = 0;
};

/// Straight-line code that ends at a branch, a label or a wait, in the order of issue.
struct Segment {
  std::vector<MachineOp> ops;
  std::vector<int32_t> waits; ///< Scoreboard slots.
  struct Carry {
    int32_t to, from;
  };
  /// Results that later segments wait for, copied all at once at the end.
  std::vector<Carry> carries;
  int32_t slots = 0;
  int loop = -1; ///< The innermost.
  double instructions = 0;
};

/// A change to an mbarrier.
struct Signal {
  uint32_t rank = 0;
  uint32_t address = 0;
  int32_t arrivals = 0;
  int32_t bytes = 0; ///< Expected if positive, delivered if negative.
};

/// The operands of one op in one run.
struct Access {
  uint32_t lanes = 0;
  BankCost banks;
  int32_t buffer = -1;
  uint32_t firstRequest = 0, requestCount = 0;
  uint32_t firstSignal = 0, signalCount = 0;
  /// A barrier's number or address; a tensor map's number, from 1.
  uint32_t name = 0;
  /// Threads of a barrier, groups that a wait leaves pending, or a parity (2 for a state token).
  uint32_t count = 0;
  uint32_t bytes = 0;
  float serialNs = 0;  ///< Atomics that every CTA aims at one address.
  bool remote = false; ///< Another CTA's shared memory.
  /// A copy's rows start off a sector; an arrival also changes the count; a wait commits first.
  bool variant = false;
};

struct Trace {
  std::vector<Access> accesses;
  std::vector<LineRequest> requests;
  std::vector<Signal> signals;
  bool branchTaken = false;
};

} // namespace kix::sim::timing
