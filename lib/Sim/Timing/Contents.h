// Global memory without data, as a sample of CTAs reads it.
#pragma once

#include "kix/Sim/GlobalMemory.h"

namespace kix::sim::timing {

/// Floats read as one. Integers read as the buffer's `before` or `fill`, else zero. Only atomics
/// change it.
class Contents : public GlobalMemory {
public:
  Contents(const Program &program, const Module &module);

  /// Starts a run in which each simulated atomic stands for `copies` of them. With `comesLast`, it
  /// sees the others' increments before its own.
  void restart(int64_t copies, bool comesLast);
  /// By Allocation::id.
  const std::vector<double> &sizes() const { return bytesById; }

  void read(const Allocation &allocation, uint64_t offset, void *to, size_t bytes,
            const Instruction &instruction) override;
  void write(const Allocation &allocation, uint64_t offset, const void *from, size_t bytes,
             const Instruction &instruction) override;

private:
  std::vector<const Buffer *> buffers;
  std::vector<double> bytesById;
  std::unordered_map<uint64_t, uint64_t> counters;
  int64_t copies = 1;
  bool comesLast = false;
  uint64_t lastRead = 0;
};

} // namespace kix::sim::timing
