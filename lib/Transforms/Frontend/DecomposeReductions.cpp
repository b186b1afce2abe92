// Reductions, scans, pools and normalisations.
#include "Decompositions.h"

#include <numeric>

using namespace mlir;

namespace kix::frontend {
namespace {

double countOf(ArrayRef<int64_t> extents) {
  return static_cast<double>(ShapedType::getNumElements(extents));
}

Combiner combinerFor(StringRef fn) {
  return fn == "prod" ? Combiner::Product : symbolizeCombiner(fn).value_or(Combiner::Sum);
}

/// Folds and scans have no i1, and they sum integers in i64.
Scalar combinable(Scalar value, Combiner combiner) {
  if (value.isFloat())
    return value;
  bool grows = combiner == Combiner::Sum || combiner == Combiner::Product;
  if (!grows && !value.isBool())
    return value;
  return value.to(IntegerType::get(value.type().getContext(), grows ? 64 : 32));
}

/// A tensor seen as rows, which run along `axes`. Statistics have one element for each row.
class Rows {
public:
  Rows(CoreBuilder &core, Value input, ArrayRef<int64_t> axes, bool keepdim = false)
      : core(core), input(input), axes(axes), keepdim(keepdim) {
    for (auto [d, extent] : llvm::enumerate(shapeOf(input))) {
      if (isReduced(d))
        extents.push_back(extent);
      if (!isReduced(d) || keepdim)
        shape.push_back(isReduced(d) ? 1 : extent);
    }
  }

  double length() const { return countOf(extents); }
  const Shape &statisticShape() const { return shape; }

  /// Folds `term` of each element. In the body, statistics are read at `outer`.
  Value fold(Combiner combiner, function_ref<Scalar(Body &, Scalar)> term = nullptr) {
    return core.fold(combiner, shape, extents, [&](Body &body) {
      return term ? term(body, element(body)) : combinable(element(body), combiner);
    });
  }

  /// The mean and the biased variance.
  std::pair<Value, Value> moments() {
    auto both =
        core.foldAll(Combiner::Moments, shape, extents, [&](Body &body) { return element(body); });
    return {both[0], both[1]};
  }

  /// Reads a statistic in a body over the input's shape.
  Scalar statistic(Body &body, Value tensor) const {
    Indices indices;
    for (auto [d, index] : llvm::enumerate(body.outer))
      if (!isReduced(d) || keepdim)
        indices.push_back(isReduced(d) ? body.fixed(0) : index);
    return body.load(tensor, indices);
  }

private:
  bool isReduced(size_t d) const { return llvm::is_contained(axes, static_cast<int64_t>(d)); }

  Scalar element(Body &body) const {
    Indices indices;
    size_t outer = 0, inner = 0;
    for (size_t d = 0; d < shapeOf(input).size(); ++d) {
      indices.push_back(isReduced(d) ? body.inner[inner++] : body.outer[outer]);
      outer += !isReduced(d) || keepdim;
    }
    return body.load(input, indices);
  }

  CoreBuilder &core;
  Value input;
  Shape axes, shape, extents;
  bool keepdim;
};

Shape axesFrom(int64_t first, Value tensor) {
  return llvm::to_vector(llvm::seq<int64_t>(first, std::ssize(shapeOf(tensor))));
}

Values decompose(ReductionOp op, CoreBuilder &core) {
  Rows rows(core, op.getInput(), op.getAxes(), op.getKeepdim());
  StringRef fn = op.getFn();
  auto finish = [&](Value folded, function_ref<Scalar(Body &, Scalar)> last) {
    return Values{core.map(op.getType(),
                           [&](Body &body) { return last(body, body.load(folded, body.outer)); })};
  };

  if (fn == "mean")
    return finish(rows.fold(Combiner::Sum),
                  [&](Body &, Scalar sum) { return sum * (1 / rows.length()); });
  if (fn == "var" || fn == "std")
    return finish(rows.moments().second, [&](Body &, Scalar biased) {
      Scalar variance =
          biased * (rows.length() / std::max(rows.length() - op.getCorrection(), 0.0));
      return fn == "std" ? sqrt(variance) : variance;
    });
  if (fn == "logsumexp") {
    Value peaks = rows.fold(Combiner::Max);
    auto pivot = [&](Body &body) {
      Scalar peak = body.load(peaks, body.outer);
      return select(equals(abs(peak), INFINITY), 0, peak);
    };
    Value sums =
        rows.fold(Combiner::Sum, [&](Body &body, Scalar x) { return exp(x - pivot(body)); });
    return finish(sums, [&](Body &body, Scalar sum) { return log(sum) + pivot(body); });
  }
  if (fn != "norm")
    return {core.convert(rows.fold(combinerFor(fn)), op.getType())};

  double p = op.getP();
  Combiner combiner = !std::isinf(p) || rows.length() == 0 ? Combiner::Sum
                      : p > 0                              ? Combiner::Max
                                                           : Combiner::Min;
  Value folded = rows.fold(combiner, [&](Body &, Scalar x) {
    if (p == 0)
      return differs(x, 0).to(x.type());
    return std::isinf(p) ? abs(x) : power(p == 2 ? x : abs(x), p);
  });
  if (p == 0 || p == 1 || std::isinf(p))
    return {core.convert(folded, op.getType())};
  return finish(folded, [&](Body &, Scalar sum) { return power(sum, 1 / p); });
}

Values decompose(CumulativeOp op, CoreBuilder &core) {
  Combiner combiner = combinerFor(op.getFn());
  Value scanned = core.prefix(combiner, shapeOf(op), op.getAxis(), [&](Body &body) {
    return combinable(body.load(op.getInput(), body.outer), combiner);
  });
  return {core.convert(scanned, op.getType())};
}

/// How many of the positions in [start, start + window) lie in [low, high).
Scalar overlap(Body &body, AffineExpr start, int64_t window, int64_t low, int64_t high) {
  Scalar first = maximum(body.index(start), static_cast<double>(low));
  return minimum(body.index(start + window), static_cast<double>(high)) - first;
}

Scalar divideByTaps(PoolOp op, Body &body, Scalar sum) {
  if (op.getDivisor() != 0)
    return sum * (1 / static_cast<double>(op.getDivisor()));
  double wholeTaps = 1;
  std::optional<Scalar> clippedTaps;
  for (auto [d, window, stride, padding] :
       llvm::enumerate(op.getWindow(), *op.getStride(), op.getPadding())) {
    int64_t margin = op.getCountIncludePad() ? padding : 0;
    int64_t high = shapeOf(op.getInput())[d + 2] + margin;
    if (margin == padding && (shapeOf(op)[d + 2] - 1) * stride - padding + window <= high) {
      wholeTaps *= static_cast<double>(window);
      continue;
    }
    Scalar taps = overlap(body, body.outer[d + 2] * stride - padding, window, -margin, high);
    clippedTaps = clippedTaps ? *clippedTaps * taps : taps;
  }
  return clippedTaps ? sum / (*clippedTaps * wholeTaps).to(sum.type()) : sum * (1 / wholeTaps);
}

Values decompose(PoolOp op, CoreBuilder &core) {
  bool averages = op.getFn() == "avg";
  Value folded = core.fold(combinerFor(op.getFn()), shapeOf(op), op.getWindow(), [&](Body &body) {
    Indices indices = body.outer;
    for (auto [d, tap] : llvm::enumerate(body.inner))
      indices[d + 2] =
          indices[d + 2] * (*op.getStride())[d] + tap * op.getDilation()[d] - op.getPadding()[d];
    Scalar value = body.load(op.getInput(), indices);
    if (averages)
      return value;
    return select(body.inside(insideShape(indices, shapeOf(op.getInput()))), value, -INFINITY);
  });
  if (!averages)
    return {core.convert(folded, op.getType())};
  return {core.map(op.getType(), [&](Body &body) {
    return divideByTaps(op, body, body.load(folded, body.outer));
  })};
}

Values decompose(AdaptivePoolOp op, CoreBuilder &core) {
  bool averages = op.getFn() == "avg";
  Shape from = shapeOf(op.getInput()), to = shapeOf(op), windows;
  for (size_t d = 2; d < from.size(); ++d) {
    // Windows start at offsets of up to `to - gcd` out of `to` into an element.
    int64_t widest = from[d] + to[d] - std::gcd(from[d], to[d]);
    windows.push_back(llvm::divideCeilSigned(widest, to[d]));
  }
  auto start = [&](Body &body, size_t d) { return (body.outer[d] * from[d]).floorDiv(to[d]); };
  auto size = [&](Body &body, size_t d) {
    return ((body.outer[d] + 1) * from[d] + to[d] - 1).floorDiv(to[d]) - start(body, d);
  };

  Value folded = core.fold(combinerFor(op.getFn()), to, windows, [&](Body &body) {
    Indices indices = body.outer;
    Conditions within;
    for (size_t d = 2; d < from.size(); ++d) {
      indices[d] = start(body, d) + body.inner[d - 2];
      if (from[d] % to[d] != 0)
        within.push_back(size(body, d) - 1 - body.inner[d - 2]);
    }
    return select(body.inside(within), body.load(op.getInput(), indices), averages ? 0 : -INFINITY);
  });
  if (!averages)
    return {core.convert(folded, op.getType())};
  return {core.map(op.getType(), [&](Body &body) {
    Scalar mean = body.load(folded, body.outer);
    double wholeTaps = 1;
    for (size_t d = 2; d < from.size(); ++d) {
      if (from[d] % to[d] == 0)
        wholeTaps *= static_cast<double>(windows[d - 2]);
      else
        mean = mean / body.index(size(body, d)).to(mean.type());
    }
    return mean * (1 / wholeTaps);
  })};
}

Values decompose(SoftmaxOp op, CoreBuilder &core) {
  Rows rows(core, op.getInput(), op.getAxis());
  Value peaks = rows.fold(Combiner::Max);
  Value sums = rows.fold(
      Combiner::Sum, [&](Body &body, Scalar x) { return exp(x - body.load(peaks, body.outer)); });
  return {core.map(op.getType(), [&](Body &body) {
    Scalar shifted = body.load(op.getInput(), body.outer) - rows.statistic(body, peaks);
    Scalar sum = rows.statistic(body, sums);
    return op.getLog() ? shifted - log(sum) : exp(shifted) / sum;
  })};
}

Scalar applyAffine(Body &body, Scalar value, Value weight, Value bias, ArrayRef<AffineExpr> at) {
  if (weight)
    value = value * body.load(weight, at).to(value.type());
  return bias ? value + body.load(bias, at).to(value.type()) : value;
}

Values decompose(BatchNormOp op, CoreBuilder &core) {
  Shape axes = axesFrom(2, op.getInput());
  axes.insert(axes.begin(), 0);
  Rows rows(core, op.getInput(), axes);
  Type wide = wideTypeOf(op.getInput().getType());
  Value mean = op.getRunningMean(), variance = op.getRunningVar();
  if (op.getTraining())
    std::tie(mean, variance) = rows.moments();

  Value scale = core.map(rows.statisticShape(), [&](Body &body) {
    Scalar inverse = rsqrt(body.load(variance, body.outer).to(wide) + op.getEps());
    return applyAffine(body, inverse, op.getWeight(), Value(), body.outer);
  });
  Values results{core.map(op.getInput().getType(), [&](Body &body) {
    Scalar centred = body.load(op.getInput(), body.outer) - rows.statistic(body, mean).to(wide);
    return applyAffine(body, centred, scale, op.getBias(), body.outer[1]);
  })};
  auto update = [&](Value running, Value batch, double correction) {
    results.push_back(core.map(running.getType(), [&](Body &body) {
      Scalar kept = body.load(running, body.outer).to(wide) * (1 - op.getMomentum());
      return kept + body.load(batch, body.outer) * (op.getMomentum() * correction);
    }));
  };
  if (op->getNumResults() > 1) {
    update(op.getRunningMean(), mean, 1);
    update(op.getRunningVar(), variance, rows.length() / (rows.length() - 1));
  }
  return results;
}

Values decompose(LayerNormOp op, CoreBuilder &core) {
  Rows rows(core, op.getInput(), axesFrom(op.getAxis(), op.getInput()));
  Value mean, spread;
  if (op.getRms())
    spread = rows.fold(Combiner::Sum, [](Body &, Scalar x) { return x * x; });
  else
    std::tie(mean, spread) = rows.moments();
  return {core.map(op.getType(), [&](Body &body) {
    Scalar x = body.load(op.getInput(), body.outer), variance = rows.statistic(body, spread);
    if (op.getRms())
      variance = variance * (1 / rows.length());
    else
      x = x - rows.statistic(body, mean);
    return applyAffine(body, x * rsqrt(variance + op.getEps()), op.getWeight(), op.getBias(),
                       ArrayRef(body.outer).drop_front(op.getAxis()));
  })};
}

Values decompose(GroupNormOp op, CoreBuilder &core) {
  Shape shape = shapeOf(op), extents(shape.begin() + 1, shape.end());
  int64_t members = extents[0] /= op.getGroups();
  auto moments =
      core.foldAll(Combiner::Moments, {shape[0], op.getGroups()}, extents, [&](Body &body) {
        Indices within = with(body.inner, 0, body.outer[1] * members + body.inner[0]);
        return body.load(op.getInput(), join(body.outer[0], within));
      });
  return {core.map(op.getType(), [&](Body &body) {
    Indices group{body.outer[0], body.outer[1].floorDiv(members)};
    Scalar centred = body.load(op.getInput(), body.outer) - body.load(moments[0], group);
    Scalar normed = centred * rsqrt(body.load(moments[1], group) + op.getEps());
    return applyAffine(body, normed, op.getWeight(), op.getBias(), body.outer[1]);
  })};
}

} // namespace

Values decomposeReduction(Operation *op, CoreBuilder &core) {
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case<ReductionOp, CumulativeOp, PoolOp, AdaptivePoolOp, SoftmaxOp, BatchNormOp, LayerNormOp,
            GroupNormOp>([&](auto reduction) { return decompose(reduction, core); })
      .Default(Values());
}

} // namespace kix::frontend
