#include "Siblings.h"

#include "BodyBuilder.h"
#include "Recompute.h"

using namespace mlir;

namespace kix {
namespace {

/// What the card moves while a contraction starts and drains, beyond a plain kernel's launch.
constexpr int64_t kStartBytes = 8'000'000;
/// The merged weights are a chain of selections.
constexpr size_t kMostSiblings = 8;

/// The one dimension of the result that only the weights depend on.
std::optional<unsigned> featuresOf(ContractOp contract) {
  auto dims = llvm::filter_to_vector(llvm::seq<unsigned>(extentsOf(contract).size()),
                                     [&](unsigned dim) { return usesDim(contract.getRhs(), dim); });
  return dims.size() == 1 && !usesDim(contract.getLhs(), dims[0]) ? std::optional(dims[0])
                                                                  : std::nullopt;
}

bool canJoin(ContractOp later, ContractOp first) {
  std::optional<unsigned> dim = featuresOf(first);
  if (!dim || featuresOf(later) != dim || later.getExtents() != first.getExtents() ||
      later.getProductClass() != first.getProductClass())
    return false;
  SmallVector<int64_t> shape(extentsOf(later));
  shape[*dim] = extentsOf(first)[*dim];
  return shape == extentsOf(first) &&
         llvm::all_of(later.getRhs().getOps<ReadOp>(),
                      [&](ReadOp read) {
                        return read.getSource().getDefiningOp()->isBeforeInBlock(first);
                      }) &&
         OperationEquivalence::isRegionEquivalentTo(&later.getLhs(), &first.getLhs(),
                                                    OperationEquivalence::IgnoreLocations);
}

/// Its epilogue may become a kernel of its own, which reads and writes the result once more.
int64_t bytesSavedBy(ContractOp contract) {
  int64_t input = 0;
  for (ReadOp read : contract.getLhs().getOps<ReadOp>())
    input += Access::of(read).footprint;
  return input + kStartBytes - 2 * tensorBytesOf(contract);
}

void merge(ArrayRef<ContractOp> siblings) {
  ContractOp first = siblings[0];
  unsigned dim = *featuresOf(first);
  SmallVector<int64_t> shape(extentsOf(first));
  SmallVector<int64_t> starts;
  shape[dim] = 0;
  for (ContractOp sibling : siblings)
    starts.push_back(std::exchange(shape[dim], shape[dim] + extentsOf(sibling)[dim]));

  OpBuilder builder(first);
  auto all = cast<ContractOp>(builder.clone(*first));
  all.getResult().setType(first.getType().clone(shape));
  BodyBuilder weights(first.getLoc(), iterationShapeOf(all.getRhs()));
  Value value;
  for (auto [sibling, start] : llvm::zip(siblings, starts)) {
    Point point = weights.here();
    point.indices[dim] = point.indices[dim] - start;
    Value own = weights.copy(ContractOp(sibling).getRhs(), point)[0];
    value = value ? weights.create<arith::SelectOp>(weights.inside(point.indices[dim]), own, value)
                  : own;
  }
  weights.finish(value, all.getRhs());

  for (auto [old, start] : llvm::zip(siblings, starts))
    old->replaceAllUsesWith(createMap(builder, old->getLoc(), old->getResult(0).getType(),
                                      labelOf(old) + ".part", [&](BodyBuilder &body) {
                                        Point point = body.here();
                                        point.indices[dim] = point.indices[dim] + start;
                                        return body.read(all, point);
                                      }));
  for (ContractOp old : siblings)
    old.erase();
}

} // namespace

bool mergeSiblings(ProblemOp problem, GraphChoices &choices) {
  llvm::MapVector<Value, SmallVector<ContractOp>> byInput;
  for (ContractOp contract : problem.getBody()->getOps<ContractOp>())
    if (auto reads = contract.getLhs().getOps<ReadOp>();
        llvm::hasSingleElement(reads) && !contract->hasAttr(kCopyAttr) &&
        productOf(iterationShapeOf(contract.getLhs())) > 0)
      byInput[(*reads.begin()).getSource()].push_back(contract);

  SmallVector<SmallVector<ContractOp>> families;
  for (auto &[input, readers] : byInput) {
    if (readers.size() > kMostSiblings)
      continue;
    size_t before = families.size();
    for (ContractOp contract : readers) {
      auto own = llvm::drop_begin(families, before);
      auto *family =
          llvm::find_if(own, [&](auto &members) { return canJoin(contract, members[0]); });
      bool pays =
          family != own.end() && std::min(bytesSavedBy((*family)[0]), bytesSavedBy(contract)) > 0;
      if (family != own.end() && choices.flag(contract, "merge", pays, /*isClose=*/pays))
        family->push_back(contract);
      else
        families.push_back({contract});
    }
  }
  llvm::erase_if(families, [](const auto &members) { return members.size() < 2; });
  llvm::for_each(families, merge);
  return !families.empty();
}

} // namespace kix
