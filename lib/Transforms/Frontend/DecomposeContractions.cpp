// Matmuls, convolutions and attention.
#include "Decompositions.h"

#include <numeric>

using namespace mlir;

namespace kix::frontend {
namespace {

Scalar addBias(Body &body, Scalar sum, Value bias, AffineExpr channel) {
  return bias ? sum + body.load(bias, channel) : sum;
}

Value decompose(MatmulOp op, CoreBuilder &core) {
  auto read = [](Body &body, Value matrices, AffineExpr row, AffineExpr column) {
    Indices indices = body.broadcast(matrices, body.outer);
    return body.read(matrices, join(ArrayRef(indices).drop_back(2), row, column));
  };
  Value sums = core.products(
      ProductClass::Matmul, op.getType(), shapeOf(op), shapeOf(op.getLhs()).back(),
      [&](Body &body) { return read(body, op.getLhs(), body.outer.end()[-2], body.inner[0]); },
      [&](Body &body) { return read(body, op.getRhs(), body.inner[0], body.outer.back()); });
  return core.convert(sums, op.getType());
}

Value decompose(LinearOp op, CoreBuilder &core) {
  Value sums = core.products(
      ProductClass::Matmul, op.getType(), shapeOf(op), shapeOf(op.getInput()).back(),
      [&](Body &body) {
        return body.read(op.getInput(), join(ArrayRef(body.outer).drop_back(), body.inner));
      },
      [&](Body &body) { return body.read(op.getWeight(), {body.outer.back(), body.inner[0]}); });
  if (!op.getBias())
    return core.convert(sums, op.getType());
  return core.map(op.getType(), [&](Body &body) {
    return addBias(body, body.load(sums, body.outer), op.getBias(), body.outer.back());
  });
}

/// The channels of a convolution. Its sums have the leading dimensions [N, group, member], less
/// the group if there is only one, or else the member if there is only one.
struct Channels {
  int64_t groups, inputs, outputs; // The last two for each group.

  bool hasGroup() const { return groups > 1; }
  bool hasMember() const { return outputs > 1 || groups == 1; }
  size_t rank() const { return 1 + hasGroup() + hasMember(); }

  /// A depthwise convolution has no product of matrices in it.
  std::optional<ProductClass> productClass() const {
    return groups > 1 && inputs == 1 ? std::nullopt : std::optional(ProductClass::Convolution);
  }

  Shape leadingShape(int64_t batch) const {
    Shape shape{batch};
    if (hasGroup())
      shape.push_back(groups);
    if (hasMember())
      shape.push_back(outputs);
    return shape;
  }

  // Within a body of the sums, whose first reduced dimension is the group's input channel.
  AffineExpr group(Body &body) const { return hasGroup() ? body.outer[1] : body.fixed(0); }
  AffineExpr member(Body &body) const {
    return hasMember() ? body.outer[rank() - 1] : body.fixed(0);
  }
  AffineExpr input(Body &body) const { return group(body) * inputs + body.inner[0]; }

  /// The leading indices into the sums, within a body over [N, channel, ...].
  Indices leadingIndices(Body &body) const {
    AffineExpr channel = body.outer[1];
    if (rank() == 2)
      return {body.outer[0], channel};
    return {body.outer[0], channel.floorDiv(outputs), channel % outputs};
  }
};

Value decompose(ConvOp op, CoreBuilder &core) {
  Shape weight = shapeOf(op.getWeight()), result = shapeOf(op);
  Channels channels{op.getGroups(), weight[1], weight[0] / op.getGroups()};
  Shape shape = channels.leadingShape(result[0]);
  shape.append(result.begin() + 2, result.end());
  Value sums = core.products(
      channels.productClass(), op.getType(), shape, ArrayRef(weight).drop_front(),
      [&](Body &body) {
        Indices indices{body.outer[0], channels.input(body)};
        for (size_t d = 0; d + 2 < result.size(); ++d)
          indices.push_back(body.outer[channels.rank() + d] * op.getStride()[d] +
                            body.inner[d + 1] * op.getDilation()[d] - op.getPadding()[d]);
        return body.read(op.getInput(), indices);
      },
      [&](Body &body) {
        AffineExpr channel = channels.group(body) * channels.outputs + channels.member(body);
        return body.read(op.getWeight(), join(channel, body.inner));
      });
  if (!op.getBias() && shape == result)
    return core.convert(sums, op.getType());
  return core.map(op.getType(), [&](Body &body) {
    Indices indices = join(channels.leadingIndices(body), ArrayRef(body.outer).drop_front(2));
    return addBias(body, body.load(sums, indices), op.getBias(), body.outer[1]);
  });
}

/// One spatial dimension of a transposed convolution, in which input `i` and tap `k` add to
/// position `u = i * stride + k * dilation` of the output with its padding.
///
/// With `k = phase + j * period`, that is `u = q * stride + phase * dilation` for
/// `q = i + j * skip`. So the sum for `(phase, q)` is an ordinary convolution over `j`, and the
/// phases, which read the same inputs, are further output channels of it.
struct TransposedAxis {
  int64_t window, stride, dilation, padding, extent;

  int64_t common() const { return std::gcd(stride, dilation); }
  int64_t period() const { return stride / common(); }
  int64_t skip() const { return dilation / common(); }

  /// Phases that have equally many taps, and the range of `q` that reaches the output.
  struct Run {
    int64_t firstPhase, phases, taps, firstStep, steps;
  };

  /// At most two. Keeping them apart spares the products with taps that do not exist.
  SmallVector<Run, 2> runs() const {
    SmallVector<Run, 2> all;
    auto add = [&](int64_t first, int64_t end, int64_t taps) {
      int64_t low = llvm::divideCeilSigned(padding - (end - 1) * dilation, stride);
      int64_t high = llvm::divideFloorSigned(extent - 1 + padding - first * dilation, stride);
      low = std::max<int64_t>(low, 0);
      if (first < end && taps > 0 && low <= high)
        all.push_back({first, end - first, taps, low, high - low + 1});
    };
    add(0, window % period(), window / period() + 1);
    add(window % period(), period(), window / period());
    return all;
  }

  /// The phase of a position `u` that `common()` divides.
  AffineExpr phaseOf(AffineExpr u) const {
    // Euclid's algorithm finds the inverse of skip modulo period.
    int64_t inverse = 1, other = 0;
    for (int64_t a = skip(), b = period(); b != 0; a = std::exchange(b, a % b))
      inverse = std::exchange(other, inverse - a / b * other);
    return (u.floorDiv(common()) * llvm::mod(inverse, period())) % period();
  }

  AffineExpr stepOf(AffineExpr u) const {
    return (dilation == 1 ? u : u - phaseOf(u) * dilation).floorDiv(stride);
  }
};

/// Sums are [leading..., the phases of each run that has several..., steps...].
class TransposedConvolution {
public:
  explicit TransposedConvolution(ConvTransposeOp op) : op(op) {
    Shape weight = shapeOf(op.getWeight());
    channels = {op.getGroups(), weight[0] / op.getGroups(), weight[1]};
    for (size_t d = 0; d + 2 < weight.size(); ++d)
      axes.push_back({weight[d + 2], op.getStride()[d], op.getDilation()[d], op.getPadding()[d],
                      shapeOf(op)[d + 2]});
  }

  Value decompose(CoreBuilder &core) {
    SmallVector<Part> parts(1);
    for (const TransposedAxis &axis : axes)
      for (const Part &shorter : std::exchange(parts, {}))
        for (const TransposedAxis::Run &run : axis.runs())
          parts.emplace_back(shorter).runs.push_back(run);
    for (Part &part : parts)
      part.sums = sum(part, core);

    bool isStrided = llvm::any_of(axes, [](auto &axis) { return axis.stride > 1; });
    if (!isStrided && !op.getBias() && channels.rank() == 2)
      return core.convert(parts.front().sums, op.getType());
    return core.map(op.getType(), [&](Body &body) {
      Scalar value = body.constant(wideTypeOf(op.getType()), 0.0);
      for (const Part &part : parts)
        value = pick(part, body, value);
      return addBias(body, value, op.getBias(), body.outer[1]);
    });
  }

private:
  struct Part {
    SmallVector<TransposedAxis::Run, 3> runs;
    Value sums;
  };

  Value sum(const Part &part, CoreBuilder &core) {
    Shape shape = channels.leadingShape(shapeOf(op)[0]), extents{channels.inputs};
    for (const auto &run : part.runs)
      if (run.phases > 1)
        shape.push_back(run.phases);
    for (const auto &run : part.runs) {
      shape.push_back(run.steps);
      extents.push_back(run.taps);
    }
    auto input = [&](Body &body) {
      Indices indices{body.outer[0], channels.input(body)};
      ArrayRef<AffineExpr> steps = ArrayRef(body.outer).take_back(axes.size());
      for (auto [d, run] : llvm::enumerate(part.runs))
        indices.push_back(steps[d] + run.firstStep - body.inner[d + 1] * axes[d].skip());
      return body.read(op.getInput(), indices);
    };
    auto weight = [&](Body &body) {
      Indices indices{channels.input(body), channels.member(body)};
      size_t next = channels.rank();
      for (auto [d, run] : llvm::enumerate(part.runs)) {
        AffineExpr phase = run.phases > 1 ? body.outer[next++] : body.fixed(0);
        indices.push_back(phase + run.firstPhase + body.inner[d + 1] * axes[d].period());
      }
      return body.read(op.getWeight(), indices);
    };
    return core.products(channels.productClass(), op.getType(), shape, extents, input, weight);
  }

  /// The part's sum if the output element belongs to it, else `otherwise`.
  Scalar pick(const Part &part, Body &body, Scalar otherwise) {
    Indices indices = channels.leadingIndices(body), steps;
    Conditions belongs;
    for (auto [d, axis, run] : llvm::enumerate(axes, part.runs)) {
      AffineExpr u = body.outer[d + 2] + axis.padding;
      AffineExpr phase = axis.phaseOf(u) - run.firstPhase;
      belongs.append({-(u % axis.common()), phase, run.phases - 1 - phase});
      if (run.phases > 1)
        indices.push_back(phase);
      steps.push_back(axis.stepOf(u) - run.firstStep);
    }
    return select(body.inside(belongs), body.load(part.sums, join(indices, steps)), otherwise);
  }

  ConvTransposeOp op;
  Channels channels;
  SmallVector<TransposedAxis, 3> axes;
};

Value decompose(ConvTransposeOp op, CoreBuilder &core) {
  return TransposedConvolution(op).decompose(core);
}

Scalar maskScore(AttentionOp op, Body &body, Scalar score) {
  if (Value mask = op.getMask()) {
    Scalar entry = body.load(mask, body.broadcast(mask, body.outer));
    score = entry.isBool() ? select(entry, score, -INFINITY) : score + entry.to(score.type());
  }
  if (op.getCausal())
    score = select(body.inside(body.outer[2] - body.outer[3]), score, -INFINITY);
  return score;
}

/// A row that is masked throughout gives zeros, as in PyTorch.
Value decompose(AttentionOp op, CoreBuilder &core) {
  Shape query = shapeOf(op.getQuery()), key = shapeOf(op.getKey());
  Shape rows{query[0], query[1], query[2]}, square{query[0], query[1], query[2], key[2]};
  if (key[2] == 0)
    return core.map(op.getType(),
                    [&](Body &body) { return body.constant(wideTypeOf(op.getType()), 0.0); });
  auto row = [](Body &body) { return ArrayRef(body.outer).take_front(3); };
  auto head = [&](Body &body) {
    return Indices{body.outer[0], body.outer[1].floorDiv(query[1] / key[1])};
  };

  Value products = core.products(
      ProductClass::Matmul, op.getType(), square, query[3],
      [&](Body &body) { return body.read(op.getQuery(), join(row(body), body.inner)); },
      [&](Body &body) {
        return body.read(op.getKey(), join(head(body), body.outer[3], body.inner));
      });
  Value scores = core.map(square, [&](Body &body) {
    return maskScore(op, body, body.load(products, body.outer) * *op.getScale());
  });
  Value peaks = core.fold(Combiner::Max, rows, key[2], [&](Body &body) {
    return body.load(scores, join(body.outer, body.inner));
  });
  Value weights = core.map(square, [&](Body &body) {
    Scalar peak = body.load(peaks, row(body));
    return exp(body.load(scores, body.outer) - select(equals(peak, -INFINITY), 0, peak));
  });
  Value totals = core.fold(Combiner::Sum, rows, key[2], [&](Body &body) {
    return body.load(weights, join(body.outer, body.inner));
  });
  Value sums = core.products(
      ProductClass::Matmul, op.getType(), shapeOf(op), key[2],
      [&](Body &body) {
        Scalar total = body.load(totals, row(body));
        return (body.load(weights, join(row(body), body.inner)) /
                select(equals(total, 0), 1, total))
            .to(storedTypeOf(op.getType()));
      },
      [&](Body &body) {
        return body.read(op.getValue(), join(head(body), body.inner, body.outer[3]));
      });
  return core.convert(sums, op.getType());
}

} // namespace

Values decomposeContraction(Operation *op, CoreBuilder &core) {
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case<MatmulOp, LinearOp, ConvOp, ConvTransposeOp, AttentionOp>(
          [&](auto contraction) { return Values{decompose(contraction, core)}; })
      .Default(Values());
}

} // namespace kix::frontend
