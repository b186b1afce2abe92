// The executor's inner parts: a handler for each instruction, and what handlers share.
#pragma once

#include "kix/Sim/Machine.h"

#include <bit>
#include <cstring>

namespace kix::sim {

/// What is wrong with the number or the kinds of the operands, if anything.
std::optional<std::string> checkOperands(const Instruction &in);
/// Warp::step carries out control flow itself.
Handler handlerOf(const Instruction &in);

/// The lanes of a mask, for a range-based loop.
class LanesOf {
public:
  explicit LanesOf(LaneMask mask) : mask(mask) {}
  LanesOf begin() const { return *this; }
  LanesOf end() const { return LanesOf(0); }
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const LanesOf &) const = default;

private:
  LaneMask mask;
};

constexpr LaneMask laneBit(int lane) { return LaneMask{1} << lane; }
constexpr int firstLane(LaneMask lanes) { return std::countr_zero(lanes); }
constexpr uint32_t offsetOf(uint32_t sharedAddress) { return sharedAddress % (1 << kRankShift); }
constexpr int rankOf(uint32_t sharedAddress) { return sharedAddress >> kRankShift; }

std::string hex(uint64_t value);
/// "shared address 0x400", with the CTA's rank if there is a cluster.
std::string describeShared(const Cluster &cluster, uint32_t address);

inline uint64_t addressOf(const Warp &warp, const Address &address, int lane) {
  return warp.value(address.base, lane) + address.offset;
}

/// Checks `bytes` at a shared or generic `address` of `space`, and returns their cluster address.
uint32_t locateShared(Warp &warp, const Instruction &in, int lane, Space space, uint64_t address,
                      uint32_t bytes, uint32_t alignment);

inline uint8_t *sharedContents(Cluster &cluster, uint32_t address) {
  return cluster.ctas[rankOf(address)].shared.data() + offsetOf(address);
}

/// One lane of any arithmetic instruction. The reference for the vectorised handlers.
void executeScalar(Warp &warp, const Instruction &in, LaneMask lanes);
/// Null unless `in` has a faster handler on this host.
Handler vectorizedHandlerOf(const Instruction &in);

/// How many registers each operand of an mma takes.
struct Fragments {
  explicit Fragments(const Instruction &in);
  size_t d, a, b, c;
};

/// checkOperands for mma and wgmma.
std::optional<std::string> checkProductOperands(const Instruction &in);

/// The handlers that use a warp's private state.
struct Executor {
  // Warp.cpp
  static void start(Warp &warp, Cta &cta, int index);
  static void reorderPaths(Warp &warp);
  static bool gather(Warp &warp, const Instruction &in);
  static void branch(Warp &warp, const Instruction &in, LaneMask lanes);
  static void exit(Warp &warp, const Instruction &in, LaneMask lanes);
  static Step stepWithCare(Warp &warp, const Instruction &in, LaneMask lanes);
  /// The instruction at which `lane` takes part in the collective `in`.
  static const Instruction &instructionOf(const Warp &warp, const Instruction &in, int lane) {
    if (warp.party.size() > 1)
      for (const Warp::Path &path : warp.party)
        if (path.lanes & laneBit(lane))
          return warp.code[path.pc];
    return in;
  }
  static void notePoll(Warp &warp, const Instruction &in, uint64_t seen);
  static void forgetPolls(Warp &warp) { warp.polls.clear(); }

  // Collectives.cpp
  static void shuffle(Warp &warp, const Instruction &in, LaneMask lanes);
  static void vote(Warp &warp, const Instruction &in, LaneMask lanes);
  static void match(Warp &warp, const Instruction &in, LaneMask lanes);
  static void redux(Warp &warp, const Instruction &in, LaneMask lanes);
  static void elect(Warp &warp, const Instruction &in, LaneMask lanes);
  static void activemask(Warp &warp, const Instruction &in, LaneMask lanes);
  static void movmatrix(Warp &warp, const Instruction &in, LaneMask lanes);

  // Access.cpp
  static const Allocation &locateGlobal(Warp &warp, const Instruction &in, int lane,
                                        uint64_t address, uint64_t bytes, uint32_t alignment);
  static void locate(Warp &warp, const Instruction &in, Space space, MemoryAccess &access);
  static void load(Warp &warp, const Instruction &in, LaneMask lanes);
  static void store(Warp &warp, const Instruction &in, LaneMask lanes);
  static void atomic(Warp &warp, const Instruction &in, LaneMask lanes);
  static void loadMatrices(Warp &warp, const Instruction &in, LaneMask lanes);
  static void storeMatrices(Warp &warp, const Instruction &in, LaneMask lanes);
  static void prefetch(Warp &warp, const Instruction &in, LaneMask lanes);
  static void discard(Warp &warp, const Instruction &in, LaneMask lanes);
  static void copyAsync(Warp &warp, const Instruction &in, LaneMask lanes);
  static void storeAsync(Warp &warp, const Instruction &in, LaneMask lanes);
  static void replaceInTensorMap(Warp &warp, const Instruction &in, LaneMask lanes);
  static void copyTensorMap(Warp &warp, const Instruction &in, LaneMask lanes);
  static TensorMap readTensorMap(Warp &warp, const Instruction &in, int lane, uint64_t address);

  // Bulk.cpp
  static void bulkCopy(Warp &warp, const Instruction &in, LaneMask lanes);

  // Products.cpp
  static void mma(Warp &warp, const Instruction &in, LaneMask lanes);
  static void wgmma(Warp &warp, const Instruction &in, LaneMask lanes);
  static void wgmmaCommit(Warp &warp, const Instruction &in, LaneMask lanes);
  static void wgmmaWait(Warp &warp, const Instruction &in, LaneMask lanes);
  static bool warpgroupHasIssued(const Warp &warp, const Instruction &wait);

  // Barriers.cpp
  static Wait obstacleTo(Warp &warp, const Instruction &in, LaneMask lanes);
  static void arriveAtBarrier(Warp &warp, const Instruction &in, LaneMask lanes);
  static void completeIfFull(Warp &warp, int id);
  static bool passBarrier(Warp &warp);
  static void clusterArrive(Warp &warp, const Instruction &in, LaneMask lanes);
  static void clusterWait(Warp &warp, const Instruction &in, LaneMask lanes);
  static void completeClusterBarrierIfFull(Warp &warp);
  static void leaveBarriers(Warp &warp);
  static void mbarrier(Warp &warp, const Instruction &in, LaneMask lanes);
  static void signalBytes(Warp &warp, const Instruction &in, LaneMask lanes, uint32_t address,
                          uint32_t bytes);
  static void setRegisterBudget(Warp &warp, const Instruction &in, LaneMask lanes);
};

/// How many im2col offsets follow a tensor copy's coordinates.
inline size_t im2colOffsetsOf(const Instruction &in) {
  return in.has(Flag::Im2col) && in.sourceSpace != Space::Shared ? in.count - 2 : 0;
}

/// The mbarriers, as cluster addresses, on which one lane's bulk copy or st.async signals.
std::vector<uint32_t> signalledMbarriers(Warp &warp, const Instruction &in, int lane);

} // namespace kix::sim
