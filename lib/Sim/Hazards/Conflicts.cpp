#include "Conflicts.h"

#include "../Execute/Handlers.h"

namespace kix::sim {
namespace {

constexpr uint32_t kUnit = 16;

/// Two strong accesses do not race if each lies within the other's scope.
bool areMorallyStrong(const Record &a, const Record &b, int warpsPerCta) {
  auto scope = static_cast<Scope>(std::min<int>(a.scope, b.scope));
  return a.is(Record::Strong) && b.is(Record::Strong) &&
         (scope >= Scope::Gpu ||
          (a.cluster == b.cluster &&
           (scope == Scope::Cluster || a.warp / warpsPerCta == b.warp / warpsPerCta)));
}

/// The sense in which `earlier` must come before `now`.
View viewBetween(const Record &earlier, const Record &now, bool isShared, Op op) {
  if (earlier.is(Record::Writes) && !earlier.is(Record::Proxy) && now.is(Record::Proxy))
    return isShared ? View::ProxyShared : View::ProxyGlobal;
  if (earlier.is(Record::Writes) && !earlier.is(Record::Async))
    return View::Visible;
  if (!earlier.is(Record::Async) && now.is(Record::Async) && isShared && op != Op::CpAsync)
    return View::Drained;
  return View::Reached;
}

/// The quick part of Ordering::precedes.
bool isKnown(const Clock &clock, View view, const Record &earlier, const Record &now) {
  return earlier.cluster == now.cluster && clock[view].coversAllLanes(earlier.agent, earlier.time);
}

std::string nounOf(const Record &record) {
  return concat(record.is(Record::Async) ? "asynchronous " : "",
                record.is(Record::Writes) ? "write" : "read");
}

} // namespace

void Conflicts::start() {
  blocksPerCta = (grid.sharedBytes + kSharedBlockBytes - 1) / kSharedBlockBytes;
  shared.resize(blocksPerCta * grid.ctasPerCluster);
  for (Block &block : shared)
    block.clear();
  added = 0;
}

Block &Conflicts::sharedBlock(uint32_t address) {
  return shared[rankOf(address) * blocksPerCta +
                (offsetOf(address) - kSharedStart) / kSharedBlockBytes];
}

bool Conflicts::precedes(const Touch &touch, const Record &earlier, const Record &now, View view) {
  uint32_t from = std::max(earlier.begin, now.begin);
  uint32_t to = std::min(earlier.end, now.end);
  // Of lanes that have stored the same bytes to one place, any one stands for all.
  bool isUnanimous = (earlier.traits & ~Record::Echo) == Record::Writes &&
                     earlier.shift == Record::kAnyByte && !std::has_single_bit(earlier.lanes) &&
                     (earlier.time != now.time || earlier.agent != now.agent);
  auto holds = [&](uint32_t first, uint32_t last) {
    return ordering.precedes(earlier, isUnanimous ? 0 : earlier.lanesAt(first, last), view,
                             touch.warp, now.lanesAt(first, last));
  };
  bool isSameThread = earlier.cluster == now.cluster && earlier.agent == now.warp &&
                      view <= View::Drained && earlier.shift == now.shift &&
                      earlier.lanes == now.lanes && now.shift != Record::kAnyByte;
  if (isSameThread || holds(from, to))
    return true;
  // What does not hold for all the lanes at once may hold for each.
  uint32_t step = 1 << std::min<int>(earlier.shift, now.shift);
  for (uint32_t first = from; first < to; first = first / step * step + step)
    if (!holds(first, first + 1))
      return false;
  return true;
}

bool Conflicts::isOrdered(const Touch &touch, const Record &earlier, const Record &now) {
  if (areMorallyStrong(earlier, now, grid.warpsPerCta))
    return true;
  View view = viewBetween(earlier, now, !touch.allocation, touch.in.op);
  // The read-only cache is not kept coherent within a launch.
  if (touch.in.has(Flag::NonCoherent) && earlier.cluster >= history.current().firstSerial)
    return false;
  return (touch.known && isKnown(*touch.known, view, earlier, now)) ||
         precedes(touch, earlier, now, view);
}

bool Conflicts::storesWhatIsThere(const Touch &touch, uint64_t address, uint32_t bytes) const {
  if (!touch.stored)
    return false;
  const uint8_t *contents = touch.allocation
                                ? touch.allocation->data + (address - touch.allocation->address)
                                : sharedContents(touch.warp.cluster(), address);
  return std::memcmp(contents, touch.stored + (address - touch.address), bytes) == 0;
}

/// Tells an operation that is not waited for from threads that are not ordered at all.
bool Conflicts::lacksOnlyAWait(const Touch &touch, const Record &earlier, const Record &now,
                               bool wasWritten) {
  if (earlier.cluster != now.cluster)
    return false;
  std::optional<Stream> stream = ordering.streamOf(earlier);
  if (!stream)
    return !(earlier.is(Record::Writes) && now.is(Record::Async) && now.is(Record::Writes));
  if (stream == Stream::Wgmma)
    return wasWritten && (now.is(Record::Proxy) || earlier.warp / 4 == now.warp / 4);
  // A warp that has waited for its own share of a copy lacks only the barrier after the wait.
  if (stream == Stream::CpAsync && ordering.hasAwaitedLikeGroup(touch.warp, earlier))
    return false;
  Record issue = earlier;
  issue.agent = earlier.warp;
  return precedes(touch, issue, now, View::Reached) && !ordering.issuerHasAwaited(earlier);
}

void Conflicts::report(const Touch &touch, const Record &earlier, const Record &now,
                       uint64_t blockAddress, bool wasWritten) {
  uint32_t first = std::max(earlier.begin, now.begin);
  // Name a byte at which two different threads meet.
  for (uint32_t last = std::min(earlier.end, now.end) - 1;
       first < last && earlier.warp == now.warp &&
       earlier.lanesAt(first, first + 1) == now.lanesAt(first, first + 1);)
    ++first;
  LaneMask theirs = earlier.lanesAt(first, first + 1);
  LaneMask mine = now.lanesAt(first, first + 1);
  if (earlier.warp == now.warp && mine & ~theirs)
    mine &= ~theirs;
  Fault fault{"race", touch.in.line, grid.kernel.name};
  std::string reason = "nothing orders the two";
  bool isReached = precedes(touch, earlier, now, View::Reached);
  bool isVisible =
      isReached && (earlier.is(Record::Async) || precedes(touch, earlier, now, View::Visible));
  if (touch.in.has(Flag::NonCoherent) && isVisible) {
    reason = "ld.global.nc may return what was there before the launch wrote it";
  } else if (earlier.is(Record::Writes) && now.is(Record::Proxy) &&
             (isVisible || precedes(touch, earlier, now, View::Visible))) {
    fault.kind = "missing-proxy-fence";
    reason = "no fence.proxy.async stands between the two";
  } else if (isReached && !earlier.is(Record::Writes)) {
    reason = "the mbarrier arrival between them can overtake the load; use the loaded values, or "
             "execute fence.proxy.async, before arriving";
  } else if (isReached) {
    reason = "what orders the two does not release the write at a wide enough scope";
  } else if (earlier.is(Record::Async) && lacksOnlyAWait(touch, earlier, now, wasWritten)) {
    fault.kind = "async-in-flight";
    reason = "no wait shows that one to be complete";
  } else if (now.is(Record::Async) && touch.in.op != Op::CpAsync && !earlier.is(Record::Writes) &&
             !wasWritten && !touch.allocation) {
    // Nothing had written what was read, so the read is what came too early.
    fault.kind = "async-in-flight";
    fault.line = earlier.line;
    reason = "the read does not wait for the write";
  }
  if (int line = ordering.unsafeWaitOf(touch.warp))
    reason += concat("; the parity wait at line ", line, " can pass a lap early");
  if (int line = ordering.untestedWaitOf(touch.warp))
    reason += concat("; the wait at line ", line, " may fail, and nothing has tested its result");
  uint64_t address = blockAddress + first;
  fault.message = concat("the ", nounOf(now), " by ", history.describe(now, mine), " at line ",
                         touch.in.line, " meets the ", nounOf(earlier), " by ",
                         history.describe(earlier, theirs), " at line ", +earlier.line, " on ",
                         touch.allocation ? grid.memory.describe(address)
                                          : describeShared(touch.warp.cluster(), address),
                         ": ", reason);
  throw FaultError(std::move(fault));
}

void Conflicts::visitBlock(const Touch &touch, Block &block, const Record &now,
                           uint64_t blockAddress) {
  std::span<const Record> writes = block.writesOver(now);
  // Threads may write the same bytes to one place in any order, and each may then read them.
  auto isHarmless = [&](const Record &earlier) {
    uint32_t from = std::max(earlier.begin, now.begin);
    uint32_t to = std::min(earlier.end, now.end);
    if (earlier.is(Record::Writes) && touch.stored && touch.access &&
        earlier.cluster == now.cluster && earlier.agent == now.agent && earlier.time == now.time &&
        !earlier.is(Record::Proxy) && touch.in.op != Op::StAsync) {
      // Another lane of this instruction, whose bytes are not in memory yet.
      const uint8_t *other =
          touch.access->stored + firstLane(earlier.lanesAt(from, to)) * touch.access->bytes;
      return std::memcmp(other, touch.stored + (blockAddress + from - touch.address), to - from) ==
             0;
    }
    if (now.is(Record::Writes))
      return earlier.is(Record::Writes) && storesWhatIsThere(touch, blockAddress + from, to - from);
    return earlier.is(Record::Echo) || std::ranges::any_of(block.others(), [&](const Record &echo) {
             return echo.is(Record::Echo) && echo.overlaps(now) && echo.overlaps(earlier) &&
                    isOrdered(touch, echo, now);
           });
  };
  bool meetsUnorderedWrite = false;
  for (const Record &earlier : writes) {
    if (isOrdered(touch, earlier, now))
      continue;
    if (!isHarmless(earlier))
      report(touch, earlier, now, blockAddress, true);
    meetsUnorderedWrite = true;
  }
  bool isEcho = meetsUnorderedWrite &&
                storesWhatIsThere(touch, blockAddress + now.begin, now.end - now.begin);
  if (!isEcho && (now.is(Record::Writes) || block.othersMayWrite()))
    for (const Record &earlier : block.others())
      if (earlier.overlaps(now) && (earlier.is(Record::Writes) || now.is(Record::Writes)) &&
          !isOrdered(touch, earlier, now) && !isHarmless(earlier))
        report(touch, earlier, now, blockAddress, !writes.empty());
  if (!touch.isRemembered)
    return;
  if (now.is(Record::Writes) && !now.is(Record::Strong) && !isEcho)
    return block.overwrite(now);
  // A strong read has seen the strong writes before it, so what follows it follows them.
  if (now.is(Record::Strong) && (touch.in.op == Op::Ld || touch.in.op == Op::Atom))
    block.forgetStrongWrites(now);
  Record kept = now;
  kept.traits |= isEcho ? Record::Echo : 0;
  block.addOther(kept);
}

void Conflicts::visit(const Touch &touch) {
  AllocationShadow *shadow = touch.allocation ? &shadows.of(*touch.allocation) : nullptr;
  if (shadow && shadow->isOnlyRead) {
    if (!touch.record.is(Record::Writes))
      return;
    shadow->isOnlyRead = false;
  }
  uint64_t base = touch.allocation ? touch.allocation->address : 0;
  uint64_t blockBytes = touch.allocation ? AllocationShadow::kBlockBytes : kSharedBlockBytes;
  uint64_t first = touch.address - base;
  uint64_t end = first + touch.bytes;
  for (uint64_t start = first & -blockBytes; start < end; start += blockBytes) {
    Record now = touch.record;
    now.begin = std::max(first, start) - start;
    now.end = std::min(end - start, blockBytes);
    if (now.shift != Record::kAnyByte)
      now.lanes = (now.lanes + (start >> now.shift) - (first >> now.shift)) % kLanes;
    if (!touch.allocation) {
      visitBlock(touch, sharedBlock(start), now, start);
      continue;
    }
    AllocationShadow::Page &page = shadow->pageAt(start);
    std::lock_guard lock(page.mutex);
    page.mayCompact = true;
    ++added;
    visitBlock(touch,
               page.blocks[start / AllocationShadow::kBlockBytes % AllocationShadow::kPageBlocks],
               now, base + start);
  }
}

bool Conflicts::readsOnlyAnInput(const MemoryAccess &access) {
  const Allocation *allocation = access.allocations[firstLane(access.lanes)];
  bool isTogether = true;
  for (int lane : LanesOf(access.lanes))
    isTogether &= access.allocations[lane] == allocation;
  return isTogether && shadows.of(*allocation).isOnlyRead;
}

/// A short path for a shared load whose lanes lie apart, as in a transposition. Returns the lanes
/// that it has left to the general one.
LaneMask Conflicts::visitScatteredLoad(const Touch &touch, const MemoryAccess &access) {
  LaneMask left = 0;
  Record now = touch.record;
  int rank = touch.warp.cta().rank;
  for (int lane : LanesOf(access.lanes)) {
    uint32_t address = access.addresses[lane];
    Block &block = sharedBlock(address);
    now.begin = address % kSharedBlockBytes;
    now.end = now.begin + access.bytes;
    now.lanes = laneBit(lane);
    bool isSettled = rankOf(address) == rank && !block.othersMayWrite();
    for (const Record &write : block.writesOver(now))
      isSettled &= isKnown(*touch.known, viewBetween(write, now, true, Op::Ld), write, now);
    if (isSettled)
      block.addOther(now);
    else
      left |= laneBit(lane);
  }
  return left;
}

uint32_t Conflicts::onAccess(Warp &warp, const Instruction &in, LaneMask executing,
                             const MemoryAccess &access) {
  bool isShared = access.space == Space::Shared;
  bool isPlainLoad = access.kind == MemoryAccess::Load && in.order == Order::Weak;
  if (isPlainLoad && !isShared && readsOnlyAnInput(access))
    return 0;
  Touch touch{warp, in, ordering.eventOf(warp, in)};
  touch.access = &access;
  touch.known = &ordering.knownToAllLanes(warp);
  Record &record = touch.record;
  uint32_t time = record.time;
  record.traits = (access.kind == MemoryAccess::Load ? 0 : Record::Writes) |
                  (in.order == Order::Weak ? 0 : Record::Strong);
  if (in.op == Op::StAsync || in.op == Op::RedAsync)
    ordering.completeWith(record, access.mbarrier);
  else if (in.op == Op::CpAsync && isShared)
    ordering.completeWith(record, warp, Stream::CpAsync);
  // These lanes give addresses, or pieces, on behalf of the whole warp.
  bool isWarpWide = in.op == Op::Ldmatrix || in.op == Op::Stmatrix || in.op == Op::TensormapCopy;
  auto bytesOf = [&](int lane) {
    return access.sourceBytes ? access.sourceBytes[lane] : access.bytes;
  };
  auto repeatsFirst = [&](int lane, int first) {
    return access.addresses[lane] == access.addresses[first] &&
           (access.stored ? std::memcmp(access.stored + lane * access.bytes,
                                        access.stored + first * access.bytes, access.bytes) == 0 &&
                                in.op == Op::St
                          : bytesOf(lane) == bytesOf(first));
  };
  int aliveRank = -1;
  bool isScattered = isPlainLoad && isShared && in.op == Op::Ld && access.lanes == kAllLanes &&
                     access.addresses[1] - access.addresses[0] > access.bytes;
  for (LaneMask left = isScattered ? visitScatteredLoad(touch, access) : access.lanes; left;) {
    int first = firstLane(left);
    touch.address = access.addresses[first];
    touch.allocation = isShared ? nullptr : access.allocations[first];
    touch.stored = access.stored ? access.stored + first * access.bytes : nullptr;
    touch.bytes = bytesOf(first);
    LaneMask run = laneBit(first);
    for (int lane = first + 1;
         lane < kLanes && left & laneBit(lane) && (touch.bytes & (access.bytes - 1)) == 0 &&
         access.addresses[lane] == touch.address + touch.bytes &&
         (isShared || access.allocations[lane] == touch.allocation);
         ++lane) {
      touch.bytes += bytesOf(lane);
      run |= laneBit(lane);
    }
    bool isStrided = !std::has_single_bit(run);
    for (int lane = first + 1;
         !isStrided && lane < kLanes && left & laneBit(lane) && repeatsFirst(lane, first); ++lane)
      run |= laneBit(lane);
    left &= ~run;
    record.shift = isStrided && !isWarpWide ? std::countr_zero(access.bytes) : Record::kAnyByte;
    record.lanes = isWarpWide ? 0 : isStrided ? first : run;
    if (in.op == Op::TensormapReplace) {
      record.shift = Record::kAnyByte;
      record.lanes = executing;
    }
    if (isShared && in.op != Op::CpAsync &&
        std::exchange(aliveRank, rankOf(touch.address)) != aliveRank)
      ordering.requireAlive(warp, in, record, touch.address, first);
    visit(touch);
  }
  if (in.order != Order::Weak && in.op != Op::RedAsync)
    ordering.passThroughFlags(warp, in, access);
  return time;
}

void Conflicts::visitTile(Touch touch, const BulkCopy &copy, uint32_t tile) {
  ordering.requireAlive(touch.warp, touch.in, touch.record, tile, copy.lane);
  touch.known = &ordering.knownToAllLanes(touch.warp);
  if (copy.pitch == copy.rowBytes) {
    touch.address = tile;
    touch.bytes = copy.bytes();
    return visit(touch);
  }
  touch.bytes = kUnit;
  for (size_t row = 0; row < copy.rows.size(); ++row) {
    for (uint32_t offset = 0; offset < copy.rowBytes; offset += kUnit) {
      touch.address = swizzled(tile + row * copy.pitch + offset, copy.swizzle);
      visit(touch);
    }
  }
}

void Conflicts::onCopy(Warp &warp, const Instruction &in, const BulkCopy &copy) {
  if (copy.kind == BulkCopy::Prefetch)
    return;
  Record issue = ordering.eventOf(warp, in);
  issue.lanes = laneBit(copy.lane);
  issue.traits = Record::Proxy;
  Record read = issue;
  Record write = issue;
  write.traits |= Record::Writes | (in.combine == Combine::None ? 0 : Record::Strong);
  if (in.space == Space::Global) {
    ordering.completeWith(read, warp, Stream::BulkRead);
    ordering.completeWith(write, warp, Stream::BulkWrite);
  } else if (copy.mbarriers.size() == 1) {
    // No one mbarrier stands for a multicast's read, which therefore counts as done at once.
    ordering.completeWith(read, copy.mbarriers[0]);
  }
  if (copy.kind != BulkCopy::Load)
    visitTile({warp, in, read}, copy, copy.source);
  std::vector<uint8_t> stored(copy.kind == BulkCopy::Store ? copy.rowBytes : 0);
  for (size_t index = 0; index < copy.rows.size(); ++index) {
    const BulkCopy::Row &row = copy.rows[index];
    for (uint32_t offset = 0; offset < stored.size(); offset += kUnit)
      std::memcpy(&stored[offset],
                  sharedContents(warp.cluster(),
                                 swizzled(copy.source + index * copy.pitch + offset, copy.swizzle)),
                  kUnit);
    if (row.bytes)
      visit({warp, in, copy.kind == BulkCopy::Load ? read : write, copy.allocation, row.global,
             row.bytes, stored.empty() ? nullptr : stored.data()});
  }
  for (size_t index = 0; index < copy.destinations.size(); ++index) {
    ordering.completeWith(write, copy.mbarriers[index]);
    visitTile({warp, in, write}, copy, copy.destinations[index]);
  }
}

void Conflicts::visitOperand(Touch touch, std::span<const uint32_t> pieces) {
  Record now = touch.record;
  auto isSettled = [&](const Block &block) {
    return !block.othersMayWrite() &&
           std::ranges::all_of(block.allWrites(), [&](const Record &write) {
             return isKnown(*touch.known, viewBetween(write, now, true, Op::Wgmma), write, now);
           });
  };
  // Pieces alternate between two blocks, or stay in one.
  std::array<const Block *, 2> settled{};
  for (size_t index = 0; index < pieces.size(); ++index) {
    uint32_t address = pieces[index];
    uint32_t bytes = kUnit;
    const Block *&last = settled[index % 2];
    if (index % 2 == 0 && (address ^ pieces[index + 1]) == kUnit) {
      address &= ~kUnit;
      bytes += kUnit;
      ++index;
    }
    Block &block = sharedBlock(address);
    if (&block != last && !isSettled(block)) {
      touch.address = address;
      touch.bytes = bytes;
      visit(touch);
      continue;
    }
    last = &block;
    now.begin = address % kSharedBlockBytes;
    now.end = now.begin + bytes;
    if (touch.isRemembered)
      block.addOther(now);
  }
}

void Conflicts::onWgmma(Warp &warp, const Instruction &in, const MatrixProduct &product) {
  Touch touch{warp, in, ordering.eventOf(warp, in)};
  touch.known = &ordering.knownToAllLanes(warp);
  touch.record.traits = Record::Proxy;
  ordering.completeWith(touch.record, warp, Stream::Wgmma);
  visitOperand(touch, product.piecesA);
  // All four warps read all of B, and finish together, so one record does for them.
  touch.isRemembered = warp.index() % 4 == 0;
  visitOperand(touch, product.piecesB);
}

void Conflicts::onMbarrier(Warp &warp, const Instruction &in, const MbarrierEvent &event) {
  Record range;
  range.begin = event.address % kSharedBlockBytes;
  range.end = range.begin + 8;
  Block &block = sharedBlock(event.address);
  if (event.kind == MbarrierEvent::Init) {
    Touch touch{warp, in, ordering.eventOf(warp, in), nullptr, event.address, 8};
    touch.isRemembered = false;
    touch.record.traits = Record::Writes;
    touch.record.lanes = laneBit(firstLane(event.lanes));
    visit(touch);
    return block.erase(range);
  }
  for (const Record &write : block.writesOver(range))
    warp.fault("race", in,
               concat(warp.describe(firstLane(event.lanes)), " uses the mbarrier at ",
                      describeShared(warp.cluster(), event.address), ", which ",
                      history.describe(write, write.lanesAt(range.begin, range.end)),
                      " has overwritten at line ", +write.line));
}

} // namespace kix::sim
