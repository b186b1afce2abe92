// What the hazard checks remember of memory: who last touched each range, and which bytes are
// defined.
#pragma once

#include "kix/Sim/Instruction.h"

#include <atomic>
#include <functional>
#include <memory>
#include <span>

namespace kix::sim {

/// An access to a range of bytes within one block.
struct Record {
  enum Trait : uint8_t {
    Writes = 1,
    Strong = 2,  ///< Atomic, relaxed or volatile, within `scope`.
    Async = 4,   ///< `agent` is not the warp, but what signals its completion.
    Proxy = 8,   ///< Through the async proxy: TMA or wgmma.
    Echo = 16,   ///< An unordered write of the very bytes that were there.
    Merged = 32, ///< Stands for several finished clusters, of which it names one.
  };
  static constexpr int kAnyByte = 15;

  uint16_t begin = 0;
  uint16_t end = 0;
  uint32_t cluster = 0; ///< Its serial number.
  uint32_t time = 0;
  /// If `shift` is kAnyByte, the lanes that touch every byte, or 0 for the warp as a whole.
  /// Otherwise byte b belongs to lane `((b >> shift) + lanes) % 32`.
  uint32_t lanes = 0;
  uint64_t shift : 4 = kAnyByte;
  uint64_t traits : 6 = 0;
  uint64_t scope : 2 = 0;
  uint64_t warp : 9 = 0; ///< In its cluster.
  uint64_t agent : 18 = 0;
  uint64_t line : 25 = 0;

  bool is(Trait trait) const { return traits & trait; }
  bool overlaps(const Record &other) const { return begin < other.end && other.begin < end; }
  /// The lanes that touch the bytes from `from` up to `to`.
  LaneMask lanesAt(uint32_t from, uint32_t to) const;
};
static_assert(sizeof(Record) == 24);

/// The accesses to one block of memory that later ones might conflict with.
class Block {
public:
  /// The last weak writes that overlap `range`, in address order.
  std::span<const Record> writesOver(const Record &range) const;
  std::span<const Record> allWrites() const { return writes; }
  /// Since those writes: reads, strong writes and echoes.
  std::span<const Record> others() const { return rest; }
  bool othersMayWrite() const { return restMayWrite; }
  size_t size() const { return writes.size() + rest.size(); }

  /// Replaces all records of its range.
  void overwrite(const Record &write);
  void erase(const Record &range);
  void addOther(const Record &record);
  /// Drops the strong writes within `range`.
  void forgetStrongWrites(const Record &range);
  /// Joins neighbouring records whose clusters `isSealed`: nothing in the launch can come after
  /// them. Returns whether any others remain.
  bool compact(const std::function<bool(uint32_t cluster)> &isSealed);
  void clear();

private:
  void cutWrites(const Record &range, const Record *replacement);
  void cutOthers(const Record &range);
  void thinOthers();

  std::vector<Record> writes;
  std::vector<Record> rest;
  uint64_t restHashes =
      0; ///< A bit for each record added, which spares most searches for a repeat.
  bool restMayWrite = false;
};

/// Starts all clear, takes memory only where it is set, and may be used from several threads.
class BitSet {
public:
  BitSet() = default;
  explicit BitSet(uint64_t size);

  bool all(uint64_t first, uint64_t count) const {
    if (first % 64 + count >= 64)
      return allInWords(first, count);
    uint64_t word = std::atomic_ref(words[first / 64]).load(std::memory_order_relaxed);
    return (~word >> first % 64 & ((uint64_t{1} << count) - 1)) == 0;
  }
  void assign(uint64_t first, uint64_t count, bool value);
  explicit operator bool() const { return words != nullptr; }

private:
  bool allInWords(uint64_t first, uint64_t count) const;

  struct Free {
    void operator()(uint64_t *words) const { std::free(words); }
  };
  std::unique_ptr<uint64_t[], Free> words;
};

} // namespace kix::sim
