// The hazard checks of one cluster, as an observer of the executor.
#pragma once

#include "Conflicts.h"
#include "Registers.h"
#include "Undefined.h"

namespace kix::sim {

class Checker final : public Observer {
public:
  Checker(const Grid &grid, LaunchHistory &history)
      : history(history), ordering(grid, history), conflicts(grid, history, ordering),
        registers(grid, ordering), undefined(grid, history) {}

  void start(int64_t clusterIndex) {
    ordering.start(clusterIndex);
    conflicts.start();
    registers.start();
    undefined.start();
  }
  void finish() { history.retire(ordering.serial(), conflicts.globalRecords()); }
  const std::optional<Fault> &undefinedUse() const { return undefined.finding(); }

  void onInstruction(Warp &warp, const Instruction &in, LaneMask lanes) override {
    undefined.onInstruction(warp, in, lanes);
    if (ordering.hasUntestedWaits())
      ordering.noteTests(warp, in);
    if (lanes == 0)
      return;
    executing = lanes;
    registers.onInstruction(warp, in, lanes);
    if (classOf(in.op) >= OpClass::Copy)
      ordering.onInstruction(warp, in, lanes);
  }

  void onAccess(Warp &warp, const Instruction &in, const MemoryAccess &access) override {
    if (access.kind == MemoryAccess::Prefetch || access.space == Space::Param ||
        access.space == Space::Const)
      return;
    if (access.space != Space::Local) {
      uint32_t time = conflicts.onAccess(warp, in, executing, access);
      if (access.space == Space::Shared)
        registers.onSharedLoad(warp, in, time);
    }
    undefined.onAccess(warp, in, access);
  }

  void onCopy(Warp &warp, const Instruction &in, const BulkCopy &copy) override {
    conflicts.onCopy(warp, in, copy);
    undefined.onCopy(warp, in, copy);
  }

  void onWgmma(Warp &warp, const Instruction &in, const MatrixProduct &product) override {
    conflicts.onWgmma(warp, in, product);
    undefined.onWgmma(warp, in, product);
  }

  void onShuffle(Warp &warp, const Instruction &in, LaneMask lanes,
                 const std::array<uint8_t, kLanes> &from) override {
    undefined.onShuffle(warp, in, lanes, from);
  }

  void onMbarrier(Warp &warp, const Instruction &in, const MbarrierEvent &event) override {
    conflicts.onMbarrier(warp, in, event);
    ordering.onMbarrier(warp, in, event);
  }

  void onConverge(Warp &warp, LaneMask lanes) override { ordering.onConverge(warp, lanes); }
  void onBarrier(Warp &warp, const BarrierEvent &event) override {
    ordering.onBarrier(warp, event);
  }
  void onPhase(uint32_t address, uint32_t phase) override { ordering.onPhase(address); }
  void onExit(Warp &warp, const Instruction &in) override { ordering.onExit(warp, in); }

private:
  LaunchHistory &history;
  Ordering ordering;
  Conflicts conflicts;
  Registers registers;
  Undefined undefined;
  LaneMask executing = 0; ///< The lanes of the current instruction.
};

} // namespace kix::sim
