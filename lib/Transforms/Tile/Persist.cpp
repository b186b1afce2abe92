#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_PERSIST
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

/// Gives each role its own copy of the scalars computed outside, as they may depend on the job.
void sinkScalarsIntoRoles(KernelOp kernel) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*kernel.getBody()))) {
    if (isa<RoleOp, RingOp>(op))
      continue;
    for (RoleOp role : kernel.getOps<RoleOp>()) {
      Operation *copy = OpBuilder::atBlockBegin(role.getBody()).clone(op);
      for (auto [outer, inner] : llvm::zip(op.getResults(), copy->getResults()))
        replaceAllUsesInRegionWith(outer, inner, role.getRegion());
    }
    op.erase();
  }
}

scf::ForOp loopOverJobs(Block &body, Location location, int64_t jobs, int64_t ctas) {
  SmallVector<Operation *> work;
  for (Operation &op : body)
    if (!isa<RingOp>(op))
      work.push_back(&op);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(location, &body);
  Value first = JobOp::create(builder);
  Value end = arith::ConstantIndexOp::create(builder, jobs);
  auto loop =
      scf::ForOp::create(builder, first, end, arith::ConstantIndexOp::create(builder, ctas));
  for (Operation *op : work)
    op->moveBefore(loop.getBody()->getTerminator());
  loop.getBody()->walk([&](JobOp job) {
    job.replaceAllUsesWith(loop.getInductionVar());
    job.erase();
  });
  return loop;
}

LogicalResult persist(KernelOp kernel) {
  Attribute queue = kernel->removeAttr("queue");
  if (queue) {
    auto name = dyn_cast<FlatSymbolRefAttr>(queue);
    auto counter = name
                       ? SymbolTable::lookupNearestSymbolFrom<BufferOp>(kernel->getParentOp(), name)
                       : nullptr;
    if (!counter || !counter.getElementType().isInteger(32) || kernel.getOps<RingOp>().empty() ||
        kernel.getCluster() || kernel.getSteps())
      return kernel.emitOpError("can draw jobs only from an i32 buffer, with rings and roles, and "
                                "without clusters or steps");
  }
  auto jobs = static_cast<int64_t>(kernel.getJobs());
  auto ctas = static_cast<int64_t>(kernel.getCtas().value_or(jobs));
  kernel.removeCtasAttr();
  if (ctas >= jobs)
    return success();
  if (kernel.getOps<RoleOp>().empty()) {
    loopOverJobs(*kernel.getBody(), kernel.getLoc(), jobs, ctas);
  } else {
    sinkScalarsIntoRoles(kernel);
    for (RoleOp role : kernel.getOps<RoleOp>())
      if (scf::ForOp loop = loopOverJobs(*role.getBody(), role.getLoc(), jobs, ctas); queue)
        loop->setAttr("buffer", queue);
  }
  kernel.setJobs(ctas);
  return success();
}

struct PersistPass : impl::PersistBase<PersistPass> {
  void runOnOperation() override {
    for (KernelOp kernel : getOperation().getOps<KernelOp>())
      if (failed(persist(kernel)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kix::tile
