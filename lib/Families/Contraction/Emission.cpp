#include "Emission.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {

/// Each of an SM's four schedulers has this many registers for each lane, to share among its warps.
constexpr int64_t kRegistersPerLane = 512;
constexpr int64_t kMostRegisters = 248;
constexpr int64_t kEvaluatorRegisters = 120;
/// What the driver reserves for each CTA.
constexpr int64_t kReservedSharedBytes = 1024;
constexpr int64_t kBarrierBytes = 384;
/// For each CTA. With fewer, none falls far behind.
constexpr int64_t kJobsWorthAQueue = 4;

Value indexConstant(Builder &b, int64_t value) { return arith::ConstantIndexOp::create(b, value); }

Value applyExpr(Builder &b, AffineExpr expr, ValueRange symbols) {
  return tile::ApplyOp::create(b, AffineMap::get(0, symbols.size(), expr), symbols);
}

Value zeroTile(Builder &b, Type tile) { return arith::ConstantOp::create(b, b.getZeroAttr(tile)); }

Value multiply(Builder &b, Value first, Value second) {
  if (!first || !second)
    return first ? first : second;
  return arith::MulFOp::create(b, first, second);
}

RankedTensorType accumulatorType(Builder &b, int64_t rows, int64_t columns, int64_t warps) {
  return tile::tileType({rows, columns}, b.getF32Type(),
                        tile::Layout::accumulator(static_cast<int>(warps)));
}

RankedTensorType operandType(Builder &b, int64_t rows, int64_t columns, int64_t warps,
                             int64_t termBytes) {
  return tile::tileType({rows, columns}, b.getF32Type(),
                        tile::Layout::operand(static_cast<int>(warps), termBytes));
}

Value extractColumns(Builder &b, Value tile, int64_t first, int64_t count) {
  auto whole = cast<RankedTensorType>(tile.getType());
  if (count == whole.getDimSize(1))
    return tile;
  return tile::ExtractOp::create(b, whole.clone({whole.getDimSize(0), count}), tile,
                                 ArrayRef<int64_t>{0, first});
}

Value partOf(Builder &b, Value slot, int64_t index) {
  Type type = cast<TypeAttr>(tile::ringOf(slot).getParts()[index]).getValue();
  return tile::PartOp::create(b, type, slot, index);
}

tile::RingOp addRing(Builder &b, int64_t depth, ArrayRef<Type> parts) {
  return tile::RingOp::create(b, depth, nullptr, b.getTypeArrayAttr(parts), nullptr, nullptr);
}

int64_t slotBytes(ArrayRef<Type> parts) {
  uint64_t bytes = 0;
  for (Type part : parts)
    bytes += llvm::alignTo(cast<tile::SharedType>(part).bytes(), 1024);
  return static_cast<int64_t>(bytes);
}

scf::ForOp emitLoop(Builder &b, Value begin, Value end, Value step, ValueRange initial,
                    LoopBody body) {
  auto loop = scf::ForOp::create(b, begin, end, step, initial);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Values next = body(loop.getInductionVar(), loop.getRegionIterArgs());
  if (!initial.empty())
    scf::YieldOp::create(b, next);
  return loop;
}

scf::ForOp emitLoop(Builder &b, int64_t trips, ValueRange initial, LoopBody body) {
  Value begin = indexConstant(b, 0);
  Value end = indexConstant(b, trips);
  return emitLoop(b, begin, end, indexConstant(b, 1), initial, body);
}

void repeat(Builder &b, Value begin, Value end, function_ref<void(Value)> body) {
  emitLoop(b, begin, end, indexConstant(b, 1), {}, [&](Value counter, ValueRange) {
    body(counter);
    return Values();
  });
}

/// With a kernel that sets it to zero.
static tile::BufferOp addCounter(TileProgram &program) {
  Builder &b = program.builder();
  tile::BufferOp counter = program.addScratch("queue", {1}, b.getI32Type());
  // As many as a packing kernel's, so that the two become one launch.
  constexpr int warps = 8;
  program.addKernel("reset", 1, warps);
  Type type = tile::tileType({1}, b.getI32Type(), tile::Layout::blocked({1}, {0}, 1, warps));
  tile::StoreOp::create(b, zeroTile(b, type), counter.getSymName(), b.getMultiDimIdentityMap(1),
                        ValueRange(), nullptr);
  return counter;
}

int64_t Crew::warps() const {
  return warpgroups * tile::kWarpgroupWarps + (evaluates ? tile::kWarpgroupWarps : 0) +
         (reallocates() ? tile::kWarpgroupWarps : producerWarps);
}

/// The producer of teams has several rings and loops. Three teams can spare no more.
int64_t Crew::producerRegisters() const {
  if (inTeams)
    return warpgroups > 2 ? 32 : 40;
  return producerWarps > 1 ? 56 : 24;
}

int64_t Crew::entryRegisters() const {
  return std::min(kRegistersPerLane / ceilDiv(warps() * occupancy, 4) / 8 * 8, kMostRegisters);
}

int64_t Crew::consumerRegisters() const {
  if (!reallocates())
    return entryRegisters();
  int64_t others = producerRegisters() + (evaluates ? kEvaluatorRegisters : 0);
  return (entryRegisters() * warps() / tile::kWarpgroupWarps - others) / warpgroups / 8 * 8;
}

int64_t Crew::mostColumns() const { return std::min<int64_t>((entryRegisters() - 32) * 2, 256); }

int64_t Crew::sharedBytes(const Gpu &gpu) const {
  return (gpu.sharedBytesPerCta + kReservedSharedBytes) / occupancy - kReservedSharedBytes -
         kBarrierBytes;
}

tile::KernelOp Crew::addKernel(TileProgram &program, StringRef purpose, int64_t jobs,
                               const Gpu &gpu, bool persistent) const {
  tile::BufferOp counter;
  if (queues && persistent && cluster == 1 && jobs > kJobsWorthAQueue * gpu.sms * occupancy)
    counter = addCounter(program);
  tile::KernelOp kernel = program.addKernel(purpose, jobs, warps());
  if (counter)
    kernel->setAttr("queue", SymbolRefAttr::get(counter));
  kernel.setOccupancy(occupancy);
  if (cluster > 1)
    kernel.setCluster(cluster);
  if (persistent)
    kernel.setCtas(gpu.residentCtas(static_cast<int>(cluster), static_cast<int>(occupancy)));
  return kernel;
}

void Crew::emitRoles(Builder &b, function_ref<void()> consume, function_ref<void()> produce,
                     function_ref<void()> evaluate) const {
  auto emitRole = [&](int64_t warps, int64_t registers, int64_t teams, function_ref<void()> body) {
    auto role =
        tile::RoleOp::create(b, warps, reallocates() ? std::optional(registers) : std::nullopt);
    role.setTeams(teams);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(role.getBody());
    body();
    return role;
  };
  emitRole(consumerWarps(), consumerRegisters(), inTeams ? warpgroups : 1, consume)
      .setTurns(turns && warpgroups > 1);
  if (evaluates)
    emitRole(tile::kWarpgroupWarps, kEvaluatorRegisters, 1, evaluate);
  emitRole(producerWarps, producerRegisters(), 1, produce);
}

} // namespace kix::contraction
