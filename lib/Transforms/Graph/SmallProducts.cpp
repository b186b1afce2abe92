#include "SmallProducts.h"

#include "BodyBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kix {
namespace {

/// What CUDA cores multiply while a packing kernel and a ring get under way: if both operands lie
/// along the summation, and otherwise.
constexpr int64_t kQuickProducts = 15'000'000;
constexpr int64_t kQuickStridedProducts = 2'500'000;
/// With no more reuse than this, they keep up with memory at any size.
constexpr int64_t kReuseBoundByMemory = 4;

/// A tile of this many results keeps the tensor cores busier than its loads.
constexpr int64_t kResultsOfAJob = 4096;
/// A shorter summation takes less time than the kernel that adds its parts.
constexpr int64_t kLeastTermsOfAGroup = 576;
constexpr int64_t kChannelsOfAStage = 16;

bool hasTaps(ContractOp contract) {
  return contract.getProductClass() == ProductClass::Convolution &&
         !contract.getExtents().empty() && productOf(contract.getExtents().drop_front()) > 1;
}

bool liesAlongSummation(Region &operand) {
  size_t rank = extentsOf(operand.getParentOp()->getResult(0)).size();
  return llvm::all_of(operand.getOps<ReadOp>(), [&](ReadOp read) {
    Access access = Access::of(read);
    return access.footprint / access.elementBytes * 8 < distinctPointsOf(operand) ||
           access.fastestDim().value_or(rank) >= rank;
  });
}

} // namespace

void chooseCores(ContractOp contract, GraphChoices &choices) {
  int64_t reuse = std::min(reuseOf(contract.getLhs()), reuseOf(contract.getRhs()));
  if (hasTaps(contract) || !emittedValues(contract.getLhs())[0].getType().isF32())
    return;
  bool isDense = llvm::all_of(contract->getRegions(), liesAlongSummation);
  int64_t quick = isDense ? kQuickProducts : kQuickStridedProducts;
  int64_t products = productOf(iterationShapeOf(contract.getLhs()));
  bool pays = products > quick && !(isDense && reuse <= kReuseBoundByMemory);
  bool isClose = pays ? products <= 4 * quick : products >= quick / 4;
  // The reduce family takes a product with a vector anyway.
  if (reuse < 2)
    std::tie(pays, isClose) = std::pair(true, false);
  contract.setOnCudaCores(!choices.flag(contract, "tensor_cores", pays, isClose));
}

bool splitChannels(ContractOp old, GraphChoices &choices, const Gpu &gpu) {
  if (!hasTaps(old) || elementsOf(old) == 0 || productOf(old.getExtents()) == 0)
    return false;
  int64_t fill = kResultsOfAJob * gpu.sms / elementsOf(old);
  int64_t most = std::min({fill, productOf(old.getExtents()) / kLeastTermsOfAGroup,
                           old.getExtents()[0] / kChannelsOfAStage});
  int64_t limit = choices.groups(old, most);
  if (limit == 1)
    return false;

  SmallVector<int64_t> extents(old.getExtents());
  int64_t channels = extents[0];
  int64_t unit = channels >= limit * kChannelsOfAStage ? kChannelsOfAStage : 1;
  extents[0] = llvm::divideCeilSigned(channels, limit * unit) * unit;
  int64_t groups = llvm::divideCeilSigned(channels, extents[0]);
  SmallVector<int64_t> shape{groups};
  llvm::append_range(shape, extentsOf(old));
  OpBuilder builder(old);
  auto parts = ContractOp::create(builder, old.getLoc(), old.getType().clone(shape),
                                  old.getProductClass(), extents, old.getOriginAttr());
  for (auto [from, to] : llvm::zip(old->getRegions(), parts->getRegions())) {
    BodyBuilder body(old.getLoc(), iterationShapeOf(to));
    Point point = body.here();
    AffineExpr channel = point.indices[0] * extents[0] + point.indices[shape.size()];
    point.indices[shape.size()] = channel;
    point.indices.erase(point.indices.begin());
    Value value = body.copy(from, point)[0];
    Value zero = body.constant(builder.getZeroAttr(value.getType()));
    body.finish(body.create<arith::SelectOp>(body.inside(channels - 1 - channel), value, zero), to);
  }
  old.replaceAllUsesWith(createMap(builder, old.getLoc(), old.getType(), labelOf(old) + ".sum",
                                   [&](BodyBuilder &body) {
                                     Value total;
                                     for (int64_t group = 0; group < groups; ++group) {
                                       Point point = body.here();
                                       point.indices.insert(point.indices.begin(),
                                                            builder.getAffineConstantExpr(group));
                                       Value part = body.read(parts, point);
                                       total =
                                           total ? body.create<arith::AddFOp>(total, part) : part;
                                     }
                                     return total;
                                   })
                             .getResult());
  old.erase();
  return true;
}

} // namespace kix
