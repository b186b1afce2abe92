// What the executor reports as it runs. The hazard checks and the timing model are observers.
// Every shared address in an event is a cluster address: the CTA's rank, then the offset.
#pragma once

#include "kix/Sim/GlobalMemory.h"
#include "kix/Sim/TensorMap.h"

#include <span>

namespace kix::sim {

class Cta;

/// One instruction's lanes in one space, within bounds. A cp.async reports a Load, then a Store.
/// Each row of ldmatrix and stmatrix belongs to the lane that gives its address.
struct MemoryAccess {
  enum Kind : uint8_t { Load, Store, Atomic, Prefetch, Discard };
  Kind kind = Load;
  Space space = Space::Global; ///< Global, Shared, Local, Const or Param.
  LaneMask lanes = 0;
  uint32_t bytes = 0; ///< For each lane.
  std::array<uint64_t, kLanes> addresses;
  /// For Global and Const.
  std::array<const Allocation *, kLanes> allocations;
  /// What memory holds before the access. Null where it has no data.
  std::array<uint8_t *, kLanes> contents;
  /// What a Store writes: `bytes` for each of the 32 lanes in turn.
  const uint8_t *stored = nullptr;
  /// If not null, how many of its `bytes` each lane of a cp.async really reads.
  const uint32_t *sourceBytes = nullptr;
  uint32_t mbarrier = 0; ///< What st.async or red.async signals next.
};

/// One thread's bulk or tensor copy.
struct BulkCopy {
  enum Kind : uint8_t { Load, Store, Reduce, Prefetch, BetweenCtas };
  /// A row of the box; a plain copy is one row. Of its `rowBytes`, only `bytes` after the first
  /// `skipped` lie inside the tensor, at `global`. A load fills the rest.
  struct Row {
    uint64_t global = 0;
    uint32_t skipped = 0;
    uint32_t bytes = 0;
  };

  Kind kind = Load;
  int lane = 0;
  const TensorMap *map = nullptr; ///< Null for a plain copy.
  uint64_t mapAddress = 0;
  const Allocation *allocation = nullptr; ///< Null if no row touches global memory.
  std::span<const Row> rows;
  uint32_t rowBytes = 0;
  /// Row i starts `i * pitch` bytes into the shared tile, before the swizzle.
  uint32_t pitch = 0;
  uint32_t swizzle = 0;
  uint32_t source = 0; ///< The shared tile that is read, unless this is a Load or a Prefetch.
  /// The shared tiles that are written (several under multicast), and the mbarrier of each.
  std::span<const uint32_t> destinations;
  std::span<const uint32_t> mbarriers;
  std::optional<uint64_t> cachePolicy; ///< See cachePolicyOf.

  /// What each mbarrier counts.
  uint32_t bytes() const { return rows.size() * rowBytes; }
};

/// The value that createpolicy gives: Flag::EvictFirst and Flag::EvictLast, as in `flags`.
constexpr uint64_t cachePolicyOf(Flag flag) { return uint64_t{1} << static_cast<int>(flag); }

/// One warp's quarter of a wgmma.
struct MatrixProduct {
  uint64_t descriptorA = 0; ///< Unless the instruction has Flag::RegisterA.
  uint64_t descriptorB = 0;
  bool transposeA = false;
  bool transposeB = false;
  bool accumulates = true;
  /// The addresses of the 16-byte pieces read. Empty if data does not move. A K-major operand has
  /// two for each row in turn; a transposed one has, for each 8 rows, one for each k. The B of a
  /// sparse product is two such operands, one for each half of K.
  std::span<const uint32_t> piecesA;
  std::span<const uint32_t> piecesB;
};

/// The id of barrier.cluster, after the 16 named barriers.
constexpr int kClusterBarrier = 16;

struct BarrierEvent {
  /// Complete follows the Arrive, or the exit, that fills the barrier. Then each waiting warp has
  /// a Pass: at the start of its next step, or for the cluster barrier in its wait.
  enum Kind : uint8_t { Arrive, Complete, Pass };
  Kind kind = Arrive;
  int id = 0;
  uint32_t generation = 0; ///< How many times it had completed before.
  bool awaitsAll = true;   ///< It has no thread count.
};

struct MbarrierEvent {
  /// Bytes is an asynchronous operation's signal, and comes before its effect on the mbarrier.
  enum Kind : uint8_t { Init, Invalidate, Arrive, Expect, Bytes, Pass };
  Kind kind = Init;
  uint32_t address = 0;
  LaneMask lanes = 0; ///< Those that use this address.
  uint32_t bytes = 0;
  uint32_t phase = 0; ///< How many phases had completed before the event.
};

/// Events come before their effects, from within Warp::step. An observer may throw.
class Observer {
public:
  virtual ~Observer() = default;

  /// First for each instruction that issues. `lanes` are those whose guard holds; it may be 0.
  virtual void onInstruction(Warp &warp, const Instruction &instruction, LaneMask lanes) {}
  virtual void onAccess(Warp &warp, const Instruction &instruction, const MemoryAccess &access) {}
  virtual void onCopy(Warp &warp, const Instruction &instruction, const BulkCopy &copy) {}
  virtual void onWgmma(Warp &warp, const Instruction &instruction, const MatrixProduct &product) {}
  /// For a shuffle, the lane that each of `lanes` reads.
  virtual void onShuffle(Warp &warp, const Instruction &instruction, LaneMask lanes,
                         const std::array<uint8_t, kLanes> &from) {}
  /// `lanes` have met at a .sync or .aligned instruction. Comes before its onInstruction.
  virtual void onConverge(Warp &warp, LaneMask lanes) {}
  virtual void onBarrier(Warp &warp, const BarrierEvent &event) {}
  virtual void onMbarrier(Warp &warp, const Instruction &instruction, const MbarrierEvent &event) {}
  /// The mbarrier at `address` has just completed its phase number `phase`, counted from 0.
  virtual void onPhase(uint32_t address, uint32_t phase) {}
  /// The warp's last lane has left.
  virtual void onExit(Warp &warp, const Instruction &instruction) {}

  /// What %clock64 reads; %globaltimer is half of it. By default, four an instruction.
  virtual uint64_t cycles(const Warp &warp);
};

} // namespace kix::sim
