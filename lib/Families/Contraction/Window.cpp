#include "Window.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// TMA boxes have at most 256 columns, so longer tiles come in segments, each with its halo.
constexpr int64_t kSegmentRows = 128;
constexpr int64_t kLongestHalo = 64;
constexpr int64_t kMostTaps = 7;
/// TMA's 16 bytes, in floats.
constexpr int64_t kAlignment = 4;

std::optional<unsigned> dimOf(AffineExpr atom) {
  auto dim = dyn_cast<AffineDimExpr>(atom);
  return dim ? std::optional(dim.getPosition()) : std::nullopt;
}

bool dependsOn(AffineExpr expr, const DimGroup &group) {
  return llvm::any_of(group.dims, [&](unsigned dim) { return expr.isFunctionOfDim(dim); });
}

int64_t extentIn(const DimGroup &group, unsigned dim) {
  return group.extents[llvm::find(group.dims, dim) - group.dims.begin()];
}

} // namespace

std::optional<Window> Window::find(ReadOp read, const ProductDims &dims) {
  Window window;
  window.source = read;
  if (!read.getType().isF32() || !read.getSymbols().empty() || !window.buildView(dims) ||
      !window.chooseAxes(dims))
    return std::nullopt;
  return window;
}

/// A dimension of the tensor stays an axis if its bounds or its window matter. The others are
/// flattened, which undoes reshapes, and give an axis for each term of their offset.
bool Window::buildView(const ProductDims &dims) {
  Ranges ranges = Ranges::ofShape(iterationShapeOf(*source->getParentRegion()));
  ArrayRef<int64_t> shape = extentsOf(source.getSource());
  AffineExpr flat = getAffineConstantExpr(0, source.getContext());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
    AffineExpr index = simplify(source.getMap().getResult(dim), ranges);
    if (rangeOf(index, ranges).within({0, shape[dim] - 1}) &&
        !(dependsOn(index, dims.rows) && dependsOn(index, dims.depth)))
      flat = flat + index * stride;
    else
      view.push_back({shape[dim], stride, LinearForm::of(index)});
  }
  LinearForm terms = LinearForm::of(simplify(flat, ranges));
  offset = terms.constant;
  for (auto [atom, coefficient] : terms.terms)
    view.push_back({rangeOf(atom, ranges).high + 1, coefficient, LinearForm::of(atom)});

  int64_t last = offset;
  for (const Axis &axis : view) {
    if (axis.stride < 1 || axis.extent < 1)
      return false;
    last += (axis.extent - 1) * axis.stride;
    for (auto [atom, coefficient] : axis.index.terms)
      if (!dimOf(atom) && (dependsOn(atom, dims.rows) || dependsOn(atom, dims.depth)))
        return false;
  }
  std::ranges::sort(view, [](const Axis &a, const Axis &b) { return a.stride > b.stride; });
  return !view.empty() && view.back().stride == 1 && offset >= 0 &&
         last < elementsOf(source.getSource());
}

/// Starts `group` with `dim`, which must move one axis by 1, and adds the dimensions of `from` that
/// continue it in memory, merging their axes. Returns that axis.
std::optional<size_t> Window::growGroup(DimGroup &group, const DimGroup &from, unsigned dim) {
  auto onlyAxisOf = [&](unsigned wanted) -> Axis * {
    AffineExpr atom = getAffineDimExpr(wanted, source.getContext());
    auto moves = [&](const Axis &axis) { return axis.index.coefficientOf(atom) != 0; };
    Axis *axis = llvm::find_if(view, moves);
    return llvm::count_if(view, moves) == 1 && axis->index.coefficientOf(atom) == 1 ? axis
                                                                                    : nullptr;
  };
  auto isPlain = [](const Axis &axis, const DimGroup &dims) {
    return axis.index.terms.size() == dims.dims.size() && axis.index.constant == 0 &&
           axis.extent == dims.size();
  };
  if (!onlyAxisOf(dim))
    return std::nullopt;
  group.add(dim, extentIn(from, dim));
  for (unsigned next : llvm::reverse(from.without(dim).dims)) {
    Axis *own = onlyAxisOf(dim);
    Axis *other = onlyAxisOf(next);
    int64_t extent = extentIn(from, next);
    if (!other || !isPlain(*own, group) || !isPlain(*other, {{next}, {extent}}) ||
        other->stride != own->stride * own->extent)
      continue;
    own->index.add(other->index, own->extent);
    own->extent *= extent;
    view.erase(other);
    group.dims.insert(group.dims.begin(), next);
    group.extents.insert(group.extents.begin(), extent);
  }
  return onlyAxisOf(dim) - view.begin();
}

bool Window::chooseAxes(const ProductDims &dims) {
  // Of a group's dimensions, the one that moves least far; taps do not count as depth.
  auto nearest = [&](const DimGroup &group, const DimGroup &avoided) -> std::optional<unsigned> {
    for (const Axis &axis : llvm::reverse(view))
      if (!dependsOn(axis.index.toExpr(source.getContext()), avoided))
        for (auto [atom, coefficient] : axis.index.terms)
          if (std::optional<unsigned> dim = dimOf(atom); dim && group.contains(*dim))
            return dim;
    return std::nullopt;
  };
  std::optional<unsigned> row = nearest(dims.rows, {});
  std::optional<unsigned> depth = nearest(dims.depth, dims.rows);
  if (!row || !depth || !growGroup(tileRows, dims.rows, *row))
    return false;
  std::optional<size_t> found = growGroup(inner, dims.depth, *depth);
  if (!found)
    return false;
  depthAxis = *found;
  AffineExpr rowAtom = getAffineDimExpr(*row, source.getContext());
  rowAxis = llvm::find_if(
                view, [&](const Axis &axis) { return axis.index.coefficientOf(rowAtom) != 0; }) -
            view.begin();
  alongRows = rowAxis + 1 == view.size();
  if (!alongRows && depthAxis + 1 != view.size())
    return false;

  outer = dims.depth.without(inner.dims);
  if (!alongRows)
    return true;
  for (auto [atom, coefficient] : view.back().index.terms) {
    std::optional<unsigned> tap = dimOf(atom);
    if (!tap || !outer.contains(*tap))
      continue;
    int64_t count = extentIn(outer, *tap);
    if (count > kMostTaps || (count - 1) * std::abs(coefficient) > kLongestHalo)
      continue;
    outer = outer.without(*tap);
    outer.add(*tap, count);
    tapCount = count;
    tapStep = coefficient;
    break;
  }
  return true;
}

int64_t Window::boxStart() const {
  int64_t lowest = view.back().index.constant + std::min<int64_t>((tapCount - 1) * tapStep, 0);
  return llvm::divideFloorSigned(lowest, kAlignment) * kAlignment;
}

int64_t Window::shift() const { return view.back().index.constant - boxStart(); }

/// Four lanes read four rows of the box, one or two apart, and must reach different banks.
int64_t Window::pitch(const Depth &depth, int64_t rows) const {
  int64_t needed =
      std::min(rows, kSegmentRows) + shift() + std::max<int64_t>((tapCount - 1) * tapStep, 0);
  int64_t skew = depth.termBytes() == 4 ? 8 : 4;
  return ceilDiv(needed - skew, 2 * skew) * 2 * skew + skew;
}

bool Window::usesTma() const {
  // Tiles and lines start at multiples of 8, and taps lie within the box.
  int64_t start = alongRows ? 0 : view.back().index.constant;
  for (auto [atom, coefficient] : view.back().index.terms) {
    std::optional<unsigned> dim = dimOf(atom);
    bool isTap = tapCount > 1 && dim == outer.dims.back();
    if (!isTap && !(dim && (alongRows ? tileRows : inner).contains(*dim)))
      start = std::gcd(start, coefficient);
  }
  auto strides = llvm::map_to_vector(view, [](const Axis &axis) { return axis.stride; });
  return tile::isTmaAligned(strides, offset, start, sizeof(float));
}

tile::SharedType Window::sharedType(const Depth &depth, int64_t rows, int64_t boxes) const {
  MLIRContext *context = read().getContext();
  Type f32 = Float32Type::get(context);
  if (alongRows)
    return tile::SharedType::get(context, boxes * ceilDiv(rows, kSegmentRows) * depth.width,
                                 pitch(depth, rows), f32, 0);
  return tile::SharedType::get(context, rows, boxes * depth.width, f32, depth.width * 4);
}

void Window::copy(TileProgram &program, Value part, const Depth &depth, int64_t rows, int64_t box,
                  const Indices &first, ValueRange symbols) const {
  Builder &b = program.builder();
  int64_t segmentRows = alongRows ? std::min(rows, kSegmentRows) : rows;
  int64_t segments = rows / segmentRows;
  tile::SharedType type = sharedType(depth, segmentRows, 1);

  SmallVector<int64_t> shape, strides, extents(view.size(), 1);
  Indices start;
  for (const Axis &axis : view) {
    shape.push_back(axis.extent);
    strides.push_back(axis.stride);
    start.push_back(axis.index.toExpr(b.getContext()).replaceDims(first));
  }
  extents[rowAxis] = alongRows ? type.getColumns() : rows;
  extents[depthAxis] = depth.width;
  if (alongRows)
    start.back() = start.back() - shift();

  for (int64_t segment = 0; segment < segments; ++segment) {
    Value target = alongRows ? tile::SliceOp::create(b, type, part,
                                                     (box * segments + segment) * depth.width, 0)
                             : tile::SliceOp::create(b, type, part, 0, box * depth.width);
    AffineMap map = AffineMap::get(0, symbols.size(), start, b.getContext());
    tile::CopyOp::create(b, program.bufferOf(read().getSource()).getSymName(), shape, strides,
                         offset, extents, simplify(map, tile::rangesOf({}, symbols)), symbols,
                         target);
    start.back() = start.back() + segmentRows;
  }
}

Value Window::load(Builder &b, Value part, const Depth &depth, RankedTensorType type,
                   AffineExpr row) const {
  AffineExpr line = b.getAffineDimExpr(1).floorDiv(depth.width);
  AffineExpr position =
      gatherShares(b.getAffineDimExpr(1) % depth.width, 4 / depth.termBytes(), depth.shareGroup);
  Indices place{row, line * depth.width + position};
  if (alongRows) {
    int64_t segments = ceilDiv(type.getDimSize(0), kSegmentRows);
    AffineExpr segment = line.floorDiv(tapCount) * segments + row.floorDiv(kSegmentRows);
    place = {segment * depth.width + position,
             row % kSegmentRows + shift() + line % tapCount * tapStep};
  }
  AffineMap map = AffineMap::get(2, 0, place, b.getContext());
  return tile::ReadOp::create(b, type, part, simplify(map, Ranges::ofShape(type.getShape())),
                              ValueRange());
}

} // namespace kix::contraction
