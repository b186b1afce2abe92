#include "Residence.h"

#include "kix/Dialect/Kix/Combine.h"

using namespace mlir;

namespace kix {
namespace {

/// TMA's limits on a box of floats.
constexpr int64_t kLineAlignment = 4;
constexpr int64_t kMostBoxExtent = 256;
/// A copy lands on 128 bytes of shared memory.
constexpr int64_t kLineUnit = 32;
constexpr int64_t kMostTaps = 16;
constexpr int64_t kLongRun = 3 * Teams::kPieceElements;
/// What the meeting of a round costs, and the least that a piece does, in elements loaded by an SM.
constexpr double kMeetingElements = 4096;
constexpr double kLeastPieceElements = 2048;
/// Of those that a CTA reads again.
constexpr int64_t kPiecesInL2 = 3;
/// How much more than its share of DRAM's bandwidth an SM can take.
constexpr double kMostShares = 1.5;

int64_t valueAt(AffineExpr expr, ArrayRef<int64_t> point) {
  Ranges ranges;
  for (int64_t position : point)
    ranges.dims.push_back({position, position});
  return rangeOf(expr, ranges).low;
}

/// A read's offset in its tensor at `indices`, if it stays inside.
AffineExpr offsetOf(ReadOp read, ArrayRef<AffineExpr> indices, const Ranges &ranges) {
  auto place = llvm::map_to_vector(read.getMap().getResults(), [&](AffineExpr index) {
    return simplify(index.replaceDims(indices), ranges);
  });
  ArrayRef<int64_t> shape = extentsOf(read.getSource());
  std::optional<Conditions> open = simplifyConditions(insideShape(place, shape), ranges);
  if (!read.getSymbols().empty() || !open || !open->empty())
    return nullptr;
  return simplify(linearize(place, shape, read.getContext()), ranges);
}

/// The fold's one read, if its terms depend on nothing else.
ReadOp soleInputOf(FoldOp fold) {
  auto reads = llvm::to_vector(fold.getBody().getOps<ReadOp>());
  if (reads.size() != 1 || !reads[0].getType().isF32() || givesPosition(fold.getCombiner()) ||
      !getElementTypeOrSelf(fold.getResult(0)).isF32() ||
      llvm::any_of(fold.getBody().front(), llvm::IsaPred<IndexOp, InsideOp>))
    return nullptr;
  return reads[0];
}

/// Whether each `found.run` terms of the fold are contiguous in memory.
bool findRuns(Residence &found, FoldOp fold) {
  AffineExpr row, number, position;
  bindDims(fold.getContext(), row, number, position);
  SmallVector<AffineExpr> indices = delinearize(row, extentsOf(fold.getResult(0)));
  indices.append(delinearize(number * found.run + position, fold.getExtents()));
  Ranges ranges = Ranges::ofShape({found.rows, found.length / found.run, found.run});
  AffineExpr offset = offsetOf(found.foldRead, indices, ranges);
  if (!offset)
    return false;
  found.runStart = simplify(offset - position, ranges);
  return !found.runStart.isFunctionOfDim(2);
}

bool findTaps(Residence &found, MapOp map) {
  Value source = found.foldRead.getSource();
  found.taps = llvm::filter_to_vector(map.getBody().getOps<ReadOp>(),
                                      [&](ReadOp read) { return read.getSource() == source; });
  if (found.taps.empty())
    return false;
  found.tapOffset = getAffineConstantExpr(0, map.getContext());
  if (found.taps.size() > 1) {
    std::optional<Stencil> stencil = Stencil::around(found.taps[0]);
    if (!stencil || stencil->reads.size() != found.taps.size())
      return false;
    found.taps = stencil->reads;
    SmallVector<AffineExpr> steps =
        delinearize(getAffineDimExpr(0, map.getContext()), stencil->taps);
    for (auto [index, step] : llvm::zip(steps, stencil->steps))
      index = index * step;
    found.tapOffset = linearize(steps, extentsOf(source), map.getContext());
  }
  int64_t runs = found.rows * found.length / found.run;
  found.runPositions = elementsOf(map) / runs;
  return found.tapCount() <= kMostTaps && elementsOf(map) % runs == 0 &&
         found.runPositions * found.tapCount() <= found.run;
}

/// Some of the map's positions, such as one line of a pool's result, and the stretch of a run that
/// their taps lie in. Bands follow each other without a gap.
struct Band {
  int64_t positions;
  int64_t elements;
};

/// Whether no two taps of the band's positions meet, or leave it. `offset` is the first tap's.
bool holdsItsTaps(const Residence &found, Band band, AffineExpr offset) {
  std::vector<bool> seen(band.elements);
  for (int64_t tap = 0; tap < found.tapCount(); ++tap) {
    int64_t distance = valueAt(found.tapOffset, tap);
    for (int64_t position = 0; position < band.positions; ++position) {
      int64_t element = valueAt(offset, position) + distance;
      if (element < 0 || element >= band.elements || seen[element])
        return false;
      seen[element] = true;
    }
  }
  return true;
}

/// Finds the shortest band such that every band of every run is read as the first is.
std::optional<Band> findBand(Residence &found, ArrayRef<int64_t> rowShape,
                             ArrayRef<AffineExpr> mapIndices) {
  MLIRContext *context = found.foldRead.getContext();
  auto tapAt = [&](size_t tap, AffineExpr row, AffineExpr position, const Ranges &ranges) {
    SmallVector<AffineExpr> frame = delinearize(row, rowShape);
    frame.push_back(position);
    auto indices = llvm::map_to_vector(
        mapIndices, [&](AffineExpr index) { return simplify(index.replaceDims(frame), ranges); });
    return offsetOf(found.taps[tap], indices, ranges);
  };
  AffineExpr row, number, bandNumber, position;
  bindDims(context, row, number, bandNumber, position);
  AffineExpr inFirstRun = tapAt(0, getAffineConstantExpr(0, context), getAffineDimExpr(0, context),
                                Ranges::ofShape(found.runPositions));
  if (!inFirstRun)
    return std::nullopt;
  inFirstRun = inFirstRun - valueAt(found.runStart, {0, 0});

  for (int64_t width = 1;
       width <= std::min(found.runPositions, Teams::kPieceElements / found.tapCount()); ++width) {
    if (found.runPositions % width != 0)
      continue;
    int64_t bands = found.runPositions / width;
    Band band{width, bands == 1 ? found.run : valueAt(inFirstRun, width) - valueAt(inFirstRun, 0)};
    if (band.elements < 1 || band.elements > Teams::kPieceElements - kLineAlignment ||
        band.elements * bands > found.run || !holdsItsTaps(found, band, inFirstRun))
      continue;
    Ranges ranges = Ranges::ofShape({found.rows, found.length / found.run, bands, width});
    AffineExpr along = number * found.runPositions + bandNumber * width + position;
    AffineExpr first = tapAt(0, row, along, ranges);
    AffineExpr inBand = simplify(inFirstRun.replaceDims(position), ranges);
    AffineExpr expected = found.runStart + bandNumber * band.elements + inBand;
    if (!first || simplify(first - expected, ranges) != 0 ||
        !tapAt(found.taps.size() - 1, row, along, ranges))
      continue;
    AffineExpr inPiece = getAffineDimExpr(1, context);
    found.placeInPiece =
        inPiece.floorDiv(width) * band.elements + inBand.replace(position, inPiece % width);
    return band;
  }
  return std::nullopt;
}

/// Cuts a run into the fewest equal pieces of whole bands, aligned as well as the runs are.
void cutPieces(Residence &found, Band band) {
  LinearForm start = LinearForm::of(found.runStart);
  int64_t alignment = std::gcd(std::gcd(start.step(), start.constant), found.run);
  auto cut = [&](int64_t multiple, int64_t room) {
    int64_t unit = std::lcm(multiple, band.elements);
    int64_t most = room / unit * unit;
    // Not at the price of pieces that are much shorter than their slots.
    if (alignment % multiple != 0 || most == 0 || (multiple > 1 && most * 4 < room * 3))
      return false;
    found.piece = ceilDiv(found.run, ceilDiv(found.run, most) * unit) * unit;
    return true;
  };
  found.isOneBox = elementsOf(found.foldRead.getSource()) % kMostBoxExtent == 0 &&
                   cut(kMostBoxExtent, Teams::kPieceElements);
  found.isAligned = found.isOneBox || cut(kLineAlignment, Teams::kPieceElements);
  if (!found.isAligned)
    cut(1, Teams::kPieceElements - kLineAlignment);
  found.piecePositions = found.piece / band.elements * band.positions;

  int64_t needed = found.piece + (found.isAligned ? 0 : kLineAlignment - 1);
  found.line = kMostBoxExtent;
  for (int64_t line = kMostBoxExtent; line >= kMostBoxExtent * 3 / 4; line -= kLineUnit)
    if (llvm::alignTo(needed, line) < llvm::alignTo(needed, found.line))
      found.line = line;
  found.lines = ceilDiv(needed, found.line);
}

} // namespace

std::optional<Residence> Residence::find(FoldOp fold, MapOp map, ArrayRef<AffineExpr> mapIndices) {
  ArrayRef<int64_t> rowShape = extentsOf(fold.getResult(0));
  Residence found{soleInputOf(fold)};
  found.rows = productOf(rowShape);
  found.length = productOf(fold.getExtents());
  if (!found.foldRead || found.length > INT32_MAX / 2)
    return std::nullopt;

  // The longest run, or a long one in which more reads are the same, as a channel's weight is.
  std::optional<Residence> best;
  int64_t mostSame = 0;
  for (ArrayRef<int64_t> inner = fold.getExtents(); !inner.empty(); inner = inner.drop_front()) {
    found.run = productOf(inner);
    if (best && found.run < kLongRun)
      break;
    std::optional<Band> band = findRuns(found, fold) && findTaps(found, map)
                                   ? findBand(found, rowShape, mapIndices)
                                   : std::nullopt;
    if (!band)
      continue;
    cutPieces(found, *band);
    int64_t same = llvm::count_if(map.getBody().getOps<ReadOp>(), [&](ReadOp read) {
      return found.isSameInRun(read, rowShape, mapIndices);
    });
    // A copy's coordinates have 32 bits.
    int64_t reach = elementsOf(found.foldRead.getSource()) / (found.isOneBox ? found.line : 1);
    if (reach <= INT32_MAX / 2 && (!best || same > mostSame)) {
      best = found;
      mostSame = same;
    }
  }
  return best;
}

bool Residence::isSameInRun(ReadOp read, ArrayRef<int64_t> rowShape,
                            ArrayRef<AffineExpr> mapIndices) const {
  AffineExpr row, number, position;
  bindDims(read.getContext(), row, number, position);
  SmallVector<AffineExpr> frame = delinearize(row, rowShape);
  frame.push_back(number * runPositions + position);
  Ranges ranges = Ranges::ofShape({rows, length / run, runPositions});
  return read.getSymbols().empty() &&
         llvm::none_of(read.getMap().getResults(), [&](AffineExpr index) {
           return simplify(index.replaceDims(mapIndices).replaceDims(frame), ranges)
               .isFunctionOfDim(2);
         });
}

AffineExpr Residence::elementsBefore(AffineExpr number) const {
  return number.floorDiv(piecesPerRun()) * run + number % piecesPerRun() * piece;
}

AffineExpr Residence::startOf(AffineExpr row, AffineExpr number) const {
  return runStart.replaceDims({row, number.floorDiv(piecesPerRun())}) +
         number % piecesPerRun() * piece;
}

Teams Teams::of(const Residence &residence, const Gpu &gpu) {
  // The meeting gives each lane of a warp the same number of CTAs.
  auto wholeLanes = [](int64_t ctas) {
    return ctas < tile::kWarpSize ? ceilToPowerOfTwo(ctas)
                                  : ceilDiv(ctas, tile::kWarpSize) * tile::kWarpSize;
  };
  int64_t mostJobs = gpu.sms;
  while (wholeLanes(mostJobs) != mostJobs)
    --mostJobs;

  std::optional<Teams> best;
  int64_t fewestPieces = ceilDiv(residence.piecesPerRow(), mostJobs);
  for (int64_t pieces = std::max(kMostPieces, fewestPieces); pieces >= fewestPieces; --pieces) {
    Teams teams;
    teams.members = ceilDiv(residence.piecesPerRow(), pieces);
    teams.piecesPerMember = ceilDiv(residence.piecesPerRow(), teams.members);
    teams.count = std::min(mostJobs / teams.members, residence.rows);
    teams.rounds = ceilDiv(residence.rows, teams.count);
    teams.jobs = wholeLanes(teams.count * teams.members);
    if (!best || teams.efficiency(residence, gpu) > best->efficiency(residence, gpu))
      best = teams;
  }
  return *best;
}

double Teams::efficiency(const Residence &residence, const Gpu &gpu) const {
  auto real = [](int64_t count) { return static_cast<double>(count); };
  double share = real(residence.rows * residence.length) / gpu.sms;
  double loads =
      real(piecesPerMember + std::max<int64_t>(piecesPerMember - kMostPieces - kPiecesInL2, 0));
  double piece = std::max(real(residence.lines * residence.line), kLeastPieceElements);
  double busy = std::max(real(count * members) / gpu.sms, 1 / kMostShares);
  return share / (real(rounds) * (loads * piece * busy + kMeetingElements));
}

} // namespace kix
