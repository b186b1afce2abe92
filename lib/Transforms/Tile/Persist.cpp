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

void loopOverJobs(Block &body, Location location, int64_t jobs, int64_t ctas) {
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
}

void persist(KernelOp kernel) {
  auto jobs = static_cast<int64_t>(kernel.getJobs());
  auto ctas = static_cast<int64_t>(kernel.getCtas().value_or(jobs));
  kernel.removeCtasAttr();
  if (ctas >= jobs)
    return;
  if (kernel.getOps<RoleOp>().empty()) {
    loopOverJobs(*kernel.getBody(), kernel.getLoc(), jobs, ctas);
  } else {
    sinkScalarsIntoRoles(kernel);
    for (RoleOp role : kernel.getOps<RoleOp>())
      loopOverJobs(*role.getBody(), role.getLoc(), jobs, ctas);
  }
  kernel.setJobs(ctas);
}

struct PersistPass : impl::PersistBase<PersistPass> {
  void runOnOperation() override { llvm::for_each(getOperation().getOps<KernelOp>(), persist); }
};

} // namespace
} // namespace kix::tile
