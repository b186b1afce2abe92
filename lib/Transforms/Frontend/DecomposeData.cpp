// Sources, views and copies: each is one kix.map.
#include "Decompositions.h"

#include <numbers>

using namespace mlir;

namespace kix::frontend {
namespace {

Scalar element(FillOp op, Body &body) {
  return body.constant(storedTypeOf(op.getType()), op.getValueAttr());
}

Scalar element(IotaOp op, Body &body) {
  Type type = wideTypeOf(op.getType());
  Scalar position = body.index(body.outer[0]).to(type);
  Scalar offset = position * body.constant(type, op.getStepAttr());
  return offset + body.constant(type, op.getStartAttr());
}

/// Finds `values[position]` by halving.
Scalar lookUp(Body &body, Type type, ArrayRef<Attribute> values, AffineExpr position) {
  if (llvm::all_equal(values))
    return body.constant(type, values.front());
  auto half = static_cast<int64_t>(values.size() / 2);
  Scalar early = lookUp(body, type, values.take_front(half), position);
  Scalar late = lookUp(body, type, values.drop_front(half), position - half);
  return select(body.inside(position - half), late, early);
}

Scalar element(LiteralOp op, Body &body) {
  return lookUp(body, storedTypeOf(op.getType()), cast<ArrayAttr>(op.getValuesAttr()).getValue(),
                linearize(body.outer, shapeOf(op), op.getContext()));
}

Scalar shiftRight(Scalar bits, int by) { return bits.apply<arith::ShRUIOp>(bits.like(by)); }

/// The finaliser of SplitMix64.
Scalar mix(Scalar z) {
  z = (z ^ shiftRight(z, 30)) * z.likeBits(0xBF58476D1CE4E5B9);
  z = (z ^ shiftRight(z, 27)) * z.likeBits(0x94D049BB133111EB);
  return z ^ shiftRight(z, 31);
}

Scalar element(RandomOp op, Body &body) {
  Scalar seed = body.load(op.getSeed(), {});
  Scalar key = mix(mix(seed) + seed.likeBits(op.getStream()));
  Scalar counter = body.index(linearize(body.outer, shapeOf(op), op.getContext()) + 1);
  Scalar bits = mix(key + counter * key.likeBits(0x9E3779B97F4A7C15));
  Type real = wideTypeOf(op.getType());
  Scalar u = shiftRight(bits, 40).to(real) * 0x1p-24;
  if (op.getFn() == "uniform")
    return u;
  Scalar turns = (bits & bits.likeBits(0xFFFFFF)).to(real) * 0x1p-24;
  // The cosine as a sine, whose argument is folded exactly, so that small results are accurate too.
  Scalar angle = (abs(turns - 0.5) - 0.25) * (2 * std::numbers::pi);
  return sqrt(-2 * log(1 - u)) * angle.apply<math::SinOp>();
}

/// Each run of dimensions that has as many elements on both sides is flattened by itself, so the
/// dimensions that a reshape leaves alone stay plain.
Scalar element(ReshapeOp op, Body &body) {
  Shape from = shapeOf(op.getInput()), to = shapeOf(op);
  Indices indices;
  for (size_t first = 0; indices.size() < from.size();) {
    size_t start = indices.size(), stop = start + 1, last = first;
    for (int64_t have = 1, need = from[start]; have != need;) {
      if (have < need)
        have *= to[last++];
      else
        need *= from[stop++];
    }
    AffineExpr offset = linearize(ArrayRef(body.outer).slice(first, last - first),
                                  ArrayRef(to).slice(first, last - first), op.getContext());
    indices.append(delinearize(offset, ArrayRef(from).slice(start, stop - start)));
    first = last;
  }
  return body.read(op.getInput(), indices);
}

Scalar element(PermuteOp op, Body &body) {
  Indices indices(body.outer.size());
  for (auto [axis, index] : llvm::zip(op.getOrder(), body.outer))
    indices[axis] = index;
  return body.read(op.getInput(), indices);
}

Scalar element(SliceOp op, Body &body) {
  AffineExpr index = body.outer[op.getAxis()] * op.getStep() + op.getStart();
  return body.read(op.getInput(), with(body.outer, op.getAxis(), index));
}

Scalar element(BroadcastOp op, Body &body) {
  return body.read(op.getInput(), body.broadcast(op.getInput(), body.outer));
}

Scalar element(UnfoldOp op, Body &body) {
  Indices indices = body.outer;
  AffineExpr tap = indices.pop_back_val();
  return body.read(op.getInput(),
                   with(indices, op.getAxis(), indices[op.getAxis()] * op.getStep() + tap));
}

Scalar element(CatOp op, Body &body) {
  Scalar value;
  AffineExpr position = body.outer[op.getAxis()];
  for (Value part : op.getInputs()) {
    int64_t extent = shapeOf(part)[op.getAxis()];
    if (extent == 0)
      continue;
    Scalar own = body.read(part, with(body.outer, op.getAxis(), position));
    value = Value(value) ? select(body.inside(position), own, value) : own;
    position = position - extent;
  }
  return value;
}

Scalar element(PadOp op, Body &body) {
  Shape shape = shapeOf(op.getInput());
  Indices indices;
  for (auto [index, before, after, extent] :
       llvm::zip(body.outer, op.getBefore(), op.getAfter(), shape)) {
    AffineExpr position = index - before;
    auto last = static_cast<double>(extent - 1);
    if (op.getFn() == "constant" || before + after == 0)
      indices.push_back(position);
    else if (op.getFn() == "circular")
      indices.push_back((position + extent) % extent);
    else if (op.getFn() == "replicate")
      indices.push_back(body.symbol(clamp(body.index(position), 0, last)));
    else
      indices.push_back(body.symbol(last - abs(last - abs(body.index(position)))));
  }
  Scalar value = body.read(op.getInput(), indices);
  if (op.getFn() != "constant" || (op.getValue() == 0 && !std::signbit(op.getValue())))
    return value;
  Scalar padding = body.constant(value.type(), op.getValueAttr());
  return select(body.inside(insideShape(indices, shape)), value, padding);
}

Scalar element(FlipOp op, Body &body) {
  Indices indices = body.outer;
  for (int64_t axis : op.getAxes())
    indices[axis] = shapeOf(op)[axis] - 1 - indices[axis];
  return body.read(op.getInput(), indices);
}

Scalar element(TriangleOp op, Body &body) {
  AffineExpr above = body.outer.back() - body.outer.end()[-2] - op.getDiagonal();
  Scalar kept = body.inside(op.getFn() == "upper" ? above : -above);
  return select(kept, body.read(op.getInput(), body.outer), 0);
}

/// An index from data, wrapped and clamped into `extent`.
AffineExpr dataIndex(Body &body, Value indices, ArrayRef<AffineExpr> position, int64_t extent) {
  Scalar index = body.load(indices, position).to(IntegerType::get(indices.getContext(), 64));
  auto count = static_cast<double>(extent);
  return body.symbol(clamp(select(below(index, 0), index + count, index), 0, count - 1));
}

Scalar element(TakeOp op, Body &body) {
  ArrayRef<AffineExpr> all = body.outer;
  size_t axis = op.getAxis(), rank = shapeOf(op.getIndices()).size();
  AffineExpr picked =
      dataIndex(body, op.getIndices(), all.slice(axis, rank), shapeOf(op.getInput())[axis]);
  return body.read(op.getInput(), join(all.take_front(axis), picked, all.drop_front(axis + rank)));
}

Scalar element(GatherOp op, Body &body) {
  AffineExpr picked =
      dataIndex(body, op.getIndices(), body.outer, shapeOf(op.getInput())[op.getAxis()]);
  return body.read(op.getInput(), with(body.outer, op.getAxis(), picked));
}

/// How one dimension is resampled.
struct Resampling {
  size_t axis;
  int64_t from, to;
  float ratio;
};

AffineExpr nearestIndex(Body &body, const Resampling &along, float shift) {
  // An affine map reads better than a computed index, if f32 rounding leads to the same elements.
  bool isAffine = along.to <= 1 << 20;
  auto halves = static_cast<int64_t>(2 * shift);
  for (int64_t o = 0; isAffine && o < along.to; ++o) {
    auto rounded = static_cast<int64_t>((static_cast<float>(o) + shift) * along.ratio);
    isAffine = std::min(rounded, along.from - 1) == (2 * o + halves) * along.from / (2 * along.to);
  }
  AffineExpr index = body.outer[along.axis];
  if (isAffine)
    return ((index * 2 + halves) * along.from).floorDiv(2 * along.to);
  Scalar whole = body.index(index);
  Scalar position = (whole.to(Float32Type::get(index.getContext())) + shift) * along.ratio;
  return body.symbol(minimum(position.to(whole.type()), static_cast<double>(along.from - 1)));
}

Scalar blend(InterpolateOp op, Body &body, const Indices &indices, ArrayRef<Resampling> open) {
  if (open.empty())
    return body.load(op.getInput(), indices);
  const Resampling &along = open.front();
  Scalar whole = body.index(body.outer[along.axis]);
  Scalar position = whole.to(Float32Type::get(op.getContext()));
  if (!op.getAlignCorners())
    position = maximum((position + 0.5) * along.ratio - 0.5, 0);
  else if (along.to > 1)
    position = position * (static_cast<float>(along.from - 1) / static_cast<float>(along.to - 1));
  auto last = static_cast<double>(along.from - 1);
  Scalar low = minimum(position.to(whole.type()), last);
  auto sample = [&](Scalar index) {
    return blend(op, body, with(indices, along.axis, body.symbol(index)), open.drop_front());
  };
  Scalar first = sample(low), second = sample(minimum(low + 1, last));
  Scalar weight = minimum(position - low.to(position.type()), 1).to(first.type());
  return first * (1 - weight) + second * weight;
}

Scalar element(InterpolateOp op, Body &body) {
  Shape from = shapeOf(op.getInput()), size = op.getSize();
  SmallVector<Resampling> all;
  for (auto [d, to] : llvm::enumerate(size)) {
    size_t axis = from.size() - size.size() + d;
    float ratio = op.getScales() ? static_cast<float>(1 / (*op.getScales())[d])
                                 : static_cast<float>(from[axis]) / static_cast<float>(to);
    all.push_back({axis, from[axis], to, ratio});
  }
  if (op.getFn() == "linear")
    return blend(op, body, body.outer, all);
  Indices indices = body.outer;
  for (const Resampling &along : all)
    indices[along.axis] = nearestIndex(body, along, op.getFn() == "nearest" ? 0 : 0.5F);
  return body.read(op.getInput(), indices);
}

} // namespace

Values decomposeDataOp(Operation *op, CoreBuilder &core) {
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case([](ConstantOp constant) { return Values{constant.getInput()}; })
      .Case<FillOp, IotaOp, LiteralOp, RandomOp, ReshapeOp, PermuteOp, SliceOp, BroadcastOp,
            UnfoldOp, CatOp, PadOp, FlipOp, TriangleOp, TakeOp, GatherOp, InterpolateOp>(
          [&](auto data) {
            return Values{
                core.map(data.getType(), [&](Body &body) { return element(data, body); })};
          })
      .Default(Values());
}

} // namespace kix::frontend
