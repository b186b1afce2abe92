// The card's global memory: allocations at 64-bit addresses, with or without contents.
#pragma once

#include "kix/Sim/Module.h"

#include <atomic>
#include <deque>
#include <mutex>

namespace kix::sim {

struct Allocation {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  /// Not owned. If null, GlobalMemory's read and write stand in for the contents.
  uint8_t *data = nullptr;
  DType dtype = DType::U8;
  /// For the hazard checks: whether the contents mean anything before they are written, and
  /// whether undefined values may be stored here.
  bool startsDefined = true;
  bool isScratch = false;
  /// Set by GlobalMemory::map. Counts from 0, and is never reused.
  uint32_t id = 0;

  bool holds(uint64_t start, uint64_t size) const {
    return start - address <= bytes && size <= bytes - (start - address);
  }
};

class GlobalMemory {
public:
  virtual ~GlobalMemory() = default;

  /// Throws Error if it overlaps another. The reference lasts until `unmap`.
  const Allocation &map(Allocation allocation);
  void unmap(uint64_t address);
  /// Maps `buffer` far from every other, so that no stray access lands in a neighbour.
  const Allocation &mapBuffer(const Buffer &buffer, uint8_t *data, bool startsDefined = true);
  /// Maps a fresh copy of the module's variables.
  void mapVariables(const Module &module);

  /// The allocation that holds `address`, or null.
  const Allocation *find(uint64_t address) const;
  /// The address of the buffer that mapBuffer mapped under this name. Throws InputError.
  uint64_t addressOf(const std::string &buffer) const;
  /// "byte 416 of 'x' (400 bytes; address ...)", for messages.
  std::string describe(uint64_t address) const;

  /// One lane's access, within bounds, to an allocation without data. An atomic reads, then
  /// writes. By default reads give zeros and writes are dropped.
  virtual void read(const Allocation &allocation, uint64_t offset, void *to, size_t bytes,
                    const Instruction &instruction);
  virtual void write(const Allocation &allocation, uint64_t offset, const void *from, size_t bytes,
                     const Instruction &instruction);

  /// Held around each access that is not weak, and around the observer's sight of it.
  std::mutex strongAccess;
  /// Counts such accesses that changed memory, so a scheduler knows when polling is worthwhile.
  std::atomic<uint64_t> strongWrites = 0;

private:
  std::map<uint64_t, Allocation> allocations;
  std::map<std::string, uint64_t> bufferAddresses;
  std::deque<std::string> variableContents;
  uint64_t bufferEnd = 0;
  uint32_t nextId = 0;
};

} // namespace kix::sim
