// Bulk and tensor (TMA) copies. Data moves as the copy issues; the hazard checks, not the order of
// execution, decide whether a kernel waited for it.
#include "Handlers.h"
#include "Numbers.h"

namespace kix::sim {
namespace {

constexpr uint32_t kUnit = 16;

using Coordinates = std::array<int64_t, 5>;

bool isTensorCopy(const Instruction &in) {
  return in.op == Op::BulkTensor || in.op == Op::BulkPrefetchTensor;
}

BulkCopy::Kind kindOf(const Instruction &in) {
  if (in.op == Op::BulkPrefetch || in.op == Op::BulkPrefetchTensor)
    return BulkCopy::Prefetch;
  if (in.sourceSpace == Space::Global)
    return BulkCopy::Load;
  if (in.space != Space::Global)
    return BulkCopy::BetweenCtas;
  return in.combine == Combine::None ? BulkCopy::Store : BulkCopy::Reduce;
}

/// `address` in each CTA that a multicast names, or just `address`.
std::vector<uint32_t> multicast(Warp &warp, const Instruction &in, int lane, uint32_t address) {
  if (!in.has(Flag::Multicast))
    return {address};
  uint16_t ranks =
      warp.value(in.sources[isTensorCopy(in) ? in.count + im2colOffsetsOf(in) : 1], lane);
  if (ranks >> warp.grid().ctasPerCluster)
    warp.fault("out-of-bounds", in,
               concat(warp.describe(lane), " multicasts to the CTAs ", hex(ranks),
                      " of a cluster of ", warp.grid().ctasPerCluster));
  std::vector<uint32_t> addresses;
  for (int rank : LanesOf(ranks))
    addresses.push_back(rank << kRankShift | offsetOf(address));
  return addresses;
}

Type elementTypeOf(MapType type) {
  constexpr Type kTypes[] = {Type::U8,  Type::U16, Type::U32, Type::S32, Type::U64,
                             Type::S64, Type::F16, Type::F32, Type::F64, Type::BF16,
                             Type::F32, Type::F32, Type::F32};
  return kTypes[static_cast<int>(type)];
}

/// One thread's copy.
class Copier {
public:
  Copier(Warp &warp, const Instruction &in, int lane)
      : warp(warp), in(in), lane(lane), copy{.kind = kindOf(in), .lane = lane} {}

  void run() {
    bool readsGlobal = copy.kind == BulkCopy::Load || copy.kind == BulkCopy::Prefetch;
    uint64_t global = address(copy.kind == BulkCopy::Load ? 1 : 0);
    rows.clear();
    if (isTensorCopy(in))
      findTensorRows(global, readsGlobal);
    else
      findPlainRow(global);
    copy.rows = rows;
    locateGlobalRows();
    if (!readsGlobal)
      copy.source = locateTile(Space::Shared, address(1));
    if (copy.kind == BulkCopy::Load || copy.kind == BulkCopy::BetweenCtas) {
      destinations = multicast(warp, in, lane, locateTile(in.space, address(0)));
      mbarriers = signalledMbarriers(warp, in, lane);
      if (!mbarriers.empty() && rankOf(mbarriers[0]) != rankOf(destinations[0]))
        illegal("copies to one CTA and signals another");
    }
    copy.destinations = destinations;
    copy.mbarriers = mbarriers;
    if (in.has(Flag::CacheHint))
      copy.cachePolicy = warp.value(in.sources.back(), lane);

    std::unique_lock lock(warp.grid().memory.strongAccess, std::defer_lock);
    if (copy.kind == BulkCopy::Reduce)
      lock.lock();
    warp.cluster().observer.onCopy(warp, in, copy);
    if (warp.grid().options.movesData)
      move();
    for (uint32_t mbarrier : mbarriers)
      Executor::signalBytes(warp, in, laneBit(lane), mbarrier, copy.bytes());
  }

private:
  uint64_t address(size_t index) const { return addressOf(warp, in.addresses[index], lane); }

  template <typename... Parts>
  [[noreturn]] void illegal(const Parts &...parts) const {
    warp.fault("illegal-instruction", in, concat(warp.describe(lane), " ", parts...));
  }

  void findPlainRow(uint64_t global) {
    uint32_t bytes = warp.value(in.sources[0], lane);
    if (bytes % kUnit)
      warp.fault("misaligned", in,
                 concat(warp.describe(lane), " copies ", bytes, " bytes, not a multiple of 16"));
    copy.rowBytes = copy.pitch = bytes;
    rows.push_back({global, 0, copy.kind == BulkCopy::BetweenCtas ? 0 : bytes});
  }

  void findTensorRows(uint64_t mapAddress, bool isLoad) {
    map = Executor::readTensorMap(warp, in, lane, mapAddress);
    if (std::optional<std::string> problem = whyRefused(map))
      illegal("uses an invalid tensor map: ", *problem);
    if (map.rank != in.count)
      illegal("gives ", +in.count, " coordinates to a tensor map of rank ", +map.rank);
    if (map.isIm2col != in.has(Flag::Im2col))
      illegal("uses a tensor map that is ", map.isIm2col ? "" : "not ", "made for im2col");
    int64_t size = byteSize(map.type);
    Coordinates corner{};
    for (int axis = 0; axis < map.rank; ++axis) {
      corner[axis] = static_cast<int32_t>(warp.value(in.sources[axis], lane));
      if (corner[axis] < 0 && !isLoad)
        illegal("stores at the negative coordinate ", corner[axis]);
    }
    if (corner[0] * size % kUnit)
      illegal("starts a box at the innermost coordinate ", corner[0],
              ", not a multiple of 16 bytes");
    copy.map = &map;
    copy.mapAddress = mapAddress;
    copy.rowBytes = map.box[0] * size;
    copy.swizzle = map.swizzle;
    copy.pitch = std::max(copy.rowBytes, copy.swizzle);

    // A load clips exactly, and a store in whole units.
    int64_t extent = isLoad ? map.dims[0] * size : (map.dims[0] * size + kUnit - 1) / kUnit * kUnit;
    int64_t start = corner[0] * size;
    int64_t first = std::max<int64_t>(start, 0);
    int64_t bytes = std::min(start + copy.rowBytes, extent) - first;
    auto addRow = [&](const Coordinates &at) {
      bool isInside = bytes > 0;
      uint64_t global = map.address + first;
      for (int outer = 1; outer < map.rank; ++outer) {
        isInside &= uint64_t(at[outer]) < map.dims[outer];
        global += at[outer] * map.strides[outer - 1];
      }
      rows.push_back(isInside ? BulkCopy::Row{global, uint32_t(first - start), uint32_t(bytes)}
                              : BulkCopy::Row{});
    };
    if (map.isIm2col)
      walkPixels(corner, addRow);
    else
      walkBox(corner, addRow);
  }

  template <typename Visit>
  void walkBox(const Coordinates &corner, Visit visit) const {
    Coordinates at = corner;
    for (int axis = 0; axis < map.rank;) {
      visit(at);
      for (axis = 1; axis < map.rank &&
                     (at[axis] += map.elementStrides[axis]) >= corner[axis] + map.box[axis];
           ++axis)
        at[axis] = corner[axis];
    }
  }

  /// A filter's base steps through the bounding box, row by row and then image by image. Each pixel
  /// lies at the instruction's offsets from it.
  template <typename Visit>
  void walkPixels(Coordinates base, Visit visit) const {
    int images = map.rank - 1;
    auto endOf = [&](int axis) { return int64_t(map.dims[axis]) + map.upperCorner[axis - 1]; };
    Coordinates offsets{};
    for (int axis = 1; axis < images; ++axis) {
      if (base[axis] < map.lowerCorner[axis - 1] || base[axis] >= endOf(axis))
        illegal("starts at ", base[axis], " in dimension ", axis, ", outside the bounding box");
      if (im2colOffsetsOf(in))
        offsets[axis] = uint16_t(warp.value(in.sources[in.count + axis - 1], lane));
      if (offsets[axis] >> im2colBits(map.rank))
        illegal("gives the im2col offset ", offsets[axis], ", which has more than ",
                im2colBits(map.rank), " bits");
    }
    for (uint32_t pixel = 0; pixel < map.box[1]; ++pixel) {
      Coordinates at;
      std::ranges::transform(base, offsets, at.begin(), std::plus());
      visit(at);
      int axis = 1;
      for (; axis < images && (base[axis] += map.elementStrides[axis]) >= endOf(axis); ++axis)
        base[axis] = map.lowerCorner[axis - 1];
      base[images] += axis == images;
    }
  }

  void locateGlobalRows() {
    for (BulkCopy::Row &row : rows) {
      if (row.bytes == 0)
        continue;
      if (copy.kind == BulkCopy::Prefetch) {
        // A prefetch never faults.
        const Allocation *found = warp.grid().memory.find(row.global);
        copy.allocation = found ? found : copy.allocation;
        row.bytes =
            found ? std::min<uint64_t>(row.bytes, found->address + found->bytes - row.global) : 0;
        continue;
      }
      const Allocation *found =
          &Executor::locateGlobal(warp, in, lane, row.global, row.bytes, kUnit);
      if (std::exchange(copy.allocation, found) != found && &row != firstInside(rows))
        warp.fault("out-of-bounds", in,
                   warp.describe(lane) + " copies a box that spans two buffers");
    }
  }

  static const BulkCopy::Row *firstInside(const std::vector<BulkCopy::Row> &all) {
    return &*std::ranges::find_if(all, [](const BulkCopy::Row &row) { return row.bytes != 0; });
  }

  uint32_t locateTile(Space space, uint64_t start) {
    uint32_t bytes = (rows.size() - 1) * copy.pitch + copy.rowBytes;
    return locateShared(warp, in, lane, space, start, bytes, copy.map ? 128 : kUnit);
  }

  uint8_t *globalContents(const BulkCopy::Row &row) const {
    return copy.allocation->data + (row.global - copy.allocation->address);
  }

  uint8_t *unitOf(uint32_t tile, size_t row, uint32_t offset) const {
    return sharedContents(warp.cluster(), swizzled(tile + row * copy.pitch + offset, copy.swizzle));
  }

  void move() {
    for (size_t index = 0; index < rows.size(); ++index) {
      if (copy.kind == BulkCopy::Load)
        loadRow(index);
      else if (copy.kind == BulkCopy::BetweenCtas)
        send(index, unitOf(destinations[0], index, 0), copy.rowBytes);
      else if (copy.kind != BulkCopy::Prefetch && rows[index].bytes)
        send(index, globalContents(rows[index]), rows[index].bytes);
    }
  }

  void loadRow(size_t index) {
    const BulkCopy::Row &row = rows[index];
    bool rounds = copy.map && (map.type == MapType::TF32 || map.type == MapType::TF32Ftz);
    const uint8_t *from = row.bytes ? globalContents(row) : nullptr;
    // A box's row holds at most 256 elements.
    std::array<uint32_t, 512> staged;
    if (copy.map && (rounds || row.bytes != copy.rowBytes)) {
      std::fill_n(staged.begin(), copy.rowBytes / 4, map.fillsNan ? kFillNan * 0x10001 : 0);
      uint32_t *inside = &staged[row.skipped / 4];
      if (from)
        std::memcpy(inside, from, row.bytes);
      if (rounds)
        std::transform(inside, inside + row.bytes / 4, inside, roundToTf32);
      from = reinterpret_cast<const uint8_t *>(staged.data());
    }
    for (uint32_t tile : destinations)
      for (uint32_t offset = 0; offset < copy.rowBytes; offset += kUnit)
        std::memcpy(unitOf(tile, index, offset), from + offset, kUnit);
  }

  /// Copies or reduces a row of the source tile into `to`.
  void send(size_t index, uint8_t *to, uint32_t bytes) {
    Type type = copy.map ? elementTypeOf(map.type) : in.type;
    uint32_t size = in.combine == Combine::None ? kUnit : bitsOf(type) / 8;
    for (uint32_t offset = 0; offset < bytes; offset += size) {
      const uint8_t *from = unitOf(copy.source, index, offset);
      if (in.combine == Combine::None) {
        std::memcpy(to + offset, from, kUnit);
        continue;
      }
      uint64_t old = 0;
      uint64_t value = 0;
      std::memcpy(&old, to + offset, size);
      std::memcpy(&value, from, size);
      value = combineValues(in.combine, type, old, value, copy.map && map.type == MapType::F32Ftz);
      std::memcpy(to + offset, &value, size);
    }
  }

  Warp &warp;
  const Instruction &in;
  int lane;
  BulkCopy copy;
  TensorMap map;
  std::vector<BulkCopy::Row> rows;
  std::vector<uint32_t> destinations;
  std::vector<uint32_t> mbarriers;
};

} // namespace

std::vector<uint32_t> signalledMbarriers(Warp &warp, const Instruction &in, int lane) {
  if (in.space == Space::Global)
    return {};
  uint64_t address = addressOf(warp, in.addresses.back(), lane);
  return multicast(warp, in, lane, locateShared(warp, in, lane, in.space, address, 8, 8));
}

void Executor::bulkCopy(Warp &warp, const Instruction &in, LaneMask lanes) {
  for (int lane : LanesOf(lanes))
    Copier(warp, in, lane).run();
  forgetPolls(warp);
}

} // namespace kix::sim
