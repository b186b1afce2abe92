#include "Chain.h"

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/TensorFamilies.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::contraction {
namespace {

bool usesAny(Region &body, const DimGroup &group) {
  return llvm::any_of(group.dims, [&](unsigned dim) { return usesDim(body, dim); });
}

/// Whether the body folds to zero once `mask` is false, whatever it reads.
bool isZeroWithout(Region &body, InsideOp mask) {
  DenseMap<Value, Attribute> constants{{mask, BoolAttr::get(mask.getContext(), false)}};
  for (Operation &op : body.front().without_terminator()) {
    if (&op == mask || op.getNumResults() != 1)
      continue;
    auto operands =
        llvm::map_to_vector(op.getOperands(), [&](Value value) { return constants.lookup(value); });
    // A softmax subtracts the row's peak, so a finite logit counts where the whole row is masked.
    if (auto logit = dyn_cast_or_null<FloatAttr>(isa<math::ExpOp>(op) ? operands[0] : Attribute());
        logit && logit.getValue().isFinite())
      continue;
    // Folding may rewrite an op in place.
    OwningOpRef<Operation *> copy = op.clone();
    SmallVector<OpFoldResult> folded;
    if (failed(copy.get()->fold(operands, folded)) || folded.empty())
      continue;
    auto value = dyn_cast<Value>(folded[0]);
    constants[op.getResult(0)] = value ? constants.lookup(value) : cast<Attribute>(folded[0]);
  }
  auto result = dyn_cast_or_null<FloatAttr>(constants.lookup(emittedValues(body)[0]));
  return result && result.getValue().isZero();
}

} // namespace

std::optional<Chain> Chain::match(ContractOp first, ContractOp second) {
  SmallVector<ReadOp> reads;
  second.walk([&](ReadOp read) {
    if (read.getSource() == first.getResult())
      reads.push_back(read);
  });
  if (reads.size() != 1 || first.getProductClass() != second.getProductClass() ||
      emittedValues(first.getLhs())[0].getType() != emittedValues(second.getLhs())[0].getType())
    return std::nullopt;

  Chain chain;
  chain.scores = reads[0];
  chain.weights = reads[0]->getParentRegion();
  chain.values = chain.weights == &second.getLhs() ? &second.getRhs() : &second.getLhs();
  if (auto softmax = second->getAttrOfType<StringAttr>("softmax")) {
    chain.exponential = emittedValues(*chain.weights)[0].getDefiningOp();
    if (isa<arith::TruncFOp>(chain.exponential))
      chain.exponential = chain.exponential->getOperand(0).getDefiningOp();
    chain.emptyRowsGiveZero = softmax == "zero";
  }
  ProductDims &dims = chain.dims = ProductDims::of(*chain.weights, *chain.values);
  chain.features = ProductDims::of(first.getLhs(), first.getRhs()).depth;

  // Each score is read once: the read only permutes the dimensions.
  ArrayRef<int64_t> shape = extentsOf(first.getResult());
  ArrayRef<AffineExpr> place = chain.scores.getMap().getResults();
  size_t matched = 0;
  for (const DimGroup *group : {&dims.batch, &dims.rows, &dims.depth}) {
    for (auto [dim, extent] : llvm::zip(group->dims, group->extents)) {
      const AffineExpr *index = llvm::find(place, getAffineDimExpr(dim, first.getContext()));
      if (index == place.end() || shape[index - place.begin()] != extent || extent == 0)
        return std::nullopt;
      ++matched;
    }
  }
  Ranges ranges = Ranges::ofShape(iterationShapeOf(*chain.weights));
  for (auto [index, extent] : llvm::zip(place, shape))
    matched += extent == 1 && simplify(index, ranges) == 0 ? 1 : 0;
  if (matched != shape.size())
    return std::nullopt;

  DimGroup keyDims = chain.inFirst(dims.depth);
  bool lhsIsKeys = usesAny(first.getLhs(), keyDims) ||
                   (keyDims.dims.empty() && !usesAny(first.getLhs(), chain.inFirst(dims.rows)));
  chain.keys = lhsIsKeys ? &first.getLhs() : &first.getRhs();
  chain.queries = lhsIsKeys ? &first.getRhs() : &first.getLhs();
  if (usesAny(*chain.queries, keyDims) || usesAny(*chain.keys, chain.inFirst(dims.rows)))
    return std::nullopt;
  return chain;
}

DimGroup Chain::inFirst(const DimGroup &group) const {
  AffineMap map = ReadOp(scores).getMap();
  DimGroup renamed = group;
  for (unsigned &dim : renamed.dims)
    dim = *map.getResultPosition(getAffineDimExpr(dim, map.getContext()));
  return renamed;
}

Value Chain::activation() const {
  return exponential ? exponential->getOperand(0) : emittedValues(*weights)[0];
}

std::optional<Chain::Gain> Chain::findGain() const {
  auto literalOf = [](Value value) -> std::optional<float> {
    APFloat literal(0.0F);
    if (!value.getType().isF32() || !matchPattern(value, m_ConstantFloat(&literal)))
      return std::nullopt;
    return literal.convertToFloat();
  };
  // Unscaled scores are near 2^35, which a large factor would take out of range.
  auto isMild = [](std::optional<float> factor) {
    return factor && std::abs(*factor) > 0x1p-16F && std::abs(*factor) < 0x1p16F;
  };
  Gain gain{ReadOp(scores), 1};
  if (Operation *user = *gain.scaled.user_begin();
      gain.scaled.hasOneUse() && isa<arith::MulFOp, arith::DivFOp>(user))
    if (std::optional<float> by = literalOf(user->getOperand(1)); isMild(by) && *by > 0)
      gain = {user->getResult(0), isa<arith::MulFOp>(user) ? *by : 1 / *by};

  DenseSet<Value> proportional{gain.scaled};
  auto scalesAlong = [&](Value value) {
    std::optional<float> literal = literalOf(value);
    return proportional.contains(value) || (literal && (*literal == 0 || std::isinf(*literal)));
  };
  for (Operation *op = gain.scaled.getDefiningOp(); !proportional.contains(activation());) {
    op = op->getNextNode();
    if (!op)
      return std::nullopt;
    if (llvm::none_of(op->getOperands(), [&](Value v) { return proportional.contains(v); }))
      continue;
    bool isSelect = isa<arith::SelectOp>(op);
    bool picks = isa<arith::MaximumFOp, arith::MinimumFOp, arith::NegFOp>(op) || isSelect;
    if (!picks || !llvm::all_of(op->getOperands().drop_front(isSelect ? 1 : 0), scalesAlong))
      return std::nullopt;
    proportional.insert(op->getResult(0));
  }

  Operation *last = activation().getDefiningOp();
  while (isa<arith::SelectOp>(last) && literalOf(last->getOperand(2)) == 0.0F)
    last = last->getOperand(1).getDefiningOp();
  if (!exponential && isa<arith::MaximumFOp>(last) && last->hasOneUse() &&
      literalOf(last->getOperand(1)) == 0.0F)
    gain.rectifier = last;
  return gain;
}

std::optional<Chain::KeyLimit> Chain::findKeyLimit() const {
  if (dims.rows.dims.size() != 1 || dims.depth.dims.size() != 1)
    return std::nullopt;
  for (InsideOp mask : weights->getOps<InsideOp>()) {
    Conditions conditions = conditionsOf(mask.getSet());
    if (conditions.size() != 1)
      continue;
    LinearForm form = LinearForm::of(conditions[0]);
    int64_t perRow = form.coefficientOf(getAffineDimExpr(dims.rows.dims[0], mask.getContext()));
    int64_t perKey = form.coefficientOf(getAffineDimExpr(dims.depth.dims[0], mask.getContext()));
    if (form.terms.size() == 2 && perRow > 0 && perKey < 0 && isZeroWithout(*weights, mask))
      return KeyLimit{mask, perRow, perKey, form.constant};
  }
  return std::nullopt;
}

} // namespace kix::contraction

bool kix::canChain(ContractOp first, ContractOp second) {
  return contraction::Chain::match(first, second).has_value();
}
