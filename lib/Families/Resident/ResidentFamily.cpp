// The resident family: teams of CTAs hold rows in registers and shared memory while they swap their
// parts of the fold, so the map that follows needs no second read. The ring fills meanwhile.
#include "../Contraction/Emission.h"
#include "../MemoryFamilies.h"
#include "../Reduce/RowKernel.h"
#include "Residence.h"

#include "kix/Families/Fits.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix {
namespace {

using contraction::applyExpr;
using contraction::emitLoop;
using contraction::partOf;
using contraction::Values;

constexpr int kConsumerWarps = 8;
constexpr int64_t kConsumerThreads = int64_t(kConsumerWarps) * tile::kWarpSize;
/// Of a consumer's 240, those left for pieces beside the arithmetic on one.
constexpr int64_t kRegistersForPieces = 192;
/// Below this, two reads of the input are faster.
constexpr double kLeastEfficiency = 0.7;
/// The longest rows that the reduce family holds in registers.
constexpr int64_t kRowInOneCta = 16384;
constexpr int64_t kRowInOneCluster = 8 * kRowInOneCta;

struct ResidentPlan : KernelPlan {
  ResidentPlan(const KernelRegion &region, Residence residence, Teams teams, const Gpu &gpu)
      : region(region), residence(std::move(residence)), teams(teams), gpu(gpu) {}
  void emit(TileProgram &program) const override;

  const KernelRegion &region;
  Residence residence;
  Teams teams;
  Gpu gpu;
  int64_t inRegisters = 0;
  int64_t inFlight = 0;
};

class Emitter {
public:
  Emitter(const ResidentPlan &plan, TileProgram &program)
      : plan(plan), input(plan.residence), teams(plan.teams), program(program),
        b(program.builder()),
        folds(llvm::map_to_vector(plan.region.mainOps(), llvm::CastTo<FoldOp>)),
        rowShape(extentsOf(folds[0].getResult(0))) {
    // A thread's taps along the innermost dimension make up 16 bytes.
    std::optional<Stencil> stencil = Stencil::around(input.taps[0]);
    int64_t vector =
        std::gcd(positions(), 4 / std::gcd<int64_t>(stencil ? stencil->taps.back() : 1, 4));
    layout = tile::Layout::blocked({1, kConsumerThreads * vector}, {1, 0}, vector, kConsumerWarps);
    width = ceilDiv(positions(), layout.block()[1]) * layout.block()[1];

    AffineExpr number = b.getAffineSymbolExpr(0);
    team = number.floorDiv(teams.members);
    member = number % teams.members;
    row = b.getAffineSymbolExpr(1) * teams.count + team;
  }

  void emit() {
    if (teams.members > 1)
      emitMailboxReset();
    contraction::Crew crew;
    crew.addKernel(program, "", teams.jobs, plan.gpu, /*persistent=*/false);
    auto slot = tile::SharedType::get(b.getContext(), input.piece / input.line, input.line,
                                      b.getF32Type(), 0);
    ring = contraction::addRing(b, Teams::kRingDepth, {slot});
    ring.setInFlight(plan.inFlight);
    job = tile::JobOp::create(b);
    auto everyRound = [&](void (Emitter::*work)(Value)) {
      emitLoop(b, teams.rounds, {}, [&](Value round, ValueRange) {
        (this->*work)(round);
        return Values();
      });
    };
    crew.emitRoles(
        b, [&] { everyRound(&Emitter::consume); }, [&] { everyRound(&Emitter::produce); });
  }

private:
  /// A piece that is in registers, or else still in its slot.
  struct Held {
    Value elements;
    Value slot;
  };

  int64_t positions() const { return input.piece / input.tapCount(); }
  /// What a CTA posts for each fold.
  int64_t words() const {
    return llvm::any_of(folds, [](FoldOp fold) { return fold.getNumResults() > 1; }) ? 2 : 1;
  }
  RankedTensorType tileOf(int64_t rows, int64_t columns) {
    return tile::tileType({rows, columns}, b.getF32Type(), layout);
  }
  Conditions isActive() const { return {teams.count - 1 - team, input.rows - 1 - row}; }

  void emitMailboxReset() {
    SmallVector<int64_t> shape{teams.rounds * std::ssize(folds), teams.jobs, words()};
    mailbox = FlatSymbolRefAttr::get(
        program.addScratch("mailbox", shape, b.getF32Type()).getSymNameAttr());
    program.addKernel("reset", ceilDiv(productOf(shape), kConsumerThreads), kConsumerWarps);
    auto type = tile::tileType(kConsumerThreads, b.getF32Type(),
                               tile::Layout::blocked(kConsumerThreads, 0, 1, kConsumerWarps));
    ElementEmitter emitter(program, {type, {}, {tile::JobOp::create(b)}});
    Value ones = arith::BitcastOp::create(b, type, emitter.constant(b.getI32IntegerAttr(-1)));
    emitter.store(
        ones, mailbox,
        delinearize(b.getAffineSymbolExpr(0) * kConsumerThreads + b.getAffineDimExpr(0), shape));
  }

  void produce(Value round) {
    emitLoop(b, teams.piecesPerMember, {}, [&](Value counter, ValueRange) {
      Values symbols{job, round, counter};
      AffineExpr number = member * teams.piecesPerMember + b.getAffineSymbolExpr(2);
      AffineExpr run = input.runStart.replaceDims({row, number.floorDiv(input.piecesPerRun())});
      int64_t lines = input.piece / input.line;
      AffineMap start = AffineMap::get(
          0, symbols.size(),
          {run, number % input.piecesPerRun() * lines, b.getAffineConstantExpr(0)}, b.getContext());
      Value source = ReadOp(input.foldRead).getSource();
      Value slot = tile::AcquireOp::create(b, ring, nullptr);
      tile::CopyOp::create(
          b, program.bufferOf(source).getSymName(),
          ArrayRef{elementsOf(source) / input.run, input.run / input.line, input.line},
          ArrayRef<int64_t>{input.run, input.line, 1}, 0, ArrayRef<int64_t>{1, lines, input.line},
          simplify(start, tile::rangesOf({}, symbols)), symbols, partOf(b, slot, 0));
      tile::PublishOp::create(b, slot);
      return Values();
    });
  }

  /// A piece as a tile with a row for each tap. Columns past the piece repeat it.
  Value readPiece(Value slot) {
    AffineExpr position = b.getAffineDimExpr(1);
    AffineExpr offset =
        input.placeInPiece.replace(position, position % positions()) + input.tapOffset;
    RankedTensorType type = tileOf(input.tapCount(), width);
    AffineMap map = AffineMap::get(
        2, 0, {offset.floorDiv(input.line) % (input.piece / input.line), offset % input.line},
        b.getContext());
    return tile::ReadOp::create(b, type, partOf(b, slot, 0),
                                simplify(map, Ranges::ofShape(type.getShape())), ValueRange());
  }

  AffineExpr pieceNumber(int64_t own) const { return member * teams.piecesPerMember + own; }

  /// Where a column of this CTA's piece `own` exists.
  Conditions isInPiece(int64_t own) {
    AffineExpr position = b.getAffineDimExpr(1);
    AffineExpr inRun = pieceNumber(own) % input.piecesPerRun() * positions() + position;
    return {positions() - 1 - position, input.run / input.tapCount() - 1 - inRun,
            input.piecesPerRow() - 1 - pieceNumber(own)};
  }

  /// The elements of a row in `count` pieces from `first` on.
  Value countElements(ElementEmitter &emitter, AffineExpr first, int64_t count, Type type) {
    Value end = arith::MinSIOp::create(
        b, emitter.index(input.elementsBefore(first + count), b.getI32Type()),
        emitter.constant(b.getI32IntegerAttr(static_cast<int32_t>(input.length))));
    Value elements =
        arith::SubIOp::create(b, end, emitter.index(input.elementsBefore(first), b.getI32Type()));
    return arith::SIToFPOp::create(b, tile::withElement(elements.getType(), type), elements);
  }

  Value reduce(Combiner combiner, Value tile) {
    return tile::ReduceOp::create(b, toTileCombiner(combiner), tile, ArrayRef<int64_t>{0, 1});
  }

  Value spread(Value one, RankedTensorType like) {
    return tile::BroadcastOp::create(b, tile::withElement(like, getElementTypeOrSelf(one)), one);
  }

  /// The tile's blocks, each of which gives a thread one vector.
  Values blocksOf(Value tile) {
    Values blocks;
    int64_t step = layout.block()[1];
    for (int64_t tap = 0; tap < input.tapCount(); ++tap)
      for (int64_t first = 0; first < width; first += step)
        blocks.push_back(tile::ExtractOp::create(b, tileOf(1, step), tile, {tap, first}));
    return blocks;
  }

  /// Takes the next piece from the ring, and gives its elements.
  Value takePiece(SmallVector<Held> &held) {
    int64_t registers = layout.registerCount({input.tapCount(), width});
    // Two slots stay free, or the next row could not start to load.
    int64_t inRegisters = std::max(std::min(plan.inRegisters, kRegistersForPieces / registers),
                                   teams.piecesPerMember - (Teams::kRingDepth - 2));
    Value slot = tile::TakeOp::create(b, ring);
    Value elements = readPiece(slot);
    bool staysInSlot = std::ssize(held) >= inRegisters;
    held.push_back(staysInSlot ? Held{nullptr, slot} : Held{elements, nullptr});
    if (!staysInSlot)
      tile::ReleaseOp::create(b, slot);
    return elements;
  }

  /// The fold's results over this CTA's pieces alone. The first fold takes them.
  Values foldOwnPieces(FoldOp fold, ElementEmitter &perRow, Value round, SmallVector<Held> &held) {
    RankedTensorType type = tileOf(input.tapCount(), width);
    bool isMoments = fold.getCombiner() == Combiner::Moments;
    Combiner combiner = isMoments ? Combiner::Sum : fold.getCombiner();
    TypedAttr identity = identityOf(combiner, b.getF32Type());
    Value total = tile::SplatOp::create(b, tileOf(1, layout.block()[1]),
                                        arith::ConstantOp::create(b, identity));
    Value squares = total;
    Value pivot;
    for (int64_t own = 0; own < teams.piecesPerMember; ++own) {
      Value elements = own == std::ssize(held) ? takePiece(held)
                       : held[own].slot        ? readPiece(held[own].slot)
                                               : held[own].elements;
      ElementEmitter emitter(program, {type, {}, {job, round}});
      for (ReadOp read : fold.getBody().getOps<ReadOp>())
        emitter.bind(read, isInternal(read) ? spread(perRow.tileOf(read), type) : elements);
      Value terms = emitter.evaluate(fold.getBody())[0];
      if (isMoments && own == 0)
        pivot = finiteOrZero(
            b, perRow,
            arith::DivFOp::create(b, reduce(combiner, emitter.zeroUnless(terms, isInPiece(0))),
                                  countElements(perRow, pieceNumber(0), 1, b.getF32Type())));
      if (isMoments)
        terms = arith::SubFOp::create(b, terms, spread(pivot, type));
      for (Value block : blocksOf(emitter.valueUnless(terms, isInPiece(own), identity))) {
        total = combine(b, combiner, total, block);
        if (isMoments)
          squares = math::FmaOp::create(b, block, block, squares);
      }
    }
    if (!isMoments)
      return {reduce(combiner, total)};

    Value count = countElements(perRow, pieceNumber(0), teams.piecesPerMember, b.getF32Type());
    Value shift = arith::DivFOp::create(b, reduce(combiner, total), count);
    Value square = arith::DivFOp::create(b, reduce(combiner, squares), count);
    Value variance = arith::SubFOp::create(b, square, arith::MulFOp::create(b, shift, shift));
    return {arith::AddFOp::create(b, pivot, shift),
            arith::MaximumFOp::create(b, variance, perRow.constant(b.getF32FloatAttr(0)))};
  }

  /// Gives every warp the parts of all CTAs, one tile for each of the fold's results.
  Values exchange(ValueRange parts, Value round) {
    auto typeOf = [&](int64_t rows, int64_t columns, const tile::Layout &own) {
      return tile::tileType({rows, columns}, b.getF32Type(), own);
    };
    RankedTensorType sent = typeOf(1, words(), layout.without({0, 1}));
    ElementEmitter emitter(program, {sent});
    Value message = spread(parts[0], sent);
    if (parts.size() > 1)
      message = arith::SelectOp::create(b, emitter.inside(-b.getAffineDimExpr(1)), message,
                                        spread(parts[1], sent));

    // Each thread polls one word.
    auto polled = tile::Layout::blocked({teams.jobs, words()}, {1, 0}, 1, kConsumerWarps);
    Value all = tile::ExchangeOp::create(b, typeOf(teams.jobs, words(), polled), message, 0,
                                         mailbox, round);
    auto inEachWarp = tile::Layout::blocked({teams.jobs, 1}, {0, 1}, 1, 1);
    inEachWarp.warps.resize(polled.warps.size());
    all = tile::ConvertOp::create(b, typeOf(teams.jobs, words(), inEachWarp), all);
    Values columns;
    for (int64_t word = 0; word < words(); ++word)
      columns.push_back(
          tile::ExtractOp::create(b, typeOf(teams.jobs, 1, inEachWarp), all, {0, word}));
    return columns;
  }

  /// The fold's results from the parts of this CTA's team. All members merge in the same order.
  Values merge(FoldOp fold, ValueRange parts, Value round) {
    auto type = cast<RankedTensorType>(parts[0].getType());
    ElementEmitter emitter(program, {type, {}, {job, round}});
    AffineExpr peer = b.getAffineDimExpr(0) - team * teams.members;
    Conditions isInTeam{peer, teams.members - 1 - peer};
    if (fold.getCombiner() != Combiner::Moments)
      return {reduce(
          fold.getCombiner(),
          emitter.valueUnless(parts[0], isInTeam, identityOf(fold.getCombiner(), b.getF32Type())))};

    Type f64 = b.getF64Type();
    Value weights = arith::MulFOp::create(
        b,
        countElements(emitter, b.getAffineDimExpr(0) % teams.members * teams.piecesPerMember,
                      teams.piecesPerMember, f64),
        emitter.constant(b.getF64FloatAttr(1 / static_cast<double>(input.length))));
    auto average = [&](Value values) {
      return reduce(Combiner::Sum,
                    emitter.zeroUnless(arith::MulFOp::create(b, weights, values), isInTeam));
    };
    Value means = convertFloat(b, parts[0], f64);
    Value mean = average(means);
    Value distance = arith::SubFOp::create(b, means, spread(mean, type));
    Value variance =
        average(math::FmaOp::create(b, distance, distance, convertFloat(b, parts[1], f64)));
    return {convertFloat(b, mean, b.getF32Type()), convertFloat(b, variance, b.getF32Type())};
  }

  bool isPerRow(Value tensor) { return extentsOf(tensor).size() == rowShape.size(); }

  /// The reads that are the same along a row, in all of the region's maps.
  SmallVector<ReadOp> readsPerRow() {
    SmallVector<ReadOp> reads;
    unsigned alongRow = rowShape.size();
    plan.region.op().walk([&](ReadOp read) {
      bool isSame = isInternal(read)
                        ? isPerRow(read.getSource())
                        : read.getSymbols().empty() && !read.getMap().isFunctionOfDim(alongRow);
      if (isSame && !isa<FoldOp>(read->getParentOp()) && !llvm::is_contained(input.taps, read))
        reads.push_back(read);
    });
    return reads;
  }

  void finishPiece(int64_t own, Value elements, ElementEmitter &perRow, Value round) {
    RankedTensorType type = tileOf(1, width);
    SmallVector<AffineExpr> indices = delinearize(row, rowShape);
    indices.push_back(
        pieceNumber(own).floorDiv(input.piecesPerRun()) * (input.run / input.tapCount()) +
        pieceNumber(own) % input.piecesPerRun() * positions() + b.getAffineDimExpr(1));
    ElementEmitter emitter(program, {type, indices, {job, round}});
    for (ReadOp read : readsPerRow())
      emitter.bind(read, spread(perRow.tileOf(read), type));
    for (int64_t tap = 0; tap < input.tapCount(); ++tap)
      emitter.bind(ReadOp(input.taps[tap]), tile::ExtractOp::create(b, type, elements, {tap, 0}));
    Conditions exists = isInPiece(own);
    exists.append(isActive());
    for (const KernelRegion::Output &output : plan.region.outputs())
      if (!isPerRow(output.value))
        emitter.store(output, exists);
  }

  void consume(Value round) {
    ElementEmitter perRow(
        program,
        {tile::reducedType(tileOf(1, width), {0, 1}), delinearize(row, rowShape), {job, round}});
    // Later, these loads would wait behind the ring's.
    for (ReadOp read : readsPerRow())
      if (!isInternal(read))
        perRow.tileOf(read);

    SmallVector<Held> held;
    for (auto [number, fold] : llvm::enumerate(folds)) {
      Values results = foldOwnPieces(fold, perRow, round, held);
      if (teams.members > 1) {
        AffineExpr meeting = b.getAffineSymbolExpr(0) * std::ssize(folds) + number;
        results = merge(fold, exchange(results, applyExpr(b, meeting, round)), round);
      }
      for (auto [result, tile] : llvm::zip(fold.getResults(), results))
        perRow.bind(result, tile);
    }

    // The slots go first, so that the ring can use them again.
    for (auto [own, piece] : llvm::enumerate(held)) {
      if (!piece.slot)
        continue;
      Value elements = readPiece(piece.slot);
      tile::ReleaseOp::create(b, piece.slot);
      finishPiece(static_cast<int64_t>(own), elements, perRow, round);
    }
    for (auto [own, piece] : llvm::enumerate(held))
      if (!piece.slot)
        finishPiece(static_cast<int64_t>(own), piece.elements, perRow, round);

    Conditions storesRow = isActive();
    storesRow.push_back(-member);
    for (const KernelRegion::Output &output : plan.region.outputs())
      if (isPerRow(output.value))
        perRow.store(output, storesRow);
  }

  const ResidentPlan &plan;
  const Residence &input;
  const Teams &teams;
  TileProgram &program;
  ImplicitLocOpBuilder &b;
  SmallVector<FoldOp> folds;
  ArrayRef<int64_t> rowShape;
  tile::Layout layout;
  /// A piece's positions, rounded up to whole blocks.
  int64_t width = 0;
  /// Symbol 0 is the job, and symbol 1 the round.
  AffineExpr team;
  AffineExpr member;
  AffineExpr row;
  FlatSymbolRefAttr mailbox;
  tile::RingOp ring;
  Value job;
};

void ResidentPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

bool accepts(const KernelRegion &region) { return region.kind() == RegionKind::Resident; }

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  auto fold = cast<FoldOp>(region.mainOps()[0]);
  size_t rank = extentsOf(fold.getResult(0)).size() + 1;
  MapOp map = *llvm::find_if(region.op().getBody().getOps<MapOp>(),
                             [&](MapOp other) { return extentsOf(other).size() == rank; });
  std::optional<Residence> residence = Residence::find(fold, map, dimExprs(rank, map.getContext()));
  std::optional<Teams> teams = residence ? Teams::of(*residence, options.gpu) : std::nullopt;
  if (!teams) {
    (void)knobs.reject("its rows do not fit the card");
    return nullptr;
  }
  auto made = std::make_unique<ResidentPlan>(region, std::move(*residence), *teams, options.gpu);
  made->inRegisters =
      knobs.integer("in_registers", 8, {0, 4, 6, 8, 9, 10, 11, 12}, {8, 10, 11, 12});
  made->inFlight = knobs.integer("in_flight", 3, {1, 2, 3, 4, 6, 8, 14}, {2, 3, 4, 6});
  return made;
}

} // namespace

Fit fitResident(FoldOp fold, MapOp map, ArrayRef<AffineExpr> mapIndices, const Gpu &gpu) {
  std::optional<Residence> residence = Residence::find(fold, map, mapIndices);
  std::optional<Teams> teams = residence ? Teams::of(*residence, gpu) : std::nullopt;
  if (!teams)
    return Fit::None;
  // What L2 holds is cheap to read again. The reduce family cannot pool.
  bool isLarge = tensorBytesOf(residence->foldRead.getSource()) > gpu.l2Bytes &&
                 residence->length > (residence->tapCount() > 1 ? kRowInOneCta : kRowInOneCluster);
  return isLarge && teams->efficiency(*residence, gpu) >= kLeastEfficiency ? Fit::Good : Fit::Poor;
}

const Family residentFamily{"resident", accepts, plan};

} // namespace kix
