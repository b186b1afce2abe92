// L2 and DRAM as the simulated SMs see them. The other SMs are taken to do the same work at the
// same time, so each request costs its share of the card's rates many times over.
#pragma once

#include "Card.h"
#include "Coalescing.h"

#include <deque>
#include <span>

namespace kix::sim::timing {

/// What the rest of the card, and earlier launches, do for one buffer.
struct BufferSharing {
  /// Of the bytes that a CTA reads for the first time, those that must come from DRAM.
  double readMisses = 1;
  /// Of those bytes, the ones that no SM has had yet, or has only just asked for.
  double readsCold = 1;
  /// Of the bytes that a CTA writes for the first time, those that are not dirty already.
  double writeMisses = 1;
  /// Of the bytes that a CTA reads, those that other SMs read at about the same time.
  double readTogether = 0;
  /// Of the buffer, what earlier launches left in L2.
  double resident = 0;
};

struct Sharing {
  std::vector<BufferSharing> buffers;
  /// Dirty bytes that leave L2 for each byte read from DRAM.
  double evictedPerRead = 0;
  /// Of the bytes written, those that stay in L2 and push nothing out.
  double keptPerWrite = 0;
};

/// How closely the lines read follow time. Even passes over a buffer correlate by 1 over their
/// number.
class Trend {
public:
  void add(Cycles time, uint64_t line, double weight);
  /// In [0, 1].
  double correlation() const;

private:
  uint64_t origin = 0;
  double total = 0, meanTime = 0, meanLine = 0;
  double timeSpread = 0, lineSpread = 0, jointSpread = 0;
};

/// Bytes that the simulated CTAs touched, counted once a CTA.
struct BufferTraffic {
  double read = 0;
  double written = 0;
  uint64_t lastLine = 0; ///< The highest that was read.
  /// About how often the launch goes through the buffer, at most.
  double passes = kNever;
  /// Of what the CTAs that run together read first, the fraction that is distinct.
  double distinct = 1;
  /// Whether the launch is one of many alike, which may each take a slice of the buffer.
  bool sliced = false;
};

/// Who makes a request, and of which buffer.
struct Origin {
  uint32_t cta = 0;
  int buffer = 0;
};

using Requests = std::span<const LineRequest>;

class MemorySystem {
public:
  struct Totals {
    double dramBytesRead = 0;
    double dramBytesWritten = 0;
    double sectors = 0;
    double partialSectors = 0;
    Cycles dramBusy = 0;
    Cycles l2Busy = 0;
    std::vector<BufferTraffic> buffers;
    std::vector<Trend> trends; ///< By buffer.
  };

  /// The card does `copies` times the simulated work. `inOrder` says that CTAs take their work in
  /// address order.
  MemorySystem(const Card &card, double copies, const Sharing &sharing, bool inOrder);

  void setClock(double gigahertz) { clock = gigahertz; }

  /// Skipped trips would have pushed lines out of L2 as those that ran did.
  void setShortening(double factor) { shortening = factor; }

  /// When the data is back at the SM.
  Cycles read(Cycles now, Requests requests, Origin origin);
  /// When L2 has taken the data.
  Cycles write(Cycles now, Requests requests, Origin origin);
  /// When L2 has done the operation. `serialNs` is its time on the busiest address.
  Cycles atomic(Cycles now, Requests requests, Origin origin, double serialNs);
  /// When L2 has served traffic that never leaves it.
  Cycles hit(Cycles now, double readBytes, double writtenBytes);
  /// When L2 and DRAM have caught up with every request, but for what stays in L2.
  Cycles drained();

  const Totals &totals() const { return sums; }

private:
  enum Direction : uint8_t { Reading, Writing };

  /// What is known of a line that a simulated CTA touched.
  struct Line {
    uint32_t tag = 0;
    uint32_t cta = 0;
    float allocatedAtUse = 0; ///< What had been allocated, when it was last used.
    float arrives = 0;
    uint8_t asked = 0; ///< A bit a sector, as are the rest.
    uint8_t read = 0;
    uint8_t written = 0;
    uint8_t present = 0;
  };
  struct PartialSector {
    uint32_t bytes = 0;
    Cycles since = 0;
  };
  struct PendingSector {
    uint64_t sector;
    Cycles since;
    double misses;
  };
  struct Transfer {
    Cycles done;
    Cycles service;
  };

  Line &lookUp(uint64_t line, uint32_t cta);
  double firstBytes(uint64_t line, uint32_t cta, unsigned sectors, int shift);
  double extraLatencyNs(uint64_t line) const;
  Cycles useL2(Cycles now, Direction direction, double nanoseconds);
  Cycles useDram(Cycles now, double readBytes, double writeBytes, Cycles latency);
  Cycles fetch(Cycles now, double bytes, Cycles latency);
  Cycles markWritten(Cycles now, Requests requests, Origin origin);
  void mergePartial(Cycles now, uint64_t sector, uint32_t bytes, double misses);
  double writeShare() const { return recentWrites / std::max(1.0, recentReads + recentWrites); }
  double fillBytes() const;
  double expirePartials(Cycles now);
  void retire(Cycles now);

  const Card &card;
  double copies;
  const Sharing &sharing;
  bool inOrder;
  double clock;
  double shortening = 1;

  std::vector<Line> lines;
  /// For a few lines of each CTA: the sectors read, and above them those written.
  std::unordered_map<uint64_t, uint8_t> remembered;
  double allocated = 0; ///< Bytes that the whole card has brought into L2.
  std::unordered_map<uint64_t, PartialSector> partials;
  std::deque<PendingSector> pendingPartials;
  double sectorsOpened = 0; ///< Written in part while absent, whether or not completed in time.

  std::vector<Line *> missed;
  double sparseBytes = 0; ///< What sparse lines cost beyond their size, not yet charged.

  std::array<Cycles, 2> l2Free{}, l2Busy{}; ///< By Direction.
  Cycles hotAddressFree = 0;
  Cycles dramFree = 0;
  std::deque<Transfer> inFlight;
  Cycles backlog = 0; ///< The service time of everything in flight.
  Cycles meanBacklog = 0;
  Cycles meanUpdated = 0;
  double recentReads = 0;
  double recentWrites = 0;
  Totals sums;
};

/// One SM's L1: which sectors it holds, and when they arrive.
class L1Cache {
public:
  explicit L1Cache(double bytes);

  struct Line {
    uint64_t tag = ~uint64_t(0);
    Cycles arrives = 0;
    uint32_t used = 0;
    uint32_t sectors = 0;
  };

  double bytes() const { return double(lines.size()) * kLineBytes; }
  /// Replaces the least recently used line of its set if it is absent.
  Line &lookUp(uint64_t line);
  /// A miss holds a line until its data arrives: when can `count` more have one?
  Cycles roomFor(size_t count) const;
  void hold(size_t count, Cycles until);

private:
  static constexpr size_t kWays = 4;
  std::vector<Line> lines;
  uint32_t uses = 0;
  std::vector<Cycles> heldUntil;
  size_t nextHeld = 0;
};

} // namespace kix::sim::timing
