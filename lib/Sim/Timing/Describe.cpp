// Reads an instruction's operands into an Access, and checks its addresses.
#include "Tracer.h"
#include "kix/Sim/Windows.h"

namespace kix::sim::timing {
namespace {

constexpr uint32_t kOffsetMask = (1U << kRankShift) - 1;

void readAddresses(const sim::Warp &warp, const Address &address, LaneAddresses &addresses) {
  const uint32_t *words = warp.storage(address.base);
  if (address.base.bytes == 8) {
    std::memcpy(addresses.data(), words, sizeof addresses);
    for (uint64_t &value : addresses)
      value += address.offset;
  } else {
    for (int lane = 0; lane < kLanes; ++lane)
      addresses[lane] = uint32_t(words[lane] + address.offset);
  }
}

struct Extent {
  uint64_t lowest = ~uint64_t(0);
  uint64_t highest = 0;
  uint64_t anyBits = 0;
};

Extent extentOf(const LaneAddresses &addresses, LaneMask lanes) {
  Extent extent;
  uint64_t first = addresses[std::countr_zero(lanes)];
  for (int lane = 0; lane < kLanes; ++lane) {
    uint64_t address = lanes >> lane & 1 ? addresses[lane] : first;
    extent.lowest = std::min(extent.lowest, address);
    extent.highest = std::max(extent.highest, address);
    extent.anyBits |= address;
  }
  return extent;
}

void checkAlignment(const sim::Warp &warp, const Instruction &in, const Extent &extent, int bytes) {
  if (extent.anyBits & (bytes - 1))
    warp.fault("misaligned", in,
               concat(warp.describe(), " accesses ", bytes, " bytes at an address ",
                      "that is not a multiple of that"));
}

/// The simulation keeps the mbarriers' state. The executor's copies need only find them.
void declareMbarrier(const sim::Warp &warp, uint32_t address) {
  warp.cluster().ctas[address >> kRankShift].mbarriers.try_emplace(address & kOffsetMask);
}

} // namespace

BankCost Tracer::banks(const Instruction &in, const LaneAddresses &addresses, LaneMask lanes,
                       int bytes, BankRule rule) {
  std::unique_ptr<Pattern> &pattern = patterns[in.index];
  if (!pattern)
    pattern = std::make_unique<Pattern>();
  // Moving every address by whole words changes no conflict.
  std::array<uint32_t, kLanes> offsets;
  uint64_t origin = addresses[std::countr_zero(lanes)] & ~uint64_t(3);
  for (int lane = 0; lane < kLanes; ++lane)
    offsets[lane] = uint32_t(addresses[lane] - origin);
  if (pattern->lanes != lanes || pattern->offsets != offsets)
    *pattern = {offsets, lanes, bankCost(addresses, lanes, bytes, rule)};
  return pattern->cost;
}

/// The rank and offset of a shared address, checked.
uint32_t Tracer::clusterAddress(const State &state, const Instruction &in, uint64_t address,
                                int lane, int bytes) const {
  uint32_t offset = address & kOffsetMask;
  uint32_t rank =
      in.space == Space::Shared ? state.warp->cta().rank : uint32_t(address) >> kRankShift;
  if (rank >= uint32_t(grid.ctasPerCluster) || offset < kSharedStart ||
      offset + bytes > kSharedStart + grid.sharedBytes)
    state.warp->fault("out-of-bounds", in,
                      concat(state.warp->describe(lane), " accesses shared address ",
                             uint32_t(address), ", outside the ", grid.sharedBytes,
                             " bytes that start at ", kSharedStart));
  return rank << kRankShift | offset;
}

void Tracer::describeShared(State &state, const Instruction &in, const LaneAddresses &addresses,
                            LaneMask lanes, int bytes, Access &access) {
  Extent extent = extentOf(addresses, lanes);
  checkAlignment(*state.warp, in, extent, bytes);
  for (uint64_t address : {extent.lowest, extent.highest})
    if (int(clusterAddress(state, in, address, -1, bytes) >> kRankShift) != state.warp->cta().rank)
      access.remote = true;
  BankRule rule = in.op == Op::Ld                         ? BankRule::SharedLoad
                  : in.op == Op::Atom || in.op == Op::Red ? BankRule::Atomic
                                                          : BankRule::Plain;
  access.banks = banks(in, addresses, lanes, bytes, rule);
  if (rule == BankRule::Atomic && isFloat(in.type)) {
    constexpr int kRetryLoopPasses = 24;
    access.banks.passes *= kRetryLoopPasses;
  }
  // Data crosses to another CTA a line at a time.
  access.bytes = (access.banks.passes - access.banks.conflicts) * kLineBytes;
}

void Tracer::describeGlobal(State &state, const Instruction &in, const LaneAddresses &addresses,
                            LaneMask lanes, int bytes, Access &access) {
  Extent extent = extentOf(addresses, lanes);
  if (!lastAllocation || !lastAllocation->holds(extent.lowest, 1))
    lastAllocation = grid.memory.find(extent.lowest);
  if (in.op == Op::Prefetch && !lastAllocation) {
    access.lanes = 0;
    return;
  }
  // A cp.async may read fewer bytes than it writes.
  int checked = in.op == Op::CpAsync || in.op == Op::Prefetch ? 1 : bytes;
  if (in.op != Op::Prefetch &&
      (!lastAllocation || !lastAllocation->holds(extent.highest, checked))) {
    for (LaneMask rest = lanes; rest; rest &= rest - 1) {
      int lane = std::countr_zero(rest);
      const Allocation *allocation = grid.memory.find(addresses[lane]);
      if (!allocation || !allocation->holds(addresses[lane], checked))
        state.warp->fault(
            "out-of-bounds", in,
            concat(state.warp->describe(lane), " accesses ",
                   grid.memory.describe(addresses[lane] + (allocation ? checked - 1 : 0))));
    }
  }
  checkAlignment(*state.warp, in, extent, bytes);
  access.buffer = int(lastAllocation->id);
  access.firstRequest = trace->requests.size();
  coalesce(addresses, lanes, bytes, trace->requests);
  access.requestCount = trace->requests.size() - access.firstRequest;
  if (in.op == Op::Prefetch)
    for (LineRequest &request : std::span(trace->requests).subspan(access.firstRequest))
      request.bytes.fill(~0U);
  if (polls(in))
    notePoll(state, in, extent.lowest, access.buffer);
  // Operations on a buffer this small queue up at its addresses.
  constexpr uint64_t kHotBytes = 4096;
  if ((in.op == Op::Atom || in.op == Op::Red) && lastAllocation->bytes <= kHotBytes) {
    double addressCount = std::max(1.0, double(lastAllocation->bytes) / bytes);
    bool same = extent.lowest == extent.highest;
    access.serialNs =
        float(std::popcount(lanes) *
              (isFloat(in.type) ? card.sameAddressFloatNs : card.sameAddressIntegerNs) /
              (same && addressCount <= kLanes ? 1 : addressCount));
  }
}

void Tracer::describeMemory(State &state, const Instruction &in, Access &access) {
  LaneAddresses addresses;
  readAddresses(*state.warp, in.addresses[0], addresses);
  if (in.op == Op::Ldmatrix || in.op == Op::Stmatrix) {
    auto rows = LaneMask((uint64_t(1) << 8 * in.count) - 1);
    return describeShared(state, in, addresses, rows, 16, access);
  }
  int bytes = in.op == Op::Prefetch ? 1 : in.count * bitsOf(in.type) / 8;
  if (int joined = plan.lowering.folding.joinedBytes(in); joined > bytes) {
    bytes = joined;
    for (uint64_t &address : addresses)
      address &= ~uint64_t(joined - 1);
  }
  Space space = in.space;
  if (space == Space::Generic)
    space = spaceOf(addresses[std::countr_zero(access.lanes)]);
  if (isShared(space))
    return describeShared(state, in, addresses, access.lanes, bytes, access);
  if (space != Space::Global) {
    access.banks.passes = 1;
    return;
  }
  describeGlobal(state, in, addresses, access.lanes, bytes, access);
  if (access.lanes)
    access.banks = banks(in, addresses, access.lanes, bytes, BankRule::Plain);
}

void Tracer::describeAsyncCopy(State &state, const Instruction &in, Access &access) {
  LaneAddresses addresses;
  int bytes = int(in.sources[0].value);
  readAddresses(*state.warp, in.addresses[0], addresses);
  describeShared(state, in, addresses, access.lanes, bytes, access);
  // Lanes may fill with zeros instead of reading.
  LaneMask reading = access.lanes;
  if (in.sources.size() > 1U + in.has(Flag::CacheHint)) {
    const Operand &limit = in.sources[1];
    if (limit.kind == Operand::Predicate)
      reading &= ~state.warp->predicate(limit);
    else
      for (int lane = 0; lane < kLanes; ++lane)
        reading &= ~(LaneMask(state.warp->storage(limit)[lane] == 0) << lane);
  }
  readAddresses(*state.warp, in.addresses[1], addresses);
  if (reading)
    describeGlobal(state, in, addresses, reading, bytes, access);
}

void Tracer::describeSignals(State &state, const Instruction &in, Access &access) {
  const sim::Warp &warp = *state.warp;
  access.variant |= in.has(Flag::Drop);
  bool stores = in.op == Op::StAsync || in.op == Op::RedAsync;
  const Address &barrier = in.addresses[stores ? 1 : 0];
  for (LaneMask rest = access.lanes; rest; rest &= rest - 1) {
    int lane = std::countr_zero(rest);
    uint32_t address =
        clusterAddress(state, in, warp.value(barrier.base, lane) + barrier.offset, lane, 8);
    auto operand = int32_t(in.sources.empty() ? 1 : warp.value(in.sources[0], lane));
    Signal signal{address >> kRankShift, address & kOffsetMask};
    if (stores)
      signal.bytes = -in.count * bitsOf(in.type) / 8;
    else if (in.op == Op::MbarrierComplete)
      signal.bytes = -operand;
    else if (in.op == Op::MbarrierExpect || in.has(Flag::ExpectBytes))
      signal.bytes = operand;
    if (!stores && in.op != Op::MbarrierExpect && in.op != Op::MbarrierComplete)
      signal.arrivals = in.has(Flag::ExpectBytes) ? 1 : operand;
    Signal *previous = access.signalCount ? &trace->signals.back() : nullptr;
    if (previous && previous->rank == signal.rank && previous->address == signal.address) {
      previous->bytes += signal.bytes;
      if (in.op != Op::MbarrierInit)
        previous->arrivals += signal.arrivals;
    } else {
      trace->signals.push_back(signal);
      ++access.signalCount;
    }
    if (stores)
      declareMbarrier(warp, address);
  }
}

void Tracer::onCopy(sim::Warp &warp, const Instruction &in, const BulkCopy &copy) {
  Access &access = trace->accesses.back();
  access.bytes += copy.bytes();
  if (copy.map)
    access.name = tensorMaps.try_emplace(copy.mapAddress, tensorMaps.size() + 1).first->second;
  for (uint32_t barrier : copy.mbarriers) {
    declareMbarrier(warp, barrier);
    trace->signals.push_back(
        {barrier >> kRankShift, barrier & kOffsetMask, 0, -int32_t(copy.bytes())});
  }
  access.signalCount = trace->signals.size() - access.firstSignal;
  if (!copy.allocation)
    return;
  access.buffer = int(copy.allocation->id);
  size_t offSector = 0;
  for (const BulkCopy::Row &row : copy.rows) {
    coverRange(row.global, row.bytes, trace->requests);
    offSector += (row.global - row.skipped) % kSectorBytes != 0 && row.bytes > 0;
  }
  access.variant = copy.map && copy.rowBytes > 16 &&
                   (3 * offSector > copy.rows.size() || copy.rowBytes % kSectorBytes != 0);
  access.requestCount = trace->requests.size() - access.firstRequest;
}

void Tracer::describe(State &state, const Instruction &in, Access &access) {
  sim::Warp &warp = *state.warp;
  int lane = std::countr_zero(access.lanes);
  access.firstRequest = trace->requests.size();
  access.firstSignal = trace->signals.size();
  if (in.op != Op::Ld && in.op != Op::Fence && !polls(in)) {
    state.polls.clear();
    state.spins = 0;
  }
  if (classOf(in.op) == OpClass::Memory)
    return describeMemory(state, in, access);
  switch (in.op) {
  case Op::CpAsync:
    return describeAsyncCopy(state, in, access);
  case Op::Bulk:
  case Op::BulkTensor:
  case Op::BulkPrefetch:
  case Op::BulkPrefetchTensor:
    return in.execute(warp, in, access.lanes);
  case Op::StAsync:
  case Op::RedAsync:
    describeMemory(state, in, access);
    return describeSignals(state, in, access);
  case Op::CpAsyncArrive:
    access.variant = !in.has(Flag::NoIncrement);
    [[fallthrough]];
  case Op::MbarrierInit:
  case Op::MbarrierArrive:
  case Op::MbarrierExpect:
  case Op::MbarrierComplete:
    return describeSignals(state, in, access);
  case Op::MbarrierTestWait:
  case Op::MbarrierTryWait: {
    uint64_t address = warp.value(in.addresses[0].base, lane) + in.addresses[0].offset;
    access.name = clusterAddress(state, in, address, lane, 8) & kOffsetMask;
    access.count = in.has(Flag::Parity) ? warp.value(in.sources[0], lane) & 1 : 2;
    state.test = &in;
    state.testLanes = access.lanes;
    return;
  }
  case Op::BarSync:
  case Op::BarArrive:
  case Op::BarRed:
    access.name = warp.value(in.sources[0], lane) % 16;
    if (in.sources.size() > (in.op == Op::BarRed ? 2 : 1))
      access.count = warp.value(in.sources[1], lane);
    // Diverged lanes of one warp arrive as one, when the last of them does.
    if (!state.paths.empty() && in.op == Op::BarSync && !in.has(Flag::Aligned) &&
        in.form.starts_with("barrier"))
      access.lanes = 0;
    return;
  case Op::CpAsyncWait:
  case Op::BulkWait:
  case Op::WgmmaWait:
    access.variant = in.has(Flag::WaitAll);
    access.count = in.sources.empty() ? 0 : in.sources[0].value;
    return;
  default:
    return;
  }
}

} // namespace kix::sim::timing
