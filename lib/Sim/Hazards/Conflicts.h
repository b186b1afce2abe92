// Compares each access to shared or global memory with the earlier ones to the same bytes.
#pragma once

#include "Ordering.h"

namespace kix::sim {

class Conflicts {
public:
  Conflicts(const Grid &grid, LaunchHistory &history, Ordering &ordering)
      : grid(grid), history(history), ordering(ordering), shadows(history) {}

  void start();
  /// Records added to global memory's shadow since `start`.
  uint64_t globalRecords() const { return added; }

  /// `executing` are the instruction's lanes. Returns a shared access's time.
  uint32_t onAccess(Warp &warp, const Instruction &in, LaneMask executing,
                    const MemoryAccess &access);
  void onCopy(Warp &warp, const Instruction &in, const BulkCopy &copy);
  void onWgmma(Warp &warp, const Instruction &in, const MatrixProduct &product);
  void onMbarrier(Warp &warp, const Instruction &in, const MbarrierEvent &event);

private:
  static constexpr uint32_t kSharedBlockBytes = 128;

  /// An instruction's access to consecutive bytes.
  struct Touch {
    Warp &warp;
    const Instruction &in;
    /// With `shift`, its `lanes` is the lane of the first byte.
    Record record;
    const Allocation *allocation = nullptr; ///< Null for shared memory.
    uint64_t address = 0;
    uint32_t bytes = 0;
    const uint8_t *stored = nullptr; ///< What a write puts there, if that is known.
    const MemoryAccess *access = nullptr;
    bool isRemembered = true;
    const Clock *known = nullptr; ///< What all the warp's lanes know, if that has been looked up.
  };

  Block &sharedBlock(uint32_t address);
  void visit(const Touch &touch);
  void visitBlock(const Touch &touch, Block &block, const Record &now, uint64_t blockAddress);
  bool readsOnlyAnInput(const MemoryAccess &access);
  LaneMask visitScatteredLoad(const Touch &touch, const MemoryAccess &access);
  void visitOperand(Touch touch, std::span<const uint32_t> pieces);
  void visitTile(Touch touch, const BulkCopy &copy, uint32_t tile);
  bool precedes(const Touch &touch, const Record &earlier, const Record &now, View view);
  bool isOrdered(const Touch &touch, const Record &earlier, const Record &now);
  bool storesWhatIsThere(const Touch &touch, uint64_t address, uint32_t bytes) const;
  bool lacksOnlyAWait(const Touch &touch, const Record &earlier, const Record &now,
                      bool wasWritten);
  [[noreturn]] void report(const Touch &touch, const Record &earlier, const Record &now,
                           uint64_t blockAddress, bool wasWritten);

  const Grid &grid;
  LaunchHistory &history;
  Ordering &ordering;
  ShadowCache shadows;
  size_t blocksPerCta = 0;
  std::vector<Block> shared;
  uint64_t added = 0;
};

} // namespace kix::sim
