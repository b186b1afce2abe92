// The kernel that packs the weights in the order in which the products take them.
#include "Emitter.h"

#include "../Contraction/Packing.h"

using namespace mlir;

namespace kix::convolution {
namespace {

constexpr int64_t kPackWarps = 4;

/// A tile is a few rows by a few stages of one product. The products follow each other, so that
/// they find a row's other taps in L1.
class Packer {
public:
  Packer(TileProgram &program, const Filters &filters, tile::Arithmetic arithmetic,
         const PackedWeights &packed)
      : program(program), b(program.builder()), filters(filters), geometry(filters.geometry),
        arithmetic(arithmetic), packed(packed) {}

  void emit(tile::BufferOp counter) {
    // A scale needs its whole row. Without one, each stage is a job of its own.
    int64_t pieces = kPackWarps * tile::kWarpSize / filters.pieceWidth;
    stagesAtOnce = filters.scales ? std::min(ceilToPowerOfTwo(filters.stagesPerJob), pieces) : 1;
    int64_t trips = ceilDiv(filters.stagesPerJob, stagesAtOnce);
    SmallVector<int64_t> shape{pieces / stagesAtOnce, stagesAtOnce, filters.pieceWidth};
    type = tile::tileType(shape, b.getF32Type(),
                          tile::Layout::blocked(shape, {2, 1, 0}, 1, kPackWarps));
    SmallVector<int64_t> jobs{geometry.groups.size(), filters.jobsPerPlace,
                              filters.blockRows / shape[0], filters.scales ? 1 : trips};
    program.addKernel("pack_weights", productOf(jobs), kPackWarps);
    job = tile::JobOp::create(b);
    at = delinearize(b.getAffineSymbolExpr(0), jobs);
    row = at[2] * shape[0] + b.getAffineDimExpr(0);

    Values none(filters.blocks, Value());
    if (!filters.scales || trips == 1) {
      Value trip = contraction::applyExpr(b, at[3], job);
      Values weights = evaluate(trip);
      store(trip, weights, filters.scales ? findScales(largestIn(weights, none)) : none);
    } else {
      Values zeros(filters.blocks, contraction::zeroTile(b, type));
      Values scales =
          findScales(contraction::emitLoop(b, trips, zeros, [&](Value trip, ValueRange largest) {
                       return largestIn(evaluate(trip), largest);
                     }).getResults());
      contraction::emitLoop(b, trips, {}, [&](Value trip, ValueRange) {
        store(trip, evaluate(trip), scales);
        return Values();
      });
    }
    if (!counter)
      return;
    // The index leaves the counter in all but one thread.
    ElementEmitter emitter(program, {type, {}, {job}});
    emitter.store(emitter.constant(b.getI32IntegerAttr(0)), SymbolRefAttr::get(counter),
                  {b.getAffineSymbolExpr(0) + b.getAffineDimExpr(0) + b.getAffineDimExpr(1) +
                   b.getAffineDimExpr(2)});
  }

private:
  AffineExpr stage() { return b.getAffineSymbolExpr(1) * stagesAtOnce + b.getAffineDimExpr(1); }

  void placeWeights(Placement &placement, const Product &product, const Indices &part,
                    const FilterRow &row, const SlotElement &element) const {
    AffineExpr channel =
        part.back() * filters.channels + FilterRow::channelAt(filters, row.eight, row.inEight);
    geometry.outputChannels.place(placement.indices, channel);
    geometry.inputChannels.place(placement.indices, element.channel);
    placement.mask = element.exists;
    placement.mask.append({geometry.outputChannels.size() - 1 - channel,
                           filters.x().tilePhases - 1 - row.phases.back()});
    for (auto [number, along] : llvm::enumerate(filters.axes)) {
      const Axis &axis = *along.axis;
      int64_t shift = &along == &filters.x()   ? product.shiftX
                      : &along == &filters.y() ? product.shiftY
                                               : 0;
      AffineExpr phase = part[number] + row.phases[number];
      AffineExpr tap = element.copies[number] + shift * along.period - phase.floorDiv(axis.phases);
      axis.placeWeight(placement.indices, phase % axis.phases, tap);
      placement.mask.append({tap, axis.taps - 1 - tap});
    }
  }

  /// A tile for each product.
  Values evaluate(Value trip) {
    return llvm::map_to_vector(filters.products, [&](const Product &product) {
      Placement placement{type, contraction::originOf(*geometry.weights), {job, trip}};
      geometry.groups.place(placement.indices, at[0]);
      placeWeights(placement, product, delinearize(at[1], filters.jobShape()),
                   FilterRow(filters, product.block * filters.blockRows + row),
                   SlotElement(filters, stage(),
                               product.piece * filters.pieceWidth + b.getAffineDimExpr(2)));
      ElementEmitter emitter(program, placement);
      Value weights = emitter.evaluate(*geometry.weights)[0];
      return weights.getDefiningOp<tile::LoadOp>() ? weights
                                                   : emitter.zeroUnless(weights, placement.mask);
    });
  }

  /// A tile for each block.
  Values largestIn(ValueRange weights, Values largest) {
    for (auto [product, values] : llvm::zip(filters.products, weights)) {
      Value magnitude = math::AbsFOp::create(b, values);
      Value &own = largest[product.block];
      own = own ? arith::MaximumFOp::create(b, own, magnitude) : magnitude;
    }
    return largest;
  }

  /// Stores their inverses.
  Values findScales(ValueRange largest) {
    Values scales;
    for (int64_t block = 0; block < filters.blocks; ++block) {
      auto [scale, inverse] =
          contraction::scalesFor(b, tile::ReduceOp::create(b, tile::Combiner::Max, largest[block],
                                                           ArrayRef<int64_t>{1, 2}));
      ElementEmitter(program, {cast<RankedTensorType>(inverse.getType()), {}, {job}})
          .store(inverse, SymbolRefAttr::get(packed.inverses),
                 {at[0], at[1], block * filters.blockRows + row});
      scales.push_back(tile::BroadcastOp::create(b, type, scale));
    }
    return scales;
  }

  void store(Value trip, ValueRange weights, ArrayRef<Value> scales) {
    Values pieces;
    for (auto [product, values] : llvm::zip(filters.products, weights))
      llvm::append_range(
          pieces, tile::SplitOp::create(b, arithmetic,
                                        contraction::multiply(b, values, scales[product.block]))
                      .getResults());
    pieces.resize(filters.lines * filters.piecesPerLine, pieces.back());
    ElementEmitter emitter(program, {type, {}, {job, trip}, {filters.stagesPerJob - 1 - stage()}});
    for (int64_t number = 0; number < std::ssize(pieces); ++number)
      emitter.store(pieces[number], SymbolRefAttr::get(packed.lines),
                    {PackedWeights::firstLine(filters, at[0], at[1], stage()) +
                         number / filters.piecesPerLine,
                     row,
                     number % filters.piecesPerLine * filters.pieceWidth + b.getAffineDimExpr(2)});
  }

  TileProgram &program;
  Builder &b;
  const Filters &filters;
  const Geometry &geometry;
  tile::Arithmetic arithmetic;
  const PackedWeights &packed;
  int64_t stagesAtOnce = 1;
  RankedTensorType type;
  Value job;
  /// The group, the part, the rows and the stages of this job.
  Indices at;
  AffineExpr row;
};

} // namespace

AffineExpr PackedWeights::firstLine(const Filters &filters, AffineExpr group, AffineExpr part,
                                    AffineExpr stage) {
  return ((group * filters.jobsPerPlace + part) * filters.stagesPerJob + stage) * filters.lines;
}

PackedWeights packWeights(TileProgram &program, const Filters &filters, tile::Arithmetic arithmetic,
                          tile::BufferOp counter) {
  Builder &b = program.builder();
  int64_t groups = filters.geometry.groups.size();
  PackedWeights packed{
      program.addScratch("weights",
                         {groups * filters.jobsPerPlace * filters.stagesPerJob * filters.lines,
                          filters.blockRows, filters.piecesPerLine * filters.pieceWidth},
                         tile::termType(arithmetic, b.getContext()))};
  if (filters.scales)
    packed.inverses = program.addScratch(
        "weight_scales", {groups, filters.jobsPerPlace, filters.blocks * filters.blockRows},
        b.getF32Type());
  Packer(program, filters, arithmetic, packed).emit(counter);
  return packed;
}

} // namespace kix::convolution
