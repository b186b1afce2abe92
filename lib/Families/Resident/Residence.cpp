#include "Residence.h"

#include "kix/Dialect/Kix/Combine.h"

using namespace mlir;

namespace kix {
namespace {

/// TMA's limits on a box of floats.
constexpr int64_t kLineAlignment = 4;
constexpr int64_t kMostBoxExtent = 256;
constexpr int64_t kMostTaps = 16;
/// What the meeting of a round costs, in the time that a piece takes to load.
constexpr int64_t kPiecesPerMeeting = 1;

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

/// Finds the longest run, as the innermost of the fold's extents.
bool findRuns(Residence &found, FoldOp fold) {
  MLIRContext *context = fold.getContext();
  AffineExpr row, number, position;
  bindDims(context, row, number, position);
  for (ArrayRef<int64_t> inner = fold.getExtents(); !inner.empty(); inner = inner.drop_front()) {
    found.run = productOf(inner);
    SmallVector<AffineExpr> indices = delinearize(row, extentsOf(fold.getResult(0)));
    indices.append(delinearize(number * found.run + position, fold.getExtents()));
    Ranges ranges = Ranges::ofShape({found.rows, found.length / found.run, found.run});
    AffineExpr offset = offsetOf(found.foldRead, indices, ranges);
    if (!offset)
      return false;
    AffineExpr start = simplify(offset - position, ranges);
    found.runStart = simplify(start.floorDiv(found.run), ranges);
    if (!start.isFunctionOfDim(2) && simplify(start % found.run, ranges) == 0 &&
        elementsOf(found.foldRead.getSource()) % found.run == 0)
      return found.run % kLineAlignment == 0;
  }
  return false;
}

bool findTaps(Residence &found, MapOp map) {
  Value source = found.foldRead.getSource();
  found.taps = llvm::filter_to_vector(map.getBody().getOps<ReadOp>(),
                                      [&](ReadOp read) { return read.getSource() == source; });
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
  return found.tapCount() <= kMostTaps &&
         found.tapCount() * elementsOf(map) == found.rows * found.length &&
         found.run % found.tapCount() == 0;
}

/// The fewest of the map's first positions whose taps are exactly a row's first elements, such as
/// one line of a pool's result. `offset` is the first tap's, by position (dimension 0).
std::optional<int64_t> findBand(const Residence &found, AffineExpr offset) {
  std::vector<bool> seen(std::min(Teams::kPieceElements, found.run));
  int64_t last = 0;
  for (int64_t position = 0;; ++position) {
    for (int64_t tap = 0; tap < found.tapCount(); ++tap) {
      int64_t element = valueAt(offset, position) + valueAt(found.tapOffset, tap);
      if (element < 0 || element >= std::ssize(seen) || seen[element])
        return std::nullopt;
      seen[element] = true;
      last = std::max(last, element);
    }
    if (last + 1 == (position + 1) * found.tapCount())
      return position + 1;
  }
}

/// Checks that every band of every run is read as the first is. Gives the elements in a band.
std::optional<int64_t> findPattern(Residence &found, ArrayRef<int64_t> rowShape,
                                   ArrayRef<AffineExpr> mapIndices) {
  MLIRContext *context = found.foldRead.getContext();
  auto tapAt = [&](size_t tap, AffineExpr row, AffineExpr position, const Ranges &ranges) {
    SmallVector<AffineExpr> frame = delinearize(row, rowShape);
    frame.push_back(position);
    auto indices = llvm::map_to_vector(
        mapIndices, [&](AffineExpr index) { return simplify(index.replaceDims(frame), ranges); });
    return offsetOf(found.taps[tap], indices, ranges);
  };
  AffineExpr row, number, band, position;
  bindDims(context, row, number, band, position);
  int64_t positionsPerRun = found.run / found.tapCount();
  AffineExpr zero = getAffineConstantExpr(0, context);
  AffineExpr inFirstRun =
      tapAt(0, zero, getAffineDimExpr(0, context), Ranges::ofShape(positionsPerRun));
  if (!inFirstRun)
    return std::nullopt;
  inFirstRun = inFirstRun - valueAt(found.runStart, {0, 0}) * found.run;
  std::optional<int64_t> width = findBand(found, inFirstRun);
  if (!width || positionsPerRun % *width != 0)
    return std::nullopt;

  int64_t elements = *width * found.tapCount();
  Ranges ranges =
      Ranges::ofShape({found.rows, found.length / found.run, found.run / elements, *width});
  AffineExpr along = number * positionsPerRun + band * *width + position;
  AffineExpr first = tapAt(0, row, along, ranges);
  AffineExpr inBand = simplify(inFirstRun.replaceDims(position), ranges);
  AffineExpr expected = found.runStart * found.run + band * elements + inBand;
  if (!first || simplify(first - expected, ranges) != 0 ||
      !tapAt(found.taps.size() - 1, row, along, ranges))
    return std::nullopt;
  AffineExpr inPiece = getAffineDimExpr(1, context);
  found.placeInPiece =
      inPiece.floorDiv(*width) * elements + inBand.replace(position, inPiece % *width);
  return elements;
}

/// The fewest equal pieces of whole bands and whole lines, with the longest lines among those.
bool cutPieces(Residence &found, int64_t band) {
  int64_t fewest = INT64_MAX;
  for (int64_t line = kMostBoxExtent; line > 0; line -= kLineAlignment) {
    int64_t unit = std::lcm(line, band);
    int64_t most = std::min(Teams::kPieceElements, line * kMostBoxExtent) / unit * unit;
    if (found.run % line != 0 || most == 0 || ceilDiv(found.run, most) * 9 / 8 >= fewest)
      continue;
    fewest = ceilDiv(found.run, most);
    found.line = line;
    found.piece = ceilDiv(found.run, fewest * unit) * unit;
  }
  return found.piece != 0;
}

} // namespace

std::optional<Residence> Residence::find(FoldOp fold, MapOp map, ArrayRef<AffineExpr> mapIndices) {
  Residence found{soleInputOf(fold)};
  found.rows = elementsOf(fold.getResult(0));
  found.length = productOf(fold.getExtents());
  // A copy's coordinates have 32 bits.
  if (!found.foldRead || !findRuns(found, fold) || !findTaps(found, map) ||
      found.length > INT32_MAX / 2 ||
      elementsOf(found.foldRead.getSource()) / found.run > INT32_MAX / 2)
    return std::nullopt;
  std::optional<int64_t> band = findPattern(found, extentsOf(fold.getResult(0)), mapIndices);
  if (!band || !cutPieces(found, *band))
    return std::nullopt;
  return found;
}

AffineExpr Residence::elementsBefore(AffineExpr number) const {
  return number.floorDiv(piecesPerRun()) * run + number % piecesPerRun() * piece;
}

std::optional<Teams> Teams::of(const Residence &residence, const Gpu &gpu) {
  // The meeting gives each lane of a warp the same number of CTAs.
  auto wholeLanes = [](int64_t ctas) {
    return ctas < tile::kWarpSize ? ceilToPowerOfTwo(ctas)
                                  : ceilDiv(ctas, tile::kWarpSize) * tile::kWarpSize;
  };
  int64_t mostJobs = gpu.sms;
  while (wholeLanes(mostJobs) != mostJobs)
    --mostJobs;

  std::optional<Teams> best;
  auto timeOf = [](const Teams &teams) {
    return teams.rounds * (teams.piecesPerMember + kPiecesPerMeeting);
  };
  for (int64_t pieces = kMostPieces; pieces > 0; --pieces) {
    Teams teams;
    teams.members = ceilDiv(residence.piecesPerRow(), pieces);
    teams.piecesPerMember = ceilDiv(residence.piecesPerRow(), teams.members);
    teams.count = std::min(mostJobs / teams.members, residence.rows);
    if (teams.count == 0)
      break;
    teams.rounds = ceilDiv(residence.rows, teams.count);
    teams.jobs = wholeLanes(teams.count * teams.members);
    if (!best || timeOf(teams) < timeOf(*best))
      best = teams;
  }
  return best;
}

double Teams::efficiency(const Residence &residence, const Gpu &gpu) const {
  return static_cast<double>(residence.rows * residence.length) /
         static_cast<double>(rounds * (piecesPerMember + kPiecesPerMeeting) * kPieceElements *
                             gpu.sms);
}

} // namespace kix
