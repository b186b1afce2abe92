// Global memory without data, as a sample of CTAs reads it.
#pragma once

#include "kix/Sim/GlobalMemory.h"

namespace kix::sim::timing {

/// Floats read as one. Integers read as the buffer's `before` or `fill`, else zero. Only atomic
/// counters and tensor maps change it.
class Contents : public GlobalMemory {
public:
  Contents(const Program &program, const Module &module);

  /// Starts a run in which each simulated atomic stands for `copies` of them. With `comesLast`, it
  /// sees the others' increments before its own.
  void restart(int64_t copies, bool comesLast);
  /// Takes the counters touched so far as queues among which the grid's CTAs are divided.
  void divideAmongQueues();
  struct Extent {
    uint64_t address = 0;
    double bytes = 0;
    bool scratch = false; ///< It may be far larger than the tensor that it holds.
  };
  size_t idOf(const std::string &buffer) const { return idsByAddress.at(addressOf(buffer)); }
  /// By Allocation::id.
  const std::vector<Extent> &extents() const { return extentsById; }

  void read(const Allocation &allocation, uint64_t offset, void *to, size_t bytes,
            const Instruction &instruction) override;
  void write(const Allocation &allocation, uint64_t offset, const void *from, size_t bytes,
             const Instruction &instruction) override;

private:
  int64_t copiesOf(const Allocation &allocation) const;

  std::vector<const Buffer *> buffers;
  std::vector<Extent> extentsById;
  std::unordered_map<uint64_t, size_t> idsByAddress;
  std::unordered_map<uint64_t, uint64_t> counters;
  /// The pieces of tensor maps that kernels have written, by address.
  std::unordered_map<uint64_t, std::string> mapPieces;
  std::map<uint32_t, int64_t> queues; ///< By Allocation::id.
  int64_t copies = 1;
  bool comesLast = false;
  uint64_t lastRead = 0;
};

} // namespace kix::sim::timing
