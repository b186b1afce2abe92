// The function, its roles and its control flow.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kTensorMapBytes = 128;
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// A role that only starts TMA copies needs one thread, and ptxas then issues them fastest.
bool needsOneThread(tile::RoleOp role) {
  WalkResult walk = role.walk([](Operation *op) {
    auto copy = dyn_cast<tile::CopyOp>(op);
    bool isCollective = llvm::any_of(op->getResultTypes(), tile::isTile) ||
                        isa<tile::TakeOp, tile::DotOp>(op) || (copy && !copy.usesTma());
    return isCollective ? WalkResult::interrupt() : WalkResult::advance();
  });
  return role.getTeams() == 1 && !walk.wasInterrupted();
}

bool drawsJobs(scf::ForOp loop) { return loop->hasAttr("buffer"); }

int64_t warpsTaken(tile::RoleOp role) {
  return static_cast<int64_t>(
      llvm::alignTo(role.allWarps(), role.getRegisters() ? tile::kWarpgroupWarps : 1));
}

int64_t registersAtEntry(tile::KernelOp kernel) {
  uint64_t threads = kernel.getWarps() * tile::kWarpSize * kernel.getOccupancy().value_or(1);
  return std::min<int64_t>(static_cast<int64_t>(kRegistersPerSm / threads / 8 * 8), 248);
}

size_t registerCount(Type type) {
  if (auto future = dyn_cast<tile::FutureType>(type))
    type = future.getTile();
  if (!tile::isTile(type))
    return 1;
  return tile::layoutOf(type).registerCount(cast<ShapedType>(type).getShape());
}

/// Whether loops and branches carry it two elements to a register, as products and memory take it.
bool isCarriedInPairs(Type type) {
  return tile::isTile(type) && getElementTypeOrSelf(type).getIntOrFloatBitWidth() == 16 &&
         registerCount(type) % 2 == 0;
}

std::string ptxIdentifier(StringRef name) {
  std::string identifier = name.str();
  std::ranges::replace_if(identifier, [](char c) { return !llvm::isAlnum(c); }, '_');
  return !identifier.empty() && llvm::isAlpha(identifier[0]) ? identifier : "k" + identifier;
}

} // namespace

DType dtypeOf(Type element) {
  if (element.isBF16())
    return DType::BF16;
  if (element.isInteger(1))
    return DType::Bool;
  if (element.isUnsignedInteger(8))
    return DType::U8;
  return *parseDType(concat(isa<FloatType>(element) ? "f" : "i", element.getIntOrFloatBitWidth()));
}

void keepRolled(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto never =
      LLVM::LoopUnrollAttr::get(context, BoolAttr::get(context, true), {}, {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}

KernelLowering::KernelLowering(tile::KernelOp kernel, SymbolTable &buffers, SymbolTable &target,
                               bool overlap)
    : kernel(kernel), buffers(buffers), target(target), b(kernel.getLoc(), kernel.getContext()) {
  launch.overlap = overlap;
  launch.grid[0] = static_cast<int64_t>(kernel.getJobs());
  launch.cluster[0] = static_cast<int64_t>(kernel.getCluster().value_or(1));
  launch.block[0] = static_cast<int64_t>(kernel.getWarps()) * tile::kWarpSize;
}

void KernelLowering::declareFunction() {
  llvm::SetVector<Attribute> addressed;
  SmallVector<tile::CopyOp> tmaCopies;
  kernel.walk([&](Operation *op) {
    if (auto copy = dyn_cast<tile::CopyOp>(op); copy && copy.usesTma())
      tmaCopies.push_back(copy);
    else if (auto buffer = op->getAttrOfType<FlatSymbolRefAttr>("buffer"))
      addressed.insert(buffer);
  });

  SmallVector<Type> types;
  SmallVector<unsigned> mapOfCopy;
  DenseMap<Attribute, unsigned> distinctMaps;
  for (tile::CopyOp copy : tmaCopies) {
    Attribute key = b.getArrayAttr({copy.getBufferAttr(), copy.getShapeAttr(),
                                    copy.getStridesAttr(), copy.getOffsetAttr(), copy.getBoxAttr(),
                                    TypeAttr::get(copy.getTarget().getType()),
                                    b.getBoolArrayAttr({copy.getRound(), copy.getMulticast()})});
    auto [entry, isNew] = distinctMaps.try_emplace(key, types.size());
    mapOfCopy.push_back(entry->second);
    if (isNew) {
      launch.args.emplace_back(tensorMapOf(copy));
      types.push_back(LLVM::LLVMPointerType::get(b.getContext()));
    }
  }
  for (Attribute buffer : addressed) {
    launch.args.emplace_back(BufferArgument{cast<FlatSymbolRefAttr>(buffer).getValue().str()});
    types.push_back(LLVM::LLVMPointerType::get(b.getContext(), kGlobalSpace));
  }
  if (kernel.getSteps())
    types.push_back(b.getI32Type());

  function = LLVM::LLVMFuncOp::create(
      b, ptxIdentifier(kernel.getSymName()),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), types));
  launch.kernel = target.insert(function).str();
  function->setAttr("nvvm.kernel", b.getUnitAttr());
  function->setAttr("nvvm.reqntid",
                    b.getDenseI32ArrayAttr({static_cast<int32_t>(launch.block[0]), 1, 1}));
  // Without a bound on the CTAs, ptxas cannot fix the entry register count that setmaxnreg needs.
  bool hasBudgets = llvm::any_of(kernel.getOps<tile::RoleOp>(),
                                 [](tile::RoleOp op) { return op.getRegisters().has_value(); });
  if (hasBudgets || kernel.getOccupancy())
    function->setAttr("nvvm.minctasm",
                      b.getI32IntegerAttr(static_cast<int32_t>(kernel.getOccupancy().value_or(1))));
  for (unsigned position = 0; position < distinctMaps.size(); ++position) {
    auto bytes = LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes);
    function.setArgAttr(position, "llvm.byval", TypeAttr::get(bytes));
    function.setArgAttr(position, "llvm.align", b.getI64IntegerAttr(64));
    function.setArgAttr(position, "nvvm.grid_constant", b.getUnitAttr());
  }

  b.setInsertionPointToStart(function.addEntryBlock(b));
  auto address = [&](size_t position) -> Value {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), function.getArgument(position));
  };
  for (auto [copy, position] : llvm::zip(tmaCopies, mapOfCopy))
    tensorMaps[copy] = address(position);
  for (auto [position, buffer] : llvm::enumerate(addressed))
    bufferAddresses[buffer] = address(distinctMaps.size() + position);
}

FailureOr<Launch> KernelLowering::run() {
  if (kernel.getCtas())
    return kernel.emitOpError("needs -tile-persist");
  declareFunction();
  Value shared = LLVM::AddressOfOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace), kSharedMemorySymbol);
  sharedBase = LLVM::PtrToIntOp::create(b, b.getI32Type(), shared);
  ctaThread = NVVM::ThreadIdXOp::create(b, b.getI32Type());
  job = NVVM::BlockIdXOp::create(b, b.getI32Type());
  ctaWarp = LLVM::LShrOp::create(b, ctaThread, b.integer(5));
  // A shuffle tells ptxas that roles branch whole warps, and that descriptors are uniform.
  if (!kernel.getOps<tile::RoleOp>().empty())
    ctaWarp = NVVM::ShflOp::create(b, b.getI32Type(), b.integer(-1), ctaWarp, b.integer(0),
                                   b.integer(31), NVVM::ShflKind::idx, nullptr);
  role =
      ActiveRole{static_cast<int64_t>(kernel.getWarps()), ctaThread, ctaWarp, /*isWholeCta=*/true};
  threadSymbol();

  // The rings' barrier also makes the queue ready.
  int64_t queuedWarps = 0;
  for (tile::RoleOp op : kernel.getOps<tile::RoleOp>())
    if (llvm::any_of(op.getOps<scf::ForOp>(), drawsJobs))
      queuedWarps += needsOneThread(op) ? 1 : op.allWarps();
  if (queuedWarps != 0)
    setUpJobQueue(queuedWarps);
  setUpRings();
  setUpClusterExchanges();
  if (launch.overlap)
    InlinePtx().emit(b, "griddepcontrol.wait;");
  InlinePtx().emit(b, "griddepcontrol.launch_dependents;");
  if (failed(lowerBlock(*kernel.getBody())) || failed(lowerRoles()))
    return failure();
  LLVM::ReturnOp::create(b, ValueRange());
  return launch;
}

LogicalResult KernelLowering::lowerRoles() {
  int64_t firstWarp = 0;
  int64_t budget = 0;
  LogicalResult result = success();
  // Each role is in the else branch of the one before, so none runs on another's register budget.
  std::function<void(ArrayRef<tile::RoleOp>)> lowerFrom = [&](ArrayRef<tile::RoleOp> roles) {
    if (roles.empty() || failed(result))
      return;
    tile::RoleOp op = roles[0];
    int64_t end = firstWarp + warpsTaken(op);
    budget += warpsTaken(op) * static_cast<int64_t>(op.getRegisters().value_or(0));
    Value isMine = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ult, ctaWarp, b.integer(end));
    auto branch = scf::IfOp::create(b, isMine, /*withElseRegion=*/true);
    b.within(branch.thenBlock(), [&] { result = lowerRole(op, firstWarp); });
    firstWarp = end;
    b.within(branch.elseBlock(), [&] { lowerFrom(roles.drop_front()); });
  };
  lowerFrom(llvm::to_vector(kernel.getOps<tile::RoleOp>()));
  if (budget > firstWarp * registersAtEntry(kernel))
    return kernel.emitOpError() << "has roles that want more than " << registersAtEntry(kernel)
                                << " registers a thread on average";
  return result;
}

LogicalResult KernelLowering::lowerRole(tile::RoleOp op, int64_t firstWarp) {
  b.setLoc(op.getLoc());
  if (std::optional<uint64_t> budget = op.getRegisters()) {
    bool grows = std::cmp_greater(*budget, registersAtEntry(kernel));
    InlinePtx().emit(
        b, concat("setmaxnreg.", grows ? "inc" : "dec", ".sync.aligned.u32 ", *budget, ";"));
  }
  role = ActiveRole{static_cast<int64_t>(op.getWarps()),
                    LLVM::SubOp::create(b, ctaThread, b.integer(firstWarp * tile::kWarpSize)),
                    LLVM::SubOp::create(b, ctaWarp, b.integer(firstWarp))};
  role.isOneThread = needsOneThread(op);
  role.teams = static_cast<int64_t>(op.getTeams());
  role.team = LLVM::UDivOp::create(b, role.warp, b.integer(role.warps));
  if (role.teams > 1) {
    role.thread = LLVM::URemOp::create(b, role.thread, b.integer(role.warps * tile::kWarpSize));
    role.warp = LLVM::URemOp::create(b, role.warp, b.integer(role.warps));
  }
  threadSymbol();

  int64_t working = role.isOneThread ? 1 : op.allWarps();
  Value works;
  if (working < warpsTaken(op))
    works = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ult, role.warp, b.integer(working));
  LogicalResult result = success();
  b.when(works, [&] {
    Value elected;
    if (role.isOneThread) {
      InlinePtx ptx;
      std::string predicate = ptx.result(b.getI1Type());
      elected = ptx.emit(b, "elect.sync _|" + predicate + ", 0xffffffff;")[0];
    }
    b.when(elected, [&] {
      auto lowerBody = [&] { result = lowerBlock(*op.getBody()); };
      op.getTurns() && warpgroups() > 1 ? takeTurns(lowerBody) : lowerBody();
      drainMulticastRings(op);
    });
  });
  return result;
}

LogicalResult KernelLowering::lowerBlock(Block &block) {
  for (Operation &op : block)
    if (!isa<tile::RoleOp, tile::RingOp>(op) && failed(lowerOp(&op)))
      return failure();
  return success();
}

LogicalResult KernelLowering::lowerOp(Operation *op) {
  b.setLoc(op->getLoc());
  if (isa<scf::ForOp>(op))
    return lower(cast<scf::ForOp>(op));
  if (isa<scf::IfOp>(op))
    return lower(cast<scf::IfOp>(op));
  if (isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) || isa<tile::RoundOp>(op))
    return lowerElementwise(op);
  if (isa<tile::SendOp, tile::PostOp, tile::RequestOp, tile::ReceiveOp>(op))
    return lowerTransfer(op);

  bool known = true;
  TypeSwitch<Operation *>(op)
      .Case<tile::LoadOp, tile::StoreOp, tile::ReadOp, tile::WriteOp, tile::StageOp, tile::IndexOp,
            tile::InsideOp, tile::ReduceOp, tile::ScanOp, tile::ConvertOp, tile::AcquireOp,
            tile::PublishOp, tile::TakeOp, tile::ReleaseOp, tile::PartOp, tile::SliceOp,
            tile::TransposeOp, tile::DotOp, tile::AwaitOp, tile::PassOp, tile::MmaOp>(
          [&](auto typed) { lower(typed); })
      .Case([&](tile::CopyOp copy) { copy.usesTma() ? copyByTma(copy) : copyByThreads(copy); })
      .Case([&](tile::ExchangeOp exchange) {
        exchange.getBuffer() ? exchangeInGrid(exchange) : exchangeInCluster(exchange);
      })
      .Case([&](tile::JobOp index) { define(index, {job}); })
      .Case([&](tile::TeamOp team) { define(team, {role.team}); })
      .Case([&](tile::StepOp step) {
        define(step, {kernel.getSteps() ? function.getArguments().back() : b.integer(0)});
      })
      .Case([&](tile::ApplyOp apply) {
        indices[apply] = restate(apply.getMap().getResult(0), apply.getSymbols());
      })
      .Case([&](tile::SplatOp splat) {
        define(splat, Values(registerCount(splat.getType()), registersOf(splat.getValue())[0]));
      })
      .Case([&](tile::RelabelOp relabel) { define(relabel, registersOf(relabel.getSource())); })
      .Case(
          [&](tile::BroadcastOp broadcast) { pickRegisters(broadcast.getSource(), broadcast, {}); })
      .Case([&](tile::ExtractOp part) { pickRegisters(part.getSource(), part, part.getOffsets()); })
      .Case([&](scf::YieldOp yield) {
        if (yield.getNumOperands() != 0)
          scf::YieldOp::create(b, flatten(yield.getOperands()));
      })
      .Default([&](Operation *) { known = false; });
  return known ? success() : op->emitOpError("cannot be lowered in a tile kernel");
}

LogicalResult KernelLowering::lower(scf::ForOp op) {
  if (drawsJobs(op))
    return lowerJobLoop(op);
  if (!op.getInductionVar().getType().isIndex() ||
      llvm::any_of(op.getResultTypes(), llvm::IsaPred<tile::SharedType, tile::RingType>))
    return op.emitOpError("must count an index, and carry only scalars, tiles, slots and futures");
  Values bounds = flatten({op.getLowerBound(), op.getUpperBound(), op.getStep()});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], flatten(op.getInitArgs()));
  keepRolled(loop);
  LogicalResult result = success();
  b.within(loop.getBody(), [&] {
    defineFlattened(op.getBody()->getArguments(), loop.getBody()->getArguments());
    result = lowerBlock(*op.getBody());
  });
  defineFlattened(op.getResults(), loop.getResults());
  return result;
}

LogicalResult KernelLowering::lower(scf::IfOp op) {
  SmallVector<Type> types;
  for (Type type : op.getResultTypes()) {
    Type element = type.isIndex() ? b.getI32Type() : getElementTypeOrSelf(type);
    if (!element.isIntOrFloat())
      return op.emitOpError("may give only scalars and tiles");
    if (isCarriedInPairs(type))
      types.append(registerCount(type) / 2, b.getI32Type());
    else
      types.append(registerCount(type), element);
  }
  auto branch =
      scf::IfOp::create(b, types, registersOf(op.getCondition())[0], op.elseBlock() != nullptr);
  LogicalResult result = success();
  b.within(branch.thenBlock(), [&] { result = lowerBlock(*op.thenBlock()); });
  if (op.elseBlock() && succeeded(result))
    b.within(branch.elseBlock(), [&] { result = lowerBlock(*op.elseBlock()); });
  defineFlattened(op.getResults(), branch.getResults());
  return result;
}

int64_t KernelLowering::allocateShared(int64_t bytes, int64_t alignment) {
  auto offset = static_cast<int64_t>(llvm::alignTo(launch.shared, alignment));
  launch.shared = offset + bytes;
  return offset;
}

Value KernelLowering::sharedAddress(int64_t offset) {
  return LLVM::AddOp::create(b, sharedBase, b.integer(offset));
}

Values KernelLowering::registersOf(Value value) {
  if (value.getType().isIndex())
    return {b.evaluate(simplify(indices.at(value), b.ranges()))};
  return registers.at(value);
}

void KernelLowering::define(Value value, Values lowered) {
  if (value.getType().isIndex())
    indices[value] = b.symbol(lowered[0], tile::rangeOf(value));
  else
    registers[value] = std::move(lowered);
}

Values KernelLowering::flatten(ValueRange values) {
  Values flat;
  for (Value value : values)
    flat.append(isCarriedInPairs(value.getType()) ? b.packWords(registersOf(value))
                                                  : registersOf(value));
  return flat;
}

void KernelLowering::defineFlattened(ValueRange values, ValueRange lowered) {
  for (Value value : values) {
    size_t count = registerCount(value.getType());
    if (isCarriedInPairs(value.getType())) {
      count /= 2;
      define(value,
             b.unpackWords(Values(lowered.take_front(count)), getElementTypeOrSelf(value), 2));
    } else {
      define(value, lowered.take_front(count));
    }
    lowered = lowered.drop_front(count);
    // A counter that moves in steps keeps addresses aligned, which its symbol should show.
    if (int64_t factor = value.getType().isIndex() ? tile::divisorOf(value) : 1; factor > 1)
      indices[value] = indices[value].floorDiv(factor) * factor;
  }
}

AffineExpr KernelLowering::threadSymbol() {
  return b.symbol(role.thread, Interval::below(role.warps * tile::kWarpSize));
}

AffineExpr KernelLowering::groupOfWarps(int64_t warps) {
  if (role.teams > 1)
    return b.symbol(role.team, Interval::below(role.teams));
  return b.symbol(role.warp, Interval::below(role.warps)).floorDiv(warps);
}

AffineExpr KernelLowering::restate(AffineExpr expr, ValueRange symbols, unsigned rank) {
  // A symbol that is a tile differs by register, as coordinates do, so it becomes a dimension.
  SmallVector<AffineExpr> replacements;
  for (Value symbol : symbols)
    replacements.push_back(symbol.getType().isIndex() ? indices.at(symbol)
                                                      : b.getAffineDimExpr(rank++));
  return expr.replaceSymbols(replacements);
}

} // namespace kix::lowering
