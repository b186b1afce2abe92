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
constexpr double kLeastEfficiency = 0.6;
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
    int64_t vector = std::gcd(std::gcd(input.piecePositions, input.runPositions),
                              4 / std::gcd<int64_t>(stencil ? stencil->taps.back() : 1, 4));
    tapsType = tileOf(input.tapCount(), input.piecePositions, input.isAligned ? vector : 1);
    termsType = input.tapsCoverRun() ? tapsType : tileOf(1, input.lines * input.line, 4);

    // Two slots stay free, or the next row could not start to load.
    int64_t registers = tile::layoutOf(tapsType).registerCount(tapsType.getShape());
    int64_t held = std::min(teams.piecesPerMember, Teams::kMostPieces);
    inRegisters = std::min({plan.inRegisters, kRegistersForPieces / registers, held});
    inRegisters = std::max(inRegisters, held - (Teams::kRingDepth - 2));
    // A slot that is held would stop the ring before a second fold has all its pieces.
    inSlots = held < teams.piecesPerMember && folds.size() > 1 ? 0 : held - inRegisters;
    passing = teams.piecesPerMember - inRegisters - inSlots;

    AffineExpr number = b.getAffineSymbolExpr(0);
    team = number.floorDiv(teams.members);
    member = number % teams.members;
    row = b.getAffineSymbolExpr(1) * teams.count + team;
  }

  void emit() {
    sortReads();
    if (teams.members > 1)
      emitMailboxReset();
    contraction::Crew crew;
    crew.addKernel(program, "", teams.jobs, plan.gpu, /*persistent=*/false);
    auto slot = tile::SharedType::get(b.getContext(), input.lines, input.line, b.getF32Type(), 0);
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
  /// One of this CTA's pieces. The symbols are the job, the round and maybe a loop's counter.
  struct Piece {
    AffineExpr number;
    Values symbols;
    /// Its taps are in registers, or else it is still in its slot.
    Value taps;
    Value slot;
  };

  Piece pieceAt(int64_t own, Value round) const {
    return {member * teams.piecesPerMember + own, {job, round}};
  }

  /// Visits `count` pieces from number `first` on, or backwards, and threads values through.
  Values forEachPiece(int64_t first, int64_t count, bool backwards, Value round, ValueRange carried,
                      function_ref<Values(Piece, ValueRange)> visit) {
    if (count == 0)
      return carried;
    return emitLoop(b, count, carried,
                    [&](Value counter, ValueRange sofar) {
                      Piece piece = pieceAt(first, round);
                      AffineExpr step = b.getAffineSymbolExpr(piece.symbols.size());
                      piece.number = piece.number + (backwards ? count - 1 - step : step);
                      piece.symbols.push_back(counter);
                      return visit(piece, sofar);
                    })
        .getResults();
  }

  /// What a CTA posts for each fold.
  int64_t words() const {
    return llvm::any_of(folds, [](FoldOp fold) { return fold.getNumResults() > 1; }) ? 2 : 1;
  }
  /// With whole blocks of columns.
  RankedTensorType tileOf(int64_t rows, int64_t columns, int64_t vector) {
    int64_t block = kConsumerThreads * vector;
    return tile::tileType({rows, ceilDiv(columns, block) * block}, b.getF32Type(),
                          tile::Layout::blocked({1, block}, {1, 0}, vector, kConsumerWarps));
  }
  RankedTensorType perRowType() const { return tile::reducedType(tapsType, {0, 1}); }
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

  void load(const Piece &piece) {
    Value source = ReadOp(input.foldRead).getSource();
    Value slot = tile::AcquireOp::create(b, ring, nullptr);
    auto copy = [&](ArrayRef<int64_t> shape, ArrayRef<int64_t> strides, ArrayRef<int64_t> box,
                    ArrayRef<AffineExpr> start, ValueRange symbols, Value target) {
      AffineMap map = AffineMap::get(0, symbols.size(), start, b.getContext());
      tile::CopyOp::create(b, program.bufferOf(source).getSymName(), shape, strides, 0, box,
                           simplify(map, tile::rangesOf({}, symbols)), symbols, target);
    };
    AffineExpr start = input.startOf(row, piece.number);
    Value part = partOf(b, slot, 0);
    if (input.isOneBox) {
      copy({elementsOf(source) / input.line, input.line}, {input.line, 1},
           {input.lines, input.line}, {start.floorDiv(input.line), b.getAffineConstantExpr(0)},
           piece.symbols, part);
    } else {
      Value quad = applyExpr(b, start.floorDiv(4), piece.symbols);
      auto type = tile::SharedType::get(b.getContext(), 1, input.line, b.getF32Type(), 0);
      for (int64_t line = 0; line < input.lines; ++line)
        copy(elementsOf(source), 1, input.line, b.getAffineSymbolExpr(0) * 4 + line * input.line,
             quad, tile::SliceOp::create(b, type, part, line, 0));
    }
    tile::PublishOp::create(b, slot);
  }

  void produce(Value round) {
    auto visit = [&](const Piece &piece, ValueRange) {
      load(piece);
      return Values();
    };
    forEachPiece(0, teams.piecesPerMember, /*backwards=*/false, round, {}, visit);
    for (size_t pass = 1; pass <= folds.size(); ++pass)
      forEachPiece(inRegisters, passing, goesBackwards(pass), round, {}, visit);
  }

  /// Each pass over the pieces that are not held starts with those most likely to be in L2.
  static bool goesBackwards(size_t pass) { return pass % 2 == 1; }

  /// How far into its slot a piece starts.
  AffineExpr shiftOf(const Piece &piece) {
    return input.isAligned ? b.getAffineConstantExpr(0) : input.startOf(row, piece.number) % 4;
  }

  Value readSlot(RankedTensorType type, Value slot, AffineExpr offset, ValueRange symbols) {
    AffineMap map = AffineMap::get(2, symbols.size(),
                                   {offset.floorDiv(input.line) % input.lines, offset % input.line},
                                   b.getContext());
    return tile::ReadOp::create(b, type, partOf(b, slot, 0),
                                simplify(map, tile::rangesOf(type.getShape(), symbols)), symbols);
  }

  /// A tile with a row for each tap. Columns past the piece repeat it.
  Value tapsOf(const Piece &piece) {
    if (piece.taps)
      return piece.taps;
    AffineExpr position = b.getAffineDimExpr(1);
    AffineExpr offset =
        input.placeInPiece.replace(position, position % input.piecePositions) + input.tapOffset;
    if (input.isAligned)
      return readSlot(tapsType, piece.slot, offset, {});
    return readSlot(tapsType, piece.slot, offset + b.getAffineSymbolExpr(0),
                    applyExpr(b, shiftOf(piece), piece.symbols));
  }

  /// Where a column of the piece's taps exists.
  Conditions isPosition(const Piece &piece) {
    AffineExpr position = b.getAffineDimExpr(1);
    AffineExpr inRun = piece.number % input.piecesPerRun() * input.piecePositions + position;
    return {input.piecePositions - 1 - position, input.runPositions - 1 - inRun,
            input.piecesPerRow() - 1 - piece.number};
  }

  /// Where a column of the piece's terms exists. They are its taps, or else its whole slot.
  Conditions isTerm(const Piece &piece) {
    if (input.tapsCoverRun())
      return isPosition(piece);
    AffineExpr element = b.getAffineDimExpr(1) - shiftOf(piece);
    AffineExpr inRun = piece.number % input.piecesPerRun() * input.piece + element;
    return {element, input.piece - 1 - element, input.run - 1 - inRun,
            input.piecesPerRow() - 1 - piece.number};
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

  RankedTensorType blockType() const {
    return termsType.clone({1, tile::layoutOf(termsType).block()[1]});
  }

  /// A total over one row, in the layout that all values of a row have.
  Value totalOf(Combiner combiner, Value tile) {
    return tile::RelabelOp::create(b, perRowType(), reduce(combiner, tile));
  }

  Value spreadOverTerms(Value one) {
    Type type = tile::withElement(tile::reducedType(termsType, {0, 1}), getElementTypeOrSelf(one));
    return spread(tile::RelabelOp::create(b, type, one), termsType);
  }

  /// Adds a piece to each thread's total, and for moments to its squares. Moments are taken about
  /// `pivot`, which the first piece sets. A piece that is `kept` leaves its slot for registers.
  Values addPiece(FoldOp fold, Piece &piece, bool kept, ElementEmitter &perRow, Value &pivot,
                  Values totals) {
    bool isMoments = fold.getCombiner() == Combiner::Moments;
    Combiner combiner = isMoments ? Combiner::Sum : fold.getCombiner();
    if (kept)
      piece.taps = tapsOf(piece);
    Value elements = input.tapsCoverRun()
                         ? tapsOf(piece)
                         : readSlot(termsType, piece.slot, b.getAffineDimExpr(1), {});
    if (kept && piece.slot)
      tile::ReleaseOp::create(b, std::exchange(piece.slot, nullptr));

    ElementEmitter emitter(program, {termsType, {}, piece.symbols});
    for (ReadOp read : fold.getBody().getOps<ReadOp>())
      emitter.bind(read, isInternal(read) ? spreadOverTerms(perRow.tileOf(read)) : elements);
    Value terms = emitter.evaluate(fold.getBody())[0];
    if (isMoments && !pivot)
      pivot = finiteOrZero(
          b, perRow,
          arith::DivFOp::create(b, totalOf(combiner, emitter.zeroUnless(terms, isTerm(piece))),
                                countElements(perRow, piece.number, 1, b.getF32Type())));
    if (isMoments)
      terms = arith::SubFOp::create(b, terms, spreadOverTerms(pivot));
    terms = emitter.valueUnless(terms, isTerm(piece), identityOf(combiner, b.getF32Type()));
    for (int64_t tap = 0; tap < termsType.getDimSize(0); ++tap) {
      for (int64_t first = 0; first < termsType.getDimSize(1); first += blockType().getDimSize(1)) {
        Value block = tile::ExtractOp::create(b, blockType(), terms, {tap, first});
        totals[0] = combine(b, combiner, totals[0], block);
        if (isMoments)
          totals[1] = math::FmaOp::create(b, block, block, totals[1]);
      }
    }
    return totals;
  }

  /// The results of fold number `pass` over this CTA's pieces alone. The first takes the `held`
  /// ones.
  Values foldOwnPieces(size_t pass, ElementEmitter &perRow, Value round, SmallVector<Piece> &held) {
    FoldOp fold = folds[pass];
    bool isMoments = fold.getCombiner() == Combiner::Moments;
    Combiner combiner = isMoments ? Combiner::Sum : fold.getCombiner();
    Value identity = arith::ConstantOp::create(b, identityOf(combiner, b.getF32Type()));
    Values totals(fold.getNumResults(), tile::SplatOp::create(b, blockType(), identity));
    Value pivot;
    auto addHeld = [&](int64_t place, int64_t own) {
      if (pass == 0)
        held.emplace_back(pieceAt(own, round)).slot = tile::TakeOp::create(b, ring);
      totals = addPiece(fold, held[place], place < inRegisters, perRow, pivot, totals);
    };
    for (int64_t place = 0; place < inRegisters; ++place)
      addHeld(place, place);
    totals = forEachPiece(inRegisters, passing, goesBackwards(pass), round, totals,
                          [&](Piece piece, ValueRange sofar) {
                            piece.slot = tile::TakeOp::create(b, ring);
                            Values next = addPiece(fold, piece, false, perRow, pivot, sofar);
                            tile::ReleaseOp::create(b, piece.slot);
                            return next;
                          });
    for (int64_t place = inRegisters; place < inRegisters + inSlots; ++place)
      addHeld(place, place + passing);
    if (!isMoments)
      return {totalOf(combiner, totals[0])};

    Value count =
        countElements(perRow, pieceAt(0, round).number, teams.piecesPerMember, b.getF32Type());
    Value shift = arith::DivFOp::create(b, totalOf(combiner, totals[0]), count);
    Value square = arith::DivFOp::create(b, totalOf(combiner, totals[1]), count);
    Value variance = arith::SubFOp::create(b, square, arith::MulFOp::create(b, shift, shift));
    return {arith::AddFOp::create(b, pivot, shift),
            arith::MaximumFOp::create(b, variance, perRow.constant(b.getF32FloatAttr(0)))};
  }

  /// Gives every warp the parts of all CTAs, one tile for each of the fold's results.
  Values exchange(ValueRange parts, Value round) {
    auto typeOf = [&](int64_t rows, int64_t columns, const tile::Layout &own) {
      return tile::tileType({rows, columns}, b.getF32Type(), own);
    };
    RankedTensorType sent = typeOf(1, words(), tile::layoutOf(perRowType()));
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

  void sortReads() {
    SmallVector<AffineExpr> frame = dimExprs(rowShape.size() + 1, b.getContext());
    for (MapOp map : plan.region.op().getOps<MapOp>()) {
      for (ReadOp read : map.getBody().getOps<ReadOp>()) {
        if (llvm::is_contained(input.taps, read))
          continue;
        if (isInternal(read)
                ? isPerRow(read.getSource())
                : read.getSymbols().empty() && !read.getMap().isFunctionOfDim(rowShape.size()))
          readsPerRow.push_back(read);
        else if (!isInternal(read) && !isPerRow(map) && input.isSameInRun(read, rowShape, frame))
          readsPerRun.push_back(read);
      }
    }
  }

  void finishPiece(const Piece &piece, ElementEmitter &perRow) {
    Value taps = tapsOf(piece);
    if (piece.slot)
      tile::ReleaseOp::create(b, piece.slot);
    RankedTensorType type = tapsType.clone({1, tapsType.getDimSize(1)});
    SmallVector<AffineExpr> indices = delinearize(row, rowShape);
    indices.push_back(piece.number.floorDiv(input.piecesPerRun()) * input.runPositions);
    ElementEmitter perRun(program, {perRowType(), indices, piece.symbols});
    indices.back() = indices.back() + piece.number % input.piecesPerRun() * input.piecePositions +
                     b.getAffineDimExpr(1);
    ElementEmitter emitter(program, {type, indices, piece.symbols});
    for (ReadOp read : readsPerRow)
      emitter.bind(read, spread(perRow.tileOf(read), type));
    for (ReadOp read : readsPerRun)
      emitter.bind(read, spread(perRun.tileOf(read), type));
    for (int64_t tap = 0; tap < input.tapCount(); ++tap)
      emitter.bind(ReadOp(input.taps[tap]), tile::ExtractOp::create(b, type, taps, {tap, 0}));
    Conditions exists = isPosition(piece);
    exists.append(isActive());
    for (const KernelRegion::Output &output : plan.region.outputs())
      if (!isPerRow(output.value))
        emitter.store(output, exists);
  }

  void consume(Value round) {
    ElementEmitter perRow(program, {perRowType(), delinearize(row, rowShape), {job, round}});
    // Later, these loads would wait behind the ring's.
    for (ReadOp read : readsPerRow)
      if (!isInternal(read))
        perRow.tileOf(read);

    SmallVector<Piece> held;
    for (auto [number, fold] : llvm::enumerate(folds)) {
      Values results = foldOwnPieces(number, perRow, round, held);
      if (teams.members > 1) {
        AffineExpr meeting = b.getAffineSymbolExpr(0) * std::ssize(folds) + number;
        results = merge(fold, exchange(results, applyExpr(b, meeting, round)), round);
      }
      for (auto [result, tile] : llvm::zip(fold.getResults(), results))
        perRow.bind(result, tile);
    }

    for (ReadOp read : readsPerRow)
      perRow.tileOf(read);

    // The registers go last, so that the ring is busy meanwhile.
    for (const Piece &piece : llvm::drop_begin(held, inRegisters))
      finishPiece(piece, perRow);
    forEachPiece(inRegisters, passing, goesBackwards(folds.size()), round, {},
                 [&](Piece piece, ValueRange) {
                   piece.slot = tile::TakeOp::create(b, ring);
                   finishPiece(piece, perRow);
                   return Values();
                 });
    for (const Piece &piece : ArrayRef(held).take_front(inRegisters))
      finishPiece(piece, perRow);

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
  /// The maps' reads that are the same along a row, and along a run.
  SmallVector<ReadOp> readsPerRow;
  SmallVector<ReadOp> readsPerRun;
  /// A piece as the map reads it, and as the folds do.
  RankedTensorType tapsType;
  RankedTensorType termsType;
  /// A member's pieces, in this order: those in registers, those that only pass through the ring
  /// and are read again, and those that stay in their slots.
  int64_t inRegisters = 0;
  int64_t passing = 0;
  int64_t inSlots = 0;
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
  if (!residence) {
    (void)knobs.reject("its map does not read the rows in the order of memory");
    return nullptr;
  }
  auto made = std::make_unique<ResidentPlan>(region, *residence, Teams::of(*residence, options.gpu),
                                             options.gpu);
  made->inRegisters = knobs.integer("in_registers", 9, {4, 6, 8, 9, 10, 11, 12}, {8, 10, 11, 12});
  // About 64 KiB.
  made->inFlight = knobs.integer("in_flight", residence->piece > 3000 ? 4 : 6,
                                 {1, 2, 3, 4, 6, 8, 14}, {2, 3, 4, 6});
  return made;
}

} // namespace

Fit fitResident(FoldOp fold, MapOp map, ArrayRef<AffineExpr> mapIndices, const Gpu &gpu) {
  std::optional<Residence> residence = Residence::find(fold, map, mapIndices);
  if (!residence)
    return Fit::None;
  // What L2 holds is cheap to read again. The reduce family cannot pool.
  bool isLarge = tensorBytesOf(residence->foldRead.getSource()) > gpu.l2Bytes &&
                 residence->length > (residence->tapCount() > 1 ? kRowInOneCta : kRowInOneCluster);
  return isLarge && Teams::of(*residence, gpu).efficiency(*residence, gpu) >= kLeastEfficiency
             ? Fit::Good
             : Fit::Poor;
}

const Family residentFamily{"resident", accepts, plan};

} // namespace kix
