// Loads, stores and atomics in every state space.
#include "Handlers.h"
#include "Numbers.h"
#include "kix/Sim/Windows.h"

namespace kix::sim {
namespace {

constexpr uint32_t kMaxLaneBytes = 16;
constexpr uint32_t kMatrixRowBytes = 16;

/// `bytes` for each lane in turn.
using LaneBytes = std::array<uint8_t, kLanes * kMaxLaneBytes>;

/// A memcpy whose common sizes are inlined.
void copyBytes(void *to, const void *from, size_t bytes) {
  if (bytes == 4)
    std::memcpy(to, from, 4);
  else if (bytes == 16)
    std::memcpy(to, from, 16);
  else if (bytes == 8)
    std::memcpy(to, from, 8);
  else
    std::memcpy(to, from, bytes);
}

[[noreturn]] void reject(const Warp &warp, const Instruction &in, int lane, bool isMisaligned,
                         uint64_t bytes, uint32_t alignment, const std::string &place) {
  warp.fault(isMisaligned ? "misaligned" : "out-of-bounds", in,
             concat(in.form, " by ", warp.describe(lane), " touches ", bytes, " bytes at ", place,
                    isMisaligned ? concat(", which is not a multiple of ", alignment) : ""));
}

void readLane(Warp &warp, const Instruction &in, const MemoryAccess &access, int lane, void *to,
              size_t bytes) {
  if (access.contents[lane])
    return copyBytes(to, access.contents[lane], bytes);
  const Allocation &allocation = *access.allocations[lane];
  warp.grid().memory.read(allocation, access.addresses[lane] - allocation.address, to, bytes, in);
}

void writeLane(Warp &warp, const Instruction &in, const MemoryAccess &access, int lane,
               const void *from) {
  if (access.contents[lane])
    return copyBytes(access.contents[lane], from, access.bytes);
  const Allocation &allocation = *access.allocations[lane];
  warp.grid().memory.write(allocation, access.addresses[lane] - allocation.address, from,
                           access.bytes, in);
}

MemoryAccess accessAt(const Warp &warp, const Address &address, MemoryAccess::Kind kind,
                      LaneMask lanes, uint32_t bytes) {
  MemoryAccess access;
  access.kind = kind;
  access.lanes = lanes;
  access.bytes = bytes;
  const uint32_t *words = warp.storage(address.base);
  if (address.base.bytes == 8)
    std::memcpy(access.addresses.data(), words, sizeof(access.addresses));
  else
    std::copy_n(words, kLanes, access.addresses.begin());
  for (uint64_t &each : access.addresses)
    each += address.offset;
  return access;
}

/// Checks and reports the access, then calls `move` on it: once for each space that generic
/// addresses reach.
template <typename Move>
void perform(Warp &warp, const Instruction &in, Space stated, MemoryAccess &access, Move move) {
  for (LaneMask left = access.lanes; left; left &= ~access.lanes) {
    Space space = stated;
    access.lanes = left;
    if (stated == Space::Generic) {
      space = spaceOf(access.addresses[firstLane(left)]);
      for (int lane : LanesOf(left)) {
        if (spaceOf(access.addresses[lane]) == space)
          access.addresses[lane] -= windowOf(space);
        else
          access.lanes &= ~laneBit(lane);
      }
    }
    Executor::locate(warp, in, space, access);
    std::unique_lock lock(warp.grid().memory.strongAccess, std::defer_lock);
    if (in.order != Order::Weak && access.space == Space::Global)
      lock.lock();
    warp.cluster().observer.onAccess(warp, in, access);
    move();
  }
}

void writeAll(Warp &warp, const Instruction &in, Space space, MemoryAccess &access,
              const LaneBytes &data) {
  access.stored = data.data();
  perform(warp, in, space, access, [&] {
    for (int lane : LanesOf(access.lanes))
      writeLane(warp, in, access, lane, &data[lane * access.bytes]);
    if (access.space == Space::Global)
      Executor::forgetPolls(warp);
    if (access.space == Space::Global && in.order != Order::Weak)
      ++warp.grid().memory.strongWrites;
  });
}

uint32_t laneBytesOf(const Instruction &in) { return in.count * bitsOf(in.type) / 8; }

/// The vector that starts at `in.sources[first]`.
void packSources(const Warp &warp, const Instruction &in, size_t first, LaneBytes &data) {
  size_t size = bitsOf(in.type) / 8;
  for (size_t element = 0; element < in.count; ++element) {
    if (const Operand &source = in.sources[first + element]; size == 4 && source.bytes == 4) {
      const uint32_t *words = warp.storage(source);
      for (size_t lane = 0, count = in.count; lane < kLanes; ++lane)
        std::memcpy(&data[(lane * count + element) * 4], words + lane, 4);
      continue;
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      uint64_t value = warp.value(in.sources[first + element], lane);
      copyBytes(&data[(lane * in.count + element) * size], &value, size);
    }
  }
}

void unpackResults(Warp &warp, const Instruction &in, LaneMask lanes, const LaneBytes &data) {
  size_t size = bitsOf(in.type) / 8;
  for (size_t element = 0; element < in.results.size(); ++element) {
    const Operand &result = in.results[element];
    auto at = [first = &data[element * size], pitch = in.count * size](int lane) {
      return first + lane * pitch;
    };
    if (result.kind == Operand::Register && result.bytes == 4 && size == 4) {
      uint32_t *words = warp.writableStorage(result);
      for (int lane : LanesOf(lanes))
        std::memcpy(words + lane, at(lane), 4);
      continue;
    }
    for (int lane : LanesOf(lanes)) {
      uint64_t value = 0;
      copyBytes(&value, at(lane), size);
      warp.setValue(result, lane, extend(value, in.type));
    }
  }
}

uint64_t hashOfSeen(const MemoryAccess &access, LaneMask lanes, const LaneBytes &data) {
  uint64_t hash = lanes;
  for (int lane : LanesOf(lanes)) {
    std::string_view bytes(reinterpret_cast<const char *>(&data[lane * access.bytes]),
                           access.bytes);
    hash = (hash * 31 + access.addresses[lane]) * 31 + std::hash<std::string_view>()(bytes);
  }
  return hash;
}

/// Leaves in `old` what each lane found. Returns whether memory changed.
bool applyAtomic(Warp &warp, const Instruction &in, MemoryAccess &access, Space space,
                 LaneBytes &old) {
  LaneBytes operands;
  LaneBytes replacements;
  packSources(warp, in, 0, operands);
  if (in.combine == Combine::Cas)
    packSources(warp, in, in.count, replacements);
  size_t size = bitsOf(in.type) / 8;
  bool changed = false;
  perform(warp, in, space, access, [&] {
    for (int lane : LanesOf(access.lanes)) {
      size_t start = lane * access.bytes;
      readLane(warp, in, access, lane, &old[start], access.bytes);
      std::array<uint8_t, kMaxLaneBytes> updated;
      if (in.combine == Combine::Cas) {
        bool matches = std::memcmp(&old[start], &operands[start], access.bytes) == 0;
        copyBytes(updated.data(), matches ? &replacements[start] : &old[start], access.bytes);
      }
      for (size_t at = 0; in.combine != Combine::Cas && at < access.bytes; at += size) {
        uint64_t before = 0;
        uint64_t value = 0;
        copyBytes(&before, &old[start + at], size);
        copyBytes(&value, &operands[start + at], size);
        value = combineValues(in.combine, in.type, before, value, access.space == Space::Global);
        copyBytes(&updated[at], &value, size);
      }
      changed |= std::memcmp(&old[start], updated.data(), access.bytes) != 0;
      writeLane(warp, in, access, lane, updated.data());
    }
    if (changed && access.space == Space::Global)
      ++warp.grid().memory.strongWrites;
  });
  return changed;
}

/// Where the 16-bit half `half` of a lane's register lies among the rows of its matrix.
size_t matrixOffset(const Instruction &in, size_t matrix, int lane, int half) {
  int row = lane / 4;
  int column = lane % 4 * 2 + half;
  if (in.has(Flag::Transpose))
    std::swap(row, column);
  return (matrix * 8 + row) * kMatrixRowBytes + column * 2;
}

MemoryAccess matrixRows(const Warp &warp, const Instruction &in, MemoryAccess::Kind kind) {
  return accessAt(warp, in.addresses[0], kind, lowBits(in.count * 8), kMatrixRowBytes);
}

/// A tensor map as eight lanes' worth of 16 bytes, so that it moves like any other data.
MemoryAccess tensorMapAccess(MemoryAccess::Kind kind, uint64_t address) {
  MemoryAccess access{.kind = kind, .lanes = 0xff, .bytes = kMaxLaneBytes};
  for (int lane : LanesOf(access.lanes))
    access.addresses[lane] = address + lane * kMaxLaneBytes;
  return access;
}

/// The common cases of Executor::locate: every lane is aligned, and lies in the CTA's own shared
/// memory or in one allocation. They change nothing if that does not hold.
bool locateInOwnShared(Warp &warp, Space space, MemoryAccess &access) {
  uint32_t own = warp.cta().rank << kRankShift;
  uint32_t window = access.addresses[firstLane(access.lanes)] & -(1U << kRankShift);
  uint32_t size = warp.grid().sharedBytes;
  if (size < access.bytes || (window != own && (window != 0 || space != Space::Shared)))
    return false;
  uint32_t highest = 0;
  uint32_t bits = 0;
  for (int lane : LanesOf(access.lanes)) {
    uint32_t offset = access.addresses[lane] - window - kSharedStart;
    highest = std::max(highest, offset);
    bits |= offset;
  }
  if (highest > size - access.bytes || bits & (access.bytes - 1))
    return false;
  uint8_t *contents = warp.cta().shared.data();
  for (int lane : LanesOf(access.lanes)) {
    uint32_t offset = offsetOf(access.addresses[lane]);
    access.addresses[lane] = own | offset;
    access.contents[lane] = contents + offset;
  }
  return true;
}

bool locateWithin(const Allocation &allocation, MemoryAccess &access) {
  uint64_t start = allocation.address;
  uint64_t highest = 0;
  uint64_t bits = 0;
  for (int lane : LanesOf(access.lanes)) {
    highest = std::max(highest, access.addresses[lane] - start);
    bits |= access.addresses[lane];
  }
  if (!allocation.holds(start + highest, access.bytes) || bits & (access.bytes - 1))
    return false;
  access.allocations.fill(&allocation);
  uint8_t *data = allocation.data;
  for (int lane : LanesOf(access.lanes))
    access.contents[lane] = data ? data + (access.addresses[lane] - start) : nullptr;
  return true;
}

} // namespace

std::string hex(uint64_t value) { return concat("0x", std::hex, value); }

std::string describeShared(const Cluster &cluster, uint32_t address) {
  std::string text = "shared address " + hex(offsetOf(address));
  return cluster.ctas.size() > 1 ? concat(text, " of the CTA of rank ", rankOf(address)) : text;
}

uint32_t locateShared(Warp &warp, const Instruction &in, int lane, Space space, uint64_t address,
                      uint32_t bytes, uint32_t alignment) {
  const Grid &grid = warp.grid();
  uint32_t offset = offsetOf(address);
  int rank = rankOf(address);
  // The CTA's own window does not need the rank.
  if (space == Space::Shared && rank == 0)
    rank = warp.cta().rank;
  bool isReachable = space == Space::Shared ? rank == warp.cta().rank : rank < grid.ctasPerCluster;
  bool isInside = isReachable && offset >= kSharedStart &&
                  uint64_t{offset} + bytes <= kSharedStart + grid.sharedBytes &&
                  (space != Space::Generic || spaceOf(address) == Space::SharedCluster);
  if (!isInside || offset & (alignment - 1))
    reject(warp, in, lane, isInside, bytes, alignment,
           concat("shared address ", hex(uint32_t(address)),
                  isInside ? ""
                           : concat("; the CTA has ", grid.sharedBytes, " bytes from ",
                                    hex((warp.cta().rank << kRankShift) + kSharedStart))));
  return rank << kRankShift | offset;
}

const Allocation &Executor::locateGlobal(Warp &warp, const Instruction &in, int lane,
                                         uint64_t address, uint64_t bytes, uint32_t alignment) {
  const Allocation *&found = warp.lastAllocation;
  if (!found || !found->holds(address, bytes))
    found = warp.grid().memory.find(address);
  bool isMisaligned = address & (alignment - 1);
  if (isMisaligned || !found || !found->holds(address, bytes))
    reject(warp, in, lane, isMisaligned, bytes, alignment, warp.grid().memory.describe(address));
  return *found;
}

void Executor::locate(Warp &warp, const Instruction &in, Space space, MemoryAccess &access) {
  const Grid &grid = warp.grid();
  access.space = space == Space::SharedCluster ? Space::Shared : space;
  if (access.space == Space::Shared && locateInOwnShared(warp, space, access))
    return;
  if (int lane = firstLane(access.lanes);
      space == Space::Global && !access.sourceBytes &&
      locateWithin(locateGlobal(warp, in, lane, access.addresses[lane], access.bytes, access.bytes),
                   access))
    return;
  for (int lane : LanesOf(access.lanes)) {
    uint64_t &address = access.addresses[lane];
    if (access.space == Space::Shared) {
      address = locateShared(warp, in, lane, space, address, access.bytes, access.bytes);
      access.contents[lane] = sharedContents(warp.cluster(), address);
    } else if (space == Space::Global || space == Space::Const) {
      uint32_t bytes = access.sourceBytes ? access.sourceBytes[lane] : access.bytes;
      const Allocation &allocation = locateGlobal(warp, in, lane, address, bytes, access.bytes);
      access.allocations[lane] = &allocation;
      access.contents[lane] =
          allocation.data ? allocation.data + (address - allocation.address) : nullptr;
    } else {
      bool isLocal = space == Space::Local;
      uint64_t size = isLocal ? grid.kernel.localBytes : grid.parameters.size();
      bool isInside = address < size && address + access.bytes <= size &&
                      (isLocal || access.kind == MemoryAccess::Load);
      if (!isInside || address % access.bytes)
        reject(warp, in, lane, isInside, access.bytes, access.bytes,
               concat("offset ", int64_t(address), " of ", size,
                      isLocal ? " local bytes" : " read-only parameter bytes"));
      auto *parameters = reinterpret_cast<uint8_t *>(const_cast<char *>(grid.parameters.data()));
      access.contents[lane] = (isLocal ? warp.local.data() + lane * size : parameters) + address;
    }
  }
}

void Executor::load(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access = accessAt(warp, in.addresses[0], MemoryAccess::Load, lanes, laneBytesOf(in));
  LaneBytes data;
  perform(warp, in, in.space, access, [&] {
    for (int lane : LanesOf(access.lanes))
      readLane(warp, in, access, lane, &data[lane * access.bytes], access.bytes);
  });
  unpackResults(warp, in, lanes, data);
  if (in.order != Order::Weak)
    notePoll(warp, in, hashOfSeen(access, lanes, data));
}

void Executor::store(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access =
      accessAt(warp, in.addresses[0], MemoryAccess::Store, lanes, laneBytesOf(in));
  LaneBytes data;
  packSources(warp, in, 0, data);
  writeAll(warp, in, in.space, access, data);
}

void Executor::atomic(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access =
      accessAt(warp, in.addresses[0], MemoryAccess::Atomic, lanes, laneBytesOf(in));
  LaneBytes old;
  bool changed = applyAtomic(warp, in, access, in.space, old);
  unpackResults(warp, in, lanes, old);
  if (changed)
    forgetPolls(warp);
  else if (in.op == Op::Atom)
    notePoll(warp, in, hashOfSeen(access, lanes, old));
}

void Executor::loadMatrices(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access = matrixRows(warp, in, MemoryAccess::Load);
  LaneBytes rows;
  perform(warp, in, in.space, access, [&] {
    for (int lane : LanesOf(access.lanes))
      readLane(warp, in, access, lane, &rows[lane * kMatrixRowBytes], kMatrixRowBytes);
  });
  for (size_t matrix = 0; matrix < in.count; ++matrix) {
    const Operand &result = in.results[matrix];
    if (!in.has(Flag::Transpose) && lanes == kAllLanes && result.isVariable() &&
        result.bytes == 4) {
      std::memcpy(warp.writableStorage(result), &rows[matrixOffset(in, matrix, 0, 0)],
                  size_t{4} * kLanes);
      continue;
    }
    for (int lane : LanesOf(lanes)) {
      std::array<uint16_t, 2> halves;
      for (int half : {0, 1})
        std::memcpy(&halves[half], &rows[matrixOffset(in, matrix, lane, half)], 2);
      warp.setValue(result, lane, std::bit_cast<uint32_t>(halves));
    }
  }
}

void Executor::storeMatrices(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access = matrixRows(warp, in, MemoryAccess::Store);
  LaneBytes rows;
  for (size_t matrix = 0; matrix < in.count; ++matrix) {
    for (int lane = 0; lane < kLanes; ++lane) {
      auto halves = std::bit_cast<std::array<uint16_t, 4>>(warp.value(in.sources[matrix], lane));
      for (int half : {0, 1})
        std::memcpy(&rows[matrixOffset(in, matrix, lane, half)], &halves[half], 2);
    }
  }
  writeAll(warp, in, in.space, access, rows);
}

void Executor::prefetch(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access = accessAt(warp, in.addresses[0], MemoryAccess::Prefetch, 0, 1);
  // A prefetch never faults.
  for (int lane : LanesOf(lanes))
    if ((in.space == Space::Global || in.space == Space::Generic) &&
        warp.grid().memory.find(access.addresses[lane]))
      access.lanes |= laneBit(lane);
  perform(warp, in, Space::Global, access, [] {});
}

void Executor::discard(Warp &warp, const Instruction &in, LaneMask lanes) {
  MemoryAccess access = accessAt(warp, in.addresses[0], MemoryAccess::Discard, lanes, 128);
  perform(warp, in, Space::Global, access, [] {});
}

void Executor::copyAsync(Warp &warp, const Instruction &in, LaneMask lanes) {
  uint32_t bytes = in.sources[0].value;
  MemoryAccess source = accessAt(warp, in.addresses[1], MemoryAccess::Load, lanes, bytes);
  std::array<uint32_t, kLanes> sizes;
  sizes.fill(bytes);
  // The second source, unless it is the cache policy, is a size or says to ignore the source.
  if (in.sources.size() > 1U + in.has(Flag::CacheHint)) {
    for (int lane : LanesOf(lanes)) {
      uint32_t given = warp.value(in.sources[1], lane);
      sizes[lane] = in.sources[1].kind != Operand::Predicate ? given : given ? 0 : bytes;
      if (sizes[lane] > bytes)
        warp.fault("illegal-instruction", in,
                   concat(warp.describe(lane), " reads ", given, " bytes for a copy of ", bytes));
      if (sizes[lane] == 0)
        source.lanes &= ~laneBit(lane);
    }
    source.sourceBytes = sizes.data();
  }
  LaneBytes data{};
  perform(warp, in, Space::Global, source, [&] {
    for (int lane : LanesOf(source.lanes))
      readLane(warp, in, source, lane, &data[lane * bytes], sizes[lane]);
  });
  MemoryAccess target = accessAt(warp, in.addresses[0], MemoryAccess::Store, lanes, bytes);
  writeAll(warp, in, Space::Shared, target, data);
}

void Executor::storeAsync(Warp &warp, const Instruction &in, LaneMask lanes) {
  uint32_t bytes = laneBytesOf(in);
  std::array<uint32_t, kLanes> mbarriers{};
  for (int lane : LanesOf(lanes))
    mbarriers[lane] = signalledMbarriers(warp, in, lane)[0];
  // Each mbarrier's lanes are an access of their own, followed by its signal.
  while (lanes) {
    uint32_t mbarrier = mbarriers[firstLane(lanes)];
    LaneMask group = 0;
    for (int lane : LanesOf(lanes))
      group |= LaneMask{mbarriers[lane] == mbarrier} << lane;
    lanes &= ~group;
    auto kind = in.op == Op::StAsync ? MemoryAccess::Store : MemoryAccess::Atomic;
    MemoryAccess access = accessAt(warp, in.addresses[0], kind, group, bytes);
    access.mbarrier = mbarrier;
    for (int lane : LanesOf(group))
      if (rankOf(access.addresses[lane]) != rankOf(mbarrier))
        warp.fault("illegal-instruction", in,
                   warp.describe(lane) + " stores to one CTA and signals another");
    LaneBytes data;
    if (in.op == Op::StAsync) {
      packSources(warp, in, 0, data);
      writeAll(warp, in, in.space, access, data);
    } else {
      applyAtomic(warp, in, access, in.space, data);
    }
    signalBytes(warp, in, group, mbarrier, bytes * std::popcount(group));
  }
}

TensorMap Executor::readTensorMap(Warp &warp, const Instruction &in, int lane, uint64_t address) {
  MemoryAccess access = tensorMapAccess(MemoryAccess::Load, address);
  Space space = spaceOf(address);
  for (uint64_t &piece : access.addresses)
    piece -= windowOf(space);
  if (address % 64)
    reject(warp, in, lane, true, sizeof(TensorMap), 64, "the tensor map " + hex(address));
  locate(warp, in, space, access);
  TensorMap map;
  for (int piece : LanesOf(access.lanes))
    readLane(warp, in, access, piece, reinterpret_cast<uint8_t *>(&map) + piece * kMaxLaneBytes,
             kMaxLaneBytes);
  return map;
}

void Executor::replaceInTensorMap(Warp &warp, const Instruction &in, LaneMask lanes) {
  for (int lane : LanesOf(lanes)) {
    uint64_t address = addressOf(warp, in.addresses[0], lane);
    if (in.space == Space::Shared)
      address = windowOf(in.space) + locateShared(warp, in, lane, in.space, address, 128, 128);
    TensorMap map = readTensorMap(warp, in, lane, address);
    uint64_t axis = in.sources.size() > 1 ? warp.value(in.sources[0], lane) : 0;
    if (!replaceField(map, in.mode, axis, warp.value(in.sources.back(), lane)))
      warp.fault("illegal-instruction", in, warp.describe(lane) + " sets an unsupported value");
    MemoryAccess access = tensorMapAccess(MemoryAccess::Store, address);
    LaneBytes data;
    std::memcpy(data.data(), &map, sizeof(map));
    writeAll(warp, in, Space::Generic, access, data);
  }
}

void Executor::copyTensorMap(Warp &warp, const Instruction &in, LaneMask lanes) {
  int lane = firstLane(lanes);
  uint32_t source =
      locateShared(warp, in, lane, Space::Shared, addressOf(warp, in.addresses[1], lane), 128, 128);
  LaneBytes data;
  std::memcpy(data.data(), sharedContents(warp.cluster(), source), sizeof(TensorMap));
  MemoryAccess access =
      tensorMapAccess(MemoryAccess::Store, addressOf(warp, in.addresses[0], lane));
  writeAll(warp, in, Space::Global, access, data);
}

} // namespace kix::sim
