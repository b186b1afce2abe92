#include "Undefined.h"

#include "../Execute/Handlers.h"

namespace kix::sim {
namespace {

constexpr uint32_t kUnit = 16;

/// The lanes whose register holds part of a row of an 8 x 8 matrix.
LaneMask lanesOfRow(const Instruction &in, int row) {
  return in.has(Flag::Transpose) ? 0x11111111U << row / 2 : 0xfU << row * 4;
}

} // namespace

void Undefined::start() {
  shared = BitSet(uint64_t{grid.sharedBytes + 128} * grid.ctasPerCluster);
  if (grid.kernel.localBytes)
    local =
        BitSet(uint64_t{grid.kernel.localBytes} * kLanes * grid.warpsPerCta * grid.ctasPerCluster);
  origins.clear();
  registers.clear();
  storedOrigin.reset();
  found.reset();
}

Undefined::Taint Undefined::taintOf(const Warp &warp, const Operand &operand) const {
  if (registers.empty() || !operand.isVariable())
    return {};
  return registers[size_t{grid.kernel.registerCount} * warp.indexInCluster() + operand.id];
}

void Undefined::setTaint(const Warp &warp, const Operand &operand, Taint taint, LaneMask lanes) {
  if (registers.empty() || !operand.isVariable())
    return;
  Taint &known = registers[size_t{grid.kernel.registerCount} * warp.indexInCluster() + operand.id];
  known.lanes &= ~lanes;
  known.add(taint, lanes);
}

Undefined::Place Undefined::sharedPlace(uint32_t address) {
  return {&shared,
          uint64_t{grid.sharedBytes + 128} * rankOf(address) + offsetOf(address) - kSharedStart};
}

Undefined::Place Undefined::globalPlace(const Allocation &allocation, uint64_t address) {
  return {allocation.startsDefined ? nullptr : &shadows.of(allocation).defined,
          address - allocation.address, &allocation};
}

Undefined::Place Undefined::placeOf(const Warp &warp, const MemoryAccess &access, int lane) {
  uint64_t address = access.addresses[lane];
  if (access.space == Space::Shared)
    return sharedPlace(address);
  if (access.space == Space::Global)
    return globalPlace(*access.allocations[lane], address);
  return {&local,
          uint64_t{grid.kernel.localBytes} * (warp.indexInCluster() * kLanes + lane) + address};
}

uint32_t Undefined::originOf(const Warp &warp, const Instruction &in, int lane, const Place &place,
                             uint64_t address) {
  auto known = std::ranges::find(origins, in.line, &Origin::line);
  if (known != origins.end())
    return known - origins.begin();
  registers.resize(size_t{grid.kernel.registerCount} * grid.warpsPerCta * grid.ctasPerCluster);
  std::string where = place.allocation       ? grid.memory.describe(address)
                      : place.bits == &local ? concat("local byte ", address)
                                             : describeShared(warp.cluster(), address);
  origins.push_back({in.line, concat(warp.describe(lane), " reads ", where)});
  return origins.size() - 1;
}

void Undefined::report(const Warp &warp, const Instruction &in, Taint taint,
                       const std::string &use) {
  if (found)
    return;
  const Origin &origin = origins[taint.origin];
  found = Fault{"uninitialized", origin.line, grid.kernel.name,
                concat(origin.read, ", which holds no defined value, and at line ", in.line, " ",
                       warp.describe(firstLane(taint.lanes)), " ", use)};
  if (storedOrigin && *storedOrigin != taint.origin)
    found->message += concat("; it may stem from line ", origins[*storedOrigin].line, ", where ",
                             origins[*storedOrigin].read);
}

void Undefined::write(const Warp &warp, const Instruction &in, const Place &place, uint64_t offset,
                      uint64_t bytes, Taint taint) {
  if (place.bits)
    place.bits->assign(place.index + offset, bytes, taint.lanes == 0);
  if (taint.lanes == 0 || found)
    return;
  if (place.allocation && !place.allocation->isScratch)
    report(warp, in, taint,
           "stores what came of it to " +
               grid.memory.describe(place.allocation->address + place.index + offset));
  storedOrigin = storedOrigin.value_or(taint.origin);
}

void Undefined::addRows(const Warp &warp, std::span<const Operand> fragment,
                        Product &product) const {
  for (size_t index = 0; index < fragment.size(); ++index) {
    Taint taint = taintOf(warp, fragment[index]);
    for (int lane : LanesOf(taint.lanes)) {
      product.rows |= 1U << (lane / 4 + index % 2 * 8);
      product.origin = taint.origin;
    }
  }
}

void Undefined::multiply(const Warp &warp, const Instruction &in, const Product &product,
                         std::span<const Operand> addends) {
  size_t perRegister = in.type == Type::F16 ? 2 : 1;
  bool isDefined = product.rows == 0 && product.columns.none();
  for (size_t index = 0; index < in.results.size(); ++index) {
    Taint taint{0, product.origin};
    for (size_t value = index * perRegister; !isDefined && value < (index + 1) * perRegister;
         ++value)
      for (int lane = 0; lane < kLanes; ++lane)
        if (product.rows >> (lane / 4 + value / 2 % 2 * 8) & 1 ||
            product.columns[value / 4 * 8 + lane % 4 * 2 + value % 2])
          taint.lanes |= laneBit(lane);
    if (!addends.empty())
      taint.add(taintOf(warp, addends[index * addends.size() / in.results.size()]));
    setTaint(warp, in.results[index], taint, kAllLanes);
  }
}

void Undefined::propagate(const Warp &warp, const Instruction &in, LaneMask lanes) {
  Taint guard = taintOf(warp, in.guard);
  // A library function may branch on the stray lanes of a value that is then thrown away.
  if (classOf(in.op) != OpClass::Arithmetic && (warp.liveLanes() & ~guard.lanes) == 0)
    report(warp, in, guard, "decides what to do by it");
  for (const Address &address : in.addresses)
    if (Taint taint = taintOf(warp, address.base); (taint.lanes &= lanes) && in.op != Op::Prefetch)
      report(warp, in, taint, "uses it in an address");
  if (in.results.empty() || in.op == Op::Wgmma || in.op == Op::Shfl)
    return;
  if (in.op == Op::Mma && lanes) {
    std::span<const Operand> sources = in.sources;
    Fragments sizes(in);
    Product product;
    addRows(warp, sources.first(sizes.a), product);
    for (const Operand &operand : sources.subspan(sizes.a, sizes.b)) {
      for (Taint taint = taintOf(warp, operand); int lane : LanesOf(taint.lanes)) {
        product.columns.set(lane / 4);
        product.origin = taint.origin;
      }
    }
    return multiply(warp, in, product, sources.subspan(sizes.a + sizes.b, sizes.c));
  }
  Taint taint = guard;
  for (size_t index = 0; index < in.sources.size() && classOf(in.op) != OpClass::Memory; ++index) {
    Taint source = taintOf(warp, in.sources[index]);
    if (source.lanes && in.op == Op::Selp && index < 2) {
      source.lanes &= index == 0 ? warp.predicate(in.sources[2]) : ~warp.predicate(in.sources[2]);
    } else if (source.lanes && (in.op == Op::And || (in.op == Op::Or && in.type == Type::Pred))) {
      // A defined operand may settle the result alone.
      const Operand &other = in.sources[1 - index];
      for (int lane : LanesOf(source.lanes & ~taintOf(warp, other).lanes))
        if (warp.value(other, lane) == (in.op == Op::Or))
          source.lanes &= ~laneBit(lane);
    }
    taint.add(source, lanes);
  }
  if (classOf(in.op) != OpClass::Arithmetic && taint.lanes & lanes)
    taint.lanes = lanes;
  for (const Operand &result : in.results)
    setTaint(warp, result, taint, lanes);
}

void Undefined::onShuffle(const Warp &warp, const Instruction &in, LaneMask lanes,
                          const std::array<uint8_t, kLanes> &from) {
  if (origins.empty())
    return;
  Taint source = taintOf(warp, in.sources[0]);
  Taint moved{0, source.origin};
  for (int lane : LanesOf(lanes))
    moved.lanes |= (source.lanes >> from[lane] & 1) << lane;
  moved.add(taintOf(warp, in.sources[1]));
  setTaint(warp, in.results[0], moved, lanes);
}

void Undefined::load(const Warp &warp, const Instruction &in, const MemoryAccess &access) {
  for (int lane : LanesOf(access.lanes)) {
    Place place = placeOf(warp, access, lane);
    if (place.isDefined(0, access.sourceBytes ? access.sourceBytes[lane] : access.bytes))
      continue;
    Taint taint{laneBit(lane), originOf(warp, in, lane, place, access.addresses[lane])};
    if (in.op == Op::CpAsync) {
      copied.add(taint);
    } else if (in.op == Op::Ldmatrix) {
      LaneMask holders = lanesOfRow(in, lane % 8);
      setTaint(warp, in.results[lane / 8], {holders, taint.origin}, holders);
    } else if (in.op == Op::Ld && in.order != Order::Weak && !in.has(Flag::Volatile)) {
      report(warp, in, taint, "synchronises on it");
    }
    for (uint32_t index = 0, size = access.bytes / in.count;
         in.op != Op::Ldmatrix && index < in.results.size(); ++index)
      if (!place.isDefined(index * size, size))
        setTaint(warp, in.results[index], taint, taint.lanes);
  }
}

void Undefined::store(const Warp &warp, const Instruction &in, const MemoryAccess &access) {
  bool hasElements = !origins.empty() && (in.op == Op::St || in.op == Op::StAsync ||
                                          access.kind == MemoryAccess::Atomic);
  uint32_t size = hasElements ? access.bytes / in.count : access.bytes;
  for (int lane : LanesOf(access.lanes)) {
    Place place = placeOf(warp, access, lane);
    for (uint32_t offset = 0; offset < access.bytes; offset += size) {
      Taint taint;
      if (hasElements)
        taint.add(taintOf(warp, in.sources[offset / size]), laneBit(lane));
      else if (in.op == Op::Stmatrix)
        taint.add(taintOf(warp, in.sources[lane / 8]), lanesOfRow(in, lane % 8));
      else if (in.op == Op::CpAsync)
        taint.add(copied, laneBit(lane));
      if (access.kind == MemoryAccess::Atomic && in.combine != Combine::Exch &&
          !place.isDefined(offset, size))
        taint.add({laneBit(lane), originOf(warp, in, lane, place, access.addresses[lane])});
      write(warp, in, place, offset, size, taint);
    }
  }
  copied = {};
}

/// Handles the common case at once: all lanes are in one place, and nothing is undefined.
bool Undefined::staysDefined(const Warp &warp, const MemoryAccess &access) {
  if (access.space == Space::Local || access.kind > MemoryAccess::Store ||
      (access.kind == MemoryAccess::Store && !origins.empty()))
    return false;
  int first = firstLane(access.lanes);
  Place place = placeOf(warp, access, first);
  bool isTogether = true;
  for (int lane : LanesOf(access.lanes))
    isTogether &= place.allocation
                      ? access.allocations[lane] == place.allocation
                      : rankOf(access.addresses[lane]) == rankOf(access.addresses[first]);
  if (!isTogether || !place.bits)
    return isTogether;
  // Neighbouring lanes' bytes make one run.
  uint64_t start = access.addresses[first];
  uint64_t end = start;
  auto finishRun = [&] {
    uint64_t index = place.index + (start - access.addresses[first]);
    bool isDefined = place.bits->all(index, end - start);
    if (!isDefined && access.kind == MemoryAccess::Store)
      place.bits->assign(index, end - start, true);
    return isDefined || access.kind == MemoryAccess::Store;
  };
  for (int lane : LanesOf(access.lanes)) {
    uint64_t address = access.addresses[lane];
    if (address < start || address > end) {
      if (!finishRun())
        return false;
      start = end = address;
    }
    end = std::max(end, address + (access.sourceBytes ? access.sourceBytes[lane] : access.bytes));
  }
  return finishRun();
}

void Undefined::onAccess(const Warp &warp, const Instruction &in, const MemoryAccess &access) {
  if (staysDefined(warp, access))
    return;
  if (access.kind == MemoryAccess::Discard) {
    for (int lane : LanesOf(access.lanes))
      if (Place place = placeOf(warp, access, lane); place.bits)
        place.bits->assign(place.index, access.bytes, false);
    return;
  }
  if (access.kind != MemoryAccess::Store)
    load(warp, in, access);
  if (access.kind != MemoryAccess::Load)
    store(warp, in, access);
}

void Undefined::onCopy(const Warp &warp, const Instruction &in, const BulkCopy &copy) {
  auto taintAt = [&](const Place &place, uint64_t address, uint64_t bytes) {
    return place.isDefined(0, bytes)
               ? Taint{}
               : Taint{laneBit(copy.lane), originOf(warp, in, copy.lane, place, address)};
  };
  for (size_t index = 0; index < copy.rows.size() && copy.kind != BulkCopy::Prefetch; ++index) {
    const BulkCopy::Row &row = copy.rows[index];
    auto unitOf = [&](uint32_t tile, uint32_t offset) {
      return swizzled(tile + index * copy.pitch + offset, copy.swizzle);
    };
    if (copy.kind == BulkCopy::Load && copy.pitch == copy.rowBytes &&
        (row.bytes == 0 || globalPlace(*copy.allocation, row.global).isDefined(0, row.bytes))) {
      for (uint32_t tile : copy.destinations)
        write(warp, in, sharedPlace(tile), index * copy.pitch, copy.rowBytes, {});
      continue;
    }
    // A unit that is partly undefined, as at the end of a padded row, goes two bytes at a time.
    for (uint32_t offset = 0; offset < copy.rowBytes;) {
      uint32_t inside = offset - row.skipped;
      uint64_t global = row.global + inside;
      bool isGlobal = inside < row.bytes;
      auto sourceTaint = [&](uint32_t bytes) {
        if (copy.kind != BulkCopy::Load)
          return taintAt(sharedPlace(unitOf(copy.source, offset)), unitOf(copy.source, offset),
                         bytes);
        return isGlobal ? taintAt(globalPlace(*copy.allocation, global), global,
                                  std::min(bytes, row.bytes - inside))
                        : Taint{};
      };
      uint32_t bytes = offset % kUnit == 0 && sourceTaint(kUnit).lanes == 0 ? kUnit : 2;
      Taint taint = bytes == kUnit ? Taint{} : sourceTaint(bytes);
      for (uint32_t tile : copy.destinations)
        write(warp, in, sharedPlace(unitOf(tile, offset)), 0, bytes, taint);
      if (isGlobal && copy.kind != BulkCopy::Load) {
        Place target = globalPlace(*copy.allocation, global);
        if (copy.kind == BulkCopy::Reduce)
          taint.add(taintAt(target, global, bytes));
        write(warp, in, target, 0, bytes, taint);
      }
      offset += bytes;
    }
  }
}

void Undefined::onWgmma(const Warp &warp, const Instruction &in, const MatrixProduct &wgmma) {
  Product product;
  auto forEachUndefinedRow = [&](std::span<const uint32_t> pieces, bool isTransposed, auto mark) {
    for (size_t index = 0; index < pieces.size(); ++index) {
      Place place = sharedPlace(pieces[index]);
      if (place.isDefined(0, kUnit))
        continue;
      product.origin = originOf(warp, in, -1, place, pieces[index]);
      for (size_t row = 0; row < 8; ++row)
        if (!isTransposed || !place.isDefined(row * 2, 2))
          mark(isTransposed ? index / 16 * 8 + row : index / 2);
    }
  };
  forEachUndefinedRow(wgmma.piecesA, wgmma.transposeA,
                      [&](size_t row) { product.rows |= 1U << row; });
  forEachUndefinedRow(wgmma.piecesB, wgmma.transposeB,
                      [&](size_t row) { product.columns.set(row % in.n); });
  if (origins.empty())
    return;
  if (in.has(Flag::RegisterA))
    addRows(warp, std::span(in.sources).first(4), product);
  multiply(warp, in, product,
           std::span(in.results).first(wgmma.accumulates ? in.results.size() : 0));
}

} // namespace kix::sim
