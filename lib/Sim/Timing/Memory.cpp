#include "Memory.h"

namespace kix::sim::timing {
namespace {

constexpr int kTrackedLineBits = 17;
/// Lines that share a bank of DRAM, and so a latency.
constexpr uint64_t kLinesPerPage = 4;
/// The span over which the mix of reads and writes, and the mean backlog, are taken.
constexpr double kRecentBytes = 8e6;
constexpr Cycles kRecentCycles = 12000;
constexpr double kSparseCredit = 256;

uint64_t mix(uint64_t value) { return value * 0x9E3779B97F4A7C15; }

/// DRAM is read 64 bytes at a time.
unsigned widenToPairs(unsigned sectors) {
  return sectors | (sectors & 0b0101) << 1 | (sectors & 0b1010) >> 1;
}

double bytesOf(unsigned sectors) { return std::popcount(sectors) * kSectorBytes; }

/// Sectors that different SMs bring to one line cost more than their size. Returns 1 when a CTA
/// takes one sector of a line, and -1 when it goes on to take more.
int sparseness(unsigned before, unsigned after) {
  auto isSparse = [](unsigned sectors) { return std::popcount(sectors) == 1; };
  return isSparse(after) - isSparse(before);
}

bool isPartial(uint32_t bytes) { return bytes != 0 && bytes != ~0U; }

} // namespace

void Trend::add(Cycles time, uint64_t line, double weight) {
  if (total == 0)
    origin = line;
  double later = time - meanTime, higher = double(int64_t(line - origin)) - meanLine;
  double share = weight / (total + weight), spread = total * share;
  total += weight;
  meanTime += share * later;
  meanLine += share * higher;
  timeSpread += spread * later * later;
  lineSpread += spread * higher * higher;
  jointSpread += spread * later * higher;
}

double Trend::correlation() const {
  double spread = std::sqrt(timeSpread * lineSpread);
  return spread > 0 ? std::min(1.0, std::abs(jointSpread) / spread) : 0;
}

MemorySystem::MemorySystem(const Card &card, double copies, const Sharing &sharing, bool inOrder)
    : card(card), copies(copies), sharing(sharing), inOrder(inOrder), clock(card.clock),
      lines(size_t(1) << kTrackedLineBits) {
  sums.buffers.resize(sharing.buffers.size());
  sums.trends.resize(sharing.buffers.size());
}

MemorySystem::Line &MemorySystem::lookUp(uint64_t line, uint32_t cta) {
  // Neighbouring lines stay together, for the host's own cache. CTAs that share a line do not.
  uint64_t place = mix(line >> 2) + mix(mix(cta) >> 20);
  Line &entry = lines[(place >> (64 - kTrackedLineBits)) ^ (line & 3)];
  auto tag = uint32_t(line) | 1u << 31;
  // Reuse between CTAs is in BufferSharing, whether or not they meet on a simulated SM.
  if (entry.tag != tag || entry.cta != cta) {
    entry = {tag, cta};
  } else if (double age = allocated * shortening - entry.allocatedAtUse; age > card.l2KeepsBytes) {
    double luck = double(mix(line) >> 40) / (1 << 24);
    if (age > std::lerp(card.l2KeepsBytes, card.l2LosesBytes, luck))
      entry.present = 0;
  }
  entry.allocatedAtUse = float(allocated * shortening);
  return entry;
}

/// `lines` forgets, so a CTA's second pass over much data would count as its first. A few lines are
/// remembered for good, and stand for the others.
double MemorySystem::firstBytes(uint64_t line, uint32_t cta, unsigned sectors, int shift) {
  constexpr int kOneInBits = 5;
  if (!sectors || mix(line) >> (64 - kOneInBits) != 0)
    return bytesOf(sectors);
  uint8_t &seen = remembered[mix(line) + cta];
  double repeated = bytesOf(sectors & seen >> shift);
  seen |= sectors << shift;
  return bytesOf(sectors) - repeated * (1 << kOneInBits);
}

/// Reads and writes cross the network in opposite directions, and meet only in L2's banks.
Cycles MemorySystem::useL2(Cycles now, Direction direction, double nanoseconds) {
  // Other SMs are not quite in step, so a short burst borrows from their share.
  Cycles credit = card.burstSmoothing * card.l2Latency;
  for (Direction side : {Reading, Writing}) {
    Cycles service = nanoseconds * copies * clock * (side == direction ? 1 : card.l2Coupling);
    l2Free[side] = std::max(l2Free[side], now - credit) + service;
    sums.l2Busy = std::max(sums.l2Busy, l2Busy[side] += service);
  }
  return std::max(now, l2Free[direction]);
}

void MemorySystem::retire(Cycles now) {
  auto average = [&](Cycles until) {
    if (until <= meanUpdated)
      return;
    Cycles span = until - meanUpdated;
    meanBacklog += (backlog - meanBacklog) * span / (span + std::min(meanUpdated, kRecentCycles));
    meanUpdated = until;
  };
  for (; !inFlight.empty() && inFlight.front().done <= now; inFlight.pop_front()) {
    average(inFlight.front().done);
    backlog -= inFlight.front().service;
  }
  average(now);
}

Cycles MemorySystem::useDram(Cycles now, double readBytes, double writeBytes, Cycles latency) {
  retire(now);
  double kept = kRecentBytes / (kRecentBytes + readBytes + writeBytes);
  recentReads = recentReads * kept + readBytes;
  recentWrites = recentWrites * kept + writeBytes;
  double writeShare = this->writeShare();
  // The bus turns round most often when a few reads interrupt a stream of writes.
  double turns = writeShare < 0.88 ? writeShare * (1 + 1.4 * writeShare) / 0.85
                                   : 2.3 * (1 - writeShare) / 0.12;
  double loss = card.turnaroundLoss * turns;
  if (!inOrder)
    loss += card.unorderedLoss * (0.3 + 0.7 * std::min(1.0, turns));
  Cycles service = clock * (1 + loss) *
                   (readBytes / card.dramReadBytesPerNs + writeBytes / card.dramWriteBytesPerNs);
  // A line that is filled after all is repaid from later ones.
  double sparse = std::max(0.0, sparseBytes - kSparseCredit);
  sparseBytes -= sparse;
  service += clock * sparse * copies / card.dramReadBytesPerNs;
  sums.dramBusy += service;
  backlog += service;

  // Latency bends smoothly from its idle value to the time that the backlog takes.
  double smoothing = card.burstSmoothing * std::min(1.0, now / kRecentCycles);
  Cycles queue = std::lerp(backlog, meanBacklog, smoothing);
  Cycles idle = latency + card.turnaroundLatencyNs * clock * writeShare;
  Cycles done = now + std::sqrt(idle * idle + queue * queue);
  dramFree = std::max(dramFree, now - smoothing * kRecentCycles) + service;
  done = std::max(done, dramFree);
  inFlight.push_back({inFlight.empty() ? done : std::max(done, inFlight.back().done), service});
  return done;
}

Cycles MemorySystem::fetch(Cycles now, double bytes, Cycles latency) {
  sums.dramBytesRead += bytes;
  bytes *= copies;
  allocated += bytes;
  // The measured cost of these write-backs includes the turns of the bus.
  return useDram(now, bytes * (1 + sharing.evictedPerRead), 0, latency);
}

/// How much later than the mean a line comes from DRAM: it may lie behind the far half of L2, or
/// meet a refresh.
double MemorySystem::extraLatencyNs(uint64_t line) const {
  uint64_t luck = mix(mix(line / kLinesPerPage) >> 20);
  double refresh = double(luck >> 20 & 0xFFFFF) / 0x100000 / card.refreshChance;
  return (luck >> 63 ? 0.5 : -0.5) * card.dramFarLatencyNs +
         (refresh < 1 ? refresh * card.refreshNs : 0);
}

Cycles MemorySystem::read(Cycles now, Requests requests, Origin origin) {
  const BufferSharing &shared = sharing.buffers[origin.buffer];
  BufferTraffic &traffic = sums.buffers[origin.buffer];
  double bytes = 0, absent = 0, first = 0, extraNs = -kNever;
  Cycles arrives = 0;
  missed.clear();
  for (const LineRequest &request : requests) {
    unsigned sectors = request.sectors();
    bytes += bytesOf(sectors);
    traffic.lastLine = std::max(traffic.lastLine, request.line);
    Line &line = lookUp(request.line, origin.cta);
    arrives = std::max<Cycles>(arrives, line.arrives);
    sparseBytes += sparseness(line.asked, line.asked | sectors) * card.sparseReadBytes *
                   std::min(shared.readMisses, 1 - shared.readMisses);
    line.asked |= sectors;
    if (unsigned fetched = widenToPairs(sectors & ~line.present) & ~line.present) {
      absent += bytesOf(fetched);
      first += firstBytes(request.line, origin.cta, fetched & ~line.read & ~line.written, 0);
      extraNs = std::max(extraNs, extraLatencyNs(request.line));
      line.read |= fetched;
      line.present |= fetched;
      missed.push_back(&line);
    }
  }
  sums.sectors += bytes / kSectorBytes;
  traffic.read += first;
  if (absent > 0)
    sums.trends[origin.buffer].add(now, requests[0].line, absent);
  // The network merges requests of neighbouring SMs for one line.
  double byteNs =
      std::lerp(1 / card.l2ReadBytesPerNs, 1 / card.l2SharedReadBytesPerNs, shared.readTogether);
  double load = std::min(1.0, sums.l2Busy / (now + kRecentCycles));
  Cycles queued = useL2(now, Reading, bytes * byteNs) - now;
  Cycles loaded = card.l2LoadedLatency * load * load;
  Cycles done = std::max(arrives, now + card.l2Latency + std::max(queued, loaded));
  if (absent == 0)
    return done;

  done = std::max(done, now + card.l2Latency + card.l2FarLatency + loaded);
  if (shared.readMisses > 0) {
    Cycles fetched = fetch(now, absent * shared.readMisses, clock * card.dramLatencyNs);
    fetched += clock * extraNs + loaded;
    // Of the SMs that share a line, those that ask later wait less.
    double waits = shared.readsCold * std::lerp(1.0, card.followerWait, shared.readTogether);
    done = std::max({done, std::lerp(done, fetched, waits), dramFree});
  }
  for (Line *line : missed)
    line->arrives = float(done);
  return done;
}

void MemorySystem::mergePartial(Cycles now, uint64_t sector, uint32_t bytes, double misses) {
  auto [entry, added] = partials.try_emplace(sector, PartialSector{0, now});
  entry->second.bytes |= bytes;
  sectorsOpened += added ? misses : 0;
  if (added)
    pendingPartials.push_back({sector, now, misses});
  else if (entry->second.bytes == ~0u)
    partials.erase(entry);
}

/// Returns how many sectors stayed partly written for so long that DRAM must supply the rest.
double MemorySystem::expirePartials(Cycles now) {
  double expired = 0;
  while (!pendingPartials.empty() && pendingPartials.front().since + card.mergeWindow < now) {
    PendingSector pending = pendingPartials.front();
    pendingPartials.pop_front();
    auto entry = partials.find(pending.sector);
    if (entry == partials.end() || entry->second.since != pending.since)
      continue;
    partials.erase(entry);
    expired += pending.misses;
  }
  sums.partialSectors += expired;
  return expired;
}

/// What filling a sector costs, in bytes. A lone read also turns the bus round in a stream of
/// writes.
double MemorySystem::fillBytes() const {
  constexpr double kLoneBeyondBytes = 256;
  double lone = sums.dramBytesWritten / std::max(1.0, sums.partialSectors) / kLoneBeyondBytes;
  return card.partialSectorBytes +
         card.lonePartialBytes * std::min(1.0, lone) * std::pow(writeShare(), 2);
}

/// Returns when DRAM's backlog lets L2 take the data.
Cycles MemorySystem::markWritten(Cycles now, Requests requests, Origin origin) {
  const BufferSharing &shared = sharing.buffers[origin.buffer];
  double dirtied = 0, first = 0, openedBefore = sectorsOpened;
  for (const LineRequest &request : requests) {
    unsigned sectors = request.sectors();
    Line &line = lookUp(request.line, origin.cta);
    for (unsigned sector = 0; sector < 4; ++sector) {
      uint32_t bytes = request.bytes[sector];
      uint64_t index = request.line * 4 + sector;
      bool present = line.present >> sector & 1;
      // One fetch fills two sectors, and serves several writers if they come soon enough.
      if (isPartial(bytes) && (!present || partials.contains(index)))
        mergePartial(now, index, bytes,
                     (1 - shared.resident) * std::min(1.0, 0.5 + shared.writeMisses) /
                         (1 + isPartial(request.bytes[sector ^ 1])));
    }
    first += firstBytes(request.line, origin.cta, sectors & ~line.written, 4);
    dirtied += bytesOf(sectors & ~(line.written & line.present));
    sparseBytes += sparseness(line.written, line.written | sectors) * card.sparseWriteBytes *
                   shared.writeMisses;
    line.written |= sectors;
    line.present |= sectors;
  }
  sums.buffers[origin.buffer].written += first;
  sums.dramBytesWritten += dirtied * shared.writeMisses;
  double bytes = dirtied * shared.writeMisses * copies;
  allocated += bytes;
  bytes *= 1 - sharing.keptPerWrite;
  bytes += expirePartials(now) * fillBytes() * copies;
  bytes += (sectorsOpened - openedBefore) * card.openedSectorBytes * copies;
  if (bytes <= 0)
    return now;
  return useDram(now, 0, bytes, card.dramLatencyNs * clock) - card.writeBacklogNs * clock;
}

Cycles MemorySystem::write(Cycles now, Requests requests, Origin origin) {
  double opened = sectorsOpened;
  Cycles taken = markWritten(now, requests, origin);
  double l2Ns = (sectorsOpened - opened) * card.l2AbsentSectorNs;
  for (const LineRequest &request : requests) {
    unsigned sectors = request.sectors();
    sums.sectors += std::popcount(sectors);
    l2Ns += std::max(bytesOf(sectors) / card.l2WriteBytesPerNs,
                     1 / card.l2WriteRequestsPerNs +
                         card.l2PartialSectorNs *
                             double(std::ranges::count_if(request.bytes, isPartial)));
  }
  return std::max(useL2(now, Writing, l2Ns), taken);
}

Cycles MemorySystem::atomic(Cycles now, Requests requests, Origin origin, double serialNs) {
  const BufferSharing &shared = sharing.buffers[origin.buffer];
  double bytes = 0, absent = 0;
  for (const LineRequest &request : requests) {
    unsigned sectors = request.sectors();
    sums.sectors += std::popcount(sectors);
    bytes += bytesOf(sectors);
    Line &line = lookUp(request.line, origin.cta);
    absent += bytesOf(sectors & ~line.present);
    sums.buffers[origin.buffer].read += bytesOf(sectors & ~line.read & ~line.written);
    line.read |= sectors;
    line.present |= sectors;
  }
  Cycles done = useL2(now, Writing, bytes / card.l2AtomicBytesPerNs);
  if (absent * shared.readMisses > 0)
    done = std::max(done, fetch(now, absent * shared.readMisses, 0) - card.writeBacklogNs * clock);
  if (serialNs > 0) {
    hotAddressFree = std::max(hotAddressFree, now) + serialNs * copies * clock;
    done = std::max(done, hotAddressFree);
  }
  return std::max(done, markWritten(now, requests, origin));
}

Cycles MemorySystem::hit(Cycles now, double readBytes, double writtenBytes) {
  sums.sectors += (readBytes + writtenBytes) / kSectorBytes;
  Cycles read = useL2(now, Reading, readBytes / card.l2ReadBytesPerNs);
  return writtenBytes > 0
             ? std::max(read, useL2(now, Writing, writtenBytes / card.l2WriteBytesPerNs))
             : read;
}

Cycles MemorySystem::drained() {
  Cycles last = pendingPartials.empty() ? 0 : pendingPartials.back().since;
  if (double expired = expirePartials(kNever); expired > 0)
    useDram(last, 0, expired * fillBytes() * copies, 0);
  return std::max({l2Free[Reading], l2Free[Writing], hotAddressFree, dramFree});
}

L1Cache::L1Cache(double bytes)
    : lines(std::max<size_t>(16, size_t(bytes) / kLineBytes / kWays) * kWays),
      heldUntil(lines.size()) {}

L1Cache::Line &L1Cache::lookUp(uint64_t line) {
  Line *set = &lines[((mix(line) >> 32) * (lines.size() / kWays) >> 32) * kWays];
  Line *chosen = set;
  for (Line *way = set; way != set + kWays && chosen->tag != line; ++way)
    if (way->tag == line || way->used < chosen->used)
      chosen = way;
  if (chosen->tag != line)
    *chosen = {line};
  chosen->used = ++uses;
  return *chosen;
}

Cycles L1Cache::roomFor(size_t count) const {
  return heldUntil[(nextHeld + count - 1) % heldUntil.size()];
}

void L1Cache::hold(size_t count, Cycles until) {
  for (; count; --count) {
    heldUntil[nextHeld] = until;
    if (++nextHeld == heldUntil.size())
      nextHeld = 0;
  }
}

} // namespace kix::sim::timing
