// What the memory families need to know of a region to choose their tiles.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/Family.h"

namespace kix {

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t ceilToPowerOfTwo(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

/// The bodies and outputs of a region that lie in one iteration space.
class Workload {
public:
  Workload(const KernelRegion &region, llvm::ArrayRef<int64_t> space);

  llvm::ArrayRef<int64_t> space() const { return extents; }
  /// The accesses that make up most of the traffic, heaviest first.
  llvm::ArrayRef<Access> heavyAccesses() const { return heavy; }
  bool isHeavy(const Access &access) const;
  int64_t elementBytes() const { return widest; }

  /// How many neighbours a thread should hold when the space is flattened in `order`.
  int64_t vectorWidth(llvm::ArrayRef<unsigned> order, int64_t limitBytes) const;
  /// How many points a thread can hold without spilling or outgrowing the instruction cache.
  int64_t pointsThatFit(int64_t warps) const;

private:
  llvm::SmallVector<int64_t> extents;
  llvm::SmallVector<Access> heavy;
  int64_t mostPoints = 0;
  int64_t widest = 1;
  int64_t cost = 1;
  int64_t registersPerPoint = 0;
};

/// The knobs that all memory families have. The last two are upper limits.
struct ThreadKnobs {
  int64_t warps = 4;
  int64_t elements = 8;
  int64_t vectorBytes = 16;

  static ThreadKnobs declare(KnobSet &knobs, ThreadKnobs fallback);
};

} // namespace kix
