// Follows values read from memory that nothing has written. Reading them is harmless, and kernels
// do it at ragged edges; it is a fault when one reaches a result, an address or a decision.
#pragma once

#include "History.h"

#include <bitset>

namespace kix::sim {

class Undefined {
public:
  Undefined(const Grid &grid, LaunchHistory &history) : grid(grid), shadows(history) {}

  void start();
  /// The first such fault. It does not stop the run, since a race may yet turn out to be its cause.
  const std::optional<Fault> &finding() const { return found; }

  void onInstruction(const Warp &warp, const Instruction &in, LaneMask lanes) {
    if (!origins.empty())
      propagate(warp, in, lanes);
  }
  void onAccess(const Warp &warp, const Instruction &in, const MemoryAccess &access);
  void onCopy(const Warp &warp, const Instruction &in, const BulkCopy &copy);
  void onWgmma(const Warp &warp, const Instruction &in, const MatrixProduct &product);
  void onShuffle(const Warp &warp, const Instruction &in, LaneMask lanes,
                 const std::array<uint8_t, kLanes> &from);

private:
  struct Taint {
    LaneMask lanes = 0;
    uint32_t origin = 0; ///< In `origins`.

    void add(const Taint &other, LaneMask within = kAllLanes) {
      origin = lanes == 0 ? other.origin : origin;
      lanes |= other.lanes & within;
    }
  };

  struct Origin {
    int line;
    std::string read;
  };

  /// The bit of a byte. `bits` is null where everything counts as defined.
  struct Place {
    BitSet *bits;
    uint64_t index;
    const Allocation *allocation = nullptr;

    bool isDefined(uint64_t offset, uint64_t bytes) const {
      return !bits || bits->all(index + offset, bytes);
    }
  };

  /// The rows and the columns of a product that are undefined.
  struct Product {
    uint32_t rows = 0;
    std::bitset<256> columns;
    uint32_t origin = 0;
  };

  Taint taintOf(const Warp &warp, const Operand &operand) const;
  void setTaint(const Warp &warp, const Operand &operand, Taint taint, LaneMask lanes);
  Place sharedPlace(uint32_t address);
  Place globalPlace(const Allocation &allocation, uint64_t address);
  Place placeOf(const Warp &warp, const MemoryAccess &access, int lane);
  uint32_t originOf(const Warp &warp, const Instruction &in, int lane, const Place &place,
                    uint64_t address);
  void report(const Warp &warp, const Instruction &in, Taint taint, const std::string &use);
  void write(const Warp &warp, const Instruction &in, const Place &place, uint64_t offset,
             uint64_t bytes, Taint taint);
  void propagate(const Warp &warp, const Instruction &in, LaneMask lanes);
  void addRows(const Warp &warp, std::span<const Operand> fragment, Product &product) const;
  void multiply(const Warp &warp, const Instruction &in, const Product &product,
                std::span<const Operand> addends);
  bool staysDefined(const Warp &warp, const MemoryAccess &access);
  void load(const Warp &warp, const Instruction &in, const MemoryAccess &access);
  void store(const Warp &warp, const Instruction &in, const MemoryAccess &access);

  const Grid &grid;
  ShadowCache shadows;
  BitSet shared;
  BitSet local;
  /// Empty until something undefined is read, and so are `registers`.
  std::vector<Origin> origins;
  std::vector<Taint> registers;
  std::optional<uint32_t> storedOrigin;
  Taint copied; ///< What the current cp.async has read.
  std::optional<Fault> found;
};

} // namespace kix::sim
