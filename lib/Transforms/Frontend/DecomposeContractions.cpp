// Matmuls, convolutions and attention.
#include "Decompositions.h"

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

  /// The op's result: the sums by channel, with the bias.
  template <typename Op>
  Value finish(Op op, Value sums, CoreBuilder &core) const {
    if (!op.getBias() && shapeOf(sums) == shapeOf(op))
      return core.convert(sums, op.getType());
    return core.map(op.getType(), [&](Body &body) {
      Indices indices = join(leadingIndices(body), ArrayRef(body.outer).drop_front(2));
      return addBias(body, body.load(sums, indices), op.getBias(), body.outer[1]);
    });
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
  return channels.finish(op, sums, core);
}

/// One spatial dimension of a transposed convolution, in which input `i` and tap `k` add to output
/// `o = i * stride + k * dilation - padding`.
///
/// Term `j` of an output takes the input `o / stride + reach() - j`. Which tap joins the two, if
/// any does, depends only on `j` and the phase `o mod stride`. So no product meets a zero put
/// between inputs, and the convolution family leaves out those that meet no tap.
struct TransposedAxis {
  int64_t window, stride, dilation, padding;

  int64_t reach() const { return (stride - 1 + padding) / stride; }

  int64_t terms() const {
    if (stride == 1)
      return window;
    return reach() + 1 - llvm::divideCeilSigned(padding - dilation * (window - 1), stride);
  }

  AffineExpr input(AffineExpr output, AffineExpr term) const {
    return output.floorDiv(stride) + reach() - term * (stride == 1 ? dilation : 1);
  }

  /// Outside the window if there is none.
  AffineExpr tap(AffineExpr output, AffineExpr term) const {
    if (stride == 1)
      return term;
    AffineExpr distance = output % stride + padding + (term - reach()) * stride;
    return distance.floorDiv(dilation) + distance % dilation * (window + stride);
  }
};

Value decompose(ConvTransposeOp op, CoreBuilder &core) {
  Shape weight = shapeOf(op.getWeight()), result = shapeOf(op);
  Channels channels{op.getGroups(), weight[0] / op.getGroups(), weight[1]};
  Shape shape = channels.leadingShape(result[0]), terms{channels.inputs};
  shape.append(result.begin() + 2, result.end());
  SmallVector<TransposedAxis, 3> axes;
  for (size_t d = 0; d + 2 < weight.size(); ++d) {
    axes.push_back({weight[d + 2], op.getStride()[d], op.getDilation()[d], op.getPadding()[d]});
    terms.push_back(axes.back().terms());
  }
  Value sums = core.products(
      channels.productClass(), op.getType(), shape, terms,
      [&](Body &body) {
        Indices indices{body.outer[0], channels.input(body)};
        for (auto [d, axis] : llvm::enumerate(axes))
          indices.push_back(axis.input(body.outer[channels.rank() + d], body.inner[d + 1]));
        return body.read(op.getInput(), indices);
      },
      [&](Body &body) {
        Indices indices{channels.input(body), channels.member(body)};
        for (auto [d, axis] : llvm::enumerate(axes))
          indices.push_back(axis.tap(body.outer[channels.rank() + d], body.inner[d + 1]));
        return body.read(op.getWeight(), indices);
      });
  return channels.finish(op, sums, core);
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
