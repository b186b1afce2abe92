// Loads and stores: addresses, masks and vector widths from affine maps.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kMaxVectorBytes = 16;

/// ".global.v4.b32"
std::string accessSuffix(const Array &array, int64_t bytes) {
  std::string space = array.base.getType().isInteger(64) ? ".global" : ".shared";
  return bytes <= 4 ? concat(space, ".b", bytes * 8) : concat(space, ".v", bytes / 4, ".b32");
}

} // namespace

std::vector<VectorAccess> formVectors(ArrayRef<ElementAddress> addresses, int64_t elementBytes) {
  struct Row {
    Conditions conditions;
    std::map<int64_t, SmallVector<size_t, 1>> registersAt;
  };
  llvm::MapVector<std::pair<AffineExpr, IntegerSet>, Row> rows;
  for (auto [number, address] : llvm::enumerate(addresses)) {
    if (!address.offset)
      continue;
    LinearForm form = LinearForm::of(address.offset);
    Row &row = rows[{form.variablePart(address.offset.getContext()),
                     toIntegerSet(address.conditions, 0, 0)}];
    row.conditions = address.conditions;
    row.registersAt[form.constant].push_back(number);
  }

  std::vector<VectorAccess> accesses;
  for (auto &[key, row] : rows) {
    int64_t step = LinearForm::of(key.first).step();
    while (!row.registersAt.empty()) {
      int64_t first = row.registersAt.begin()->first;
      int64_t width = std::gcd(std::gcd(step, first), kMaxVectorBytes / elementBytes);
      for (int64_t next = 1; next < width; ++next)
        if (!row.registersAt.contains(first + next))
          width = static_cast<int64_t>(llvm::bit_floor<uint64_t>(next));
      VectorAccess &access = accesses.emplace_back(key.first + first, row.conditions);
      for (int64_t next = 0; next < width; ++next)
        access.registers.push_back(row.registersAt.extract(first + next).mapped());
    }
  }
  return accesses;
}

std::string vectorOperand(ArrayRef<std::string> words) {
  return words.size() == 1 ? words[0] : "{" + llvm::join(words, ", ") + "}";
}

AffineExpr SharedMatrix::offsetOf(AffineExpr inRow, AffineExpr inColumn) const {
  int64_t panel = whole.panelColumns();
  AffineExpr wholeColumn = inColumn + column;
  return wholeColumn.floorDiv(panel) * (whole.getRows() * panel) + (inRow + row) * panel +
         wholeColumn % panel;
}

int64_t SharedMatrix::byteOffsetOf(int64_t inRow, int64_t inColumn) const {
  auto place = getAffineConstantExprs({inRow, inColumn}, whole.getContext());
  return cast<AffineConstantExpr>(offsetOf(place[0], place[1])).getValue() * whole.elementBytes();
}

/// The expressions are over the tile's coordinates and `symbols`, or without any, the builder's.
std::vector<ElementAddress> KernelLowering::locate(RankedTensorType type, AffineExpr offset,
                                                   ArrayRef<AffineExpr> conditions,
                                                   ValueRange symbols) {
  tile::Layout layout = tile::layoutOf(type);
  std::vector<tile::Coordinates> offsets = layout.registerOffsets(type.getShape());
  std::vector<ElementAddress> addresses(offsets.size());
  SmallVector<AffineExpr> thread = layout.threadOffsets(threadSymbol());

  // Most conditions hold across the whole tile, and need not be tried for each register.
  auto restated = [&](AffineExpr expr) { return restate(expr, symbols, layout.rank); };
  offset = simplify(restated(offset), b.ranges(type.getShape()));
  std::optional<Conditions> open =
      simplifyConditions(llvm::map_to_vector(conditions, restated), b.ranges(type.getShape()));
  if (!open)
    return addresses;

  for (auto [number, address] : llvm::enumerate(addresses)) {
    SmallVector<AffineExpr> dims;
    for (auto [ofThread, ofRegister] : llvm::zip(thread, offsets[number]))
      dims.push_back(ofThread + ofRegister);
    for (Value symbol : symbols)
      if (!symbol.getType().isIndex())
        dims.push_back(b.symbol(registers.at(symbol)[number], Interval::unknown()));
    auto here = [&](AffineExpr expr) { return expr.replaceDims(dims); };
    if (auto remaining = simplifyConditions(llvm::map_to_vector(*open, here), b.ranges()))
      address = {simplify(here(offset), b.ranges()), *remaining};
  }
  return addresses;
}

template <typename AccessOp>
std::pair<Array, std::vector<ElementAddress>>
KernelLowering::locateInBuffer(AccessOp op, RankedTensorType type) {
  ArrayRef<int64_t> shape = buffers.lookup<tile::BufferOp>(op.getBuffer()).getShape();
  ArrayRef<AffineExpr> place = op.getMap().getResults();
  Conditions conditions = insideShape(place, shape);
  if (IntegerSetAttr mask = op.getMaskAttr())
    conditions.append(conditionsOf(mask.getValue()));
  return {Array{bufferAddresses.at(op.getBufferAttr()), type.getElementType()},
          locate(type, linearize(place, shape, b.getContext()), conditions, op.getSymbols())};
}

/// A register and an immediate that add up to the address.
std::pair<Value, int64_t> KernelLowering::addressOf(const Array &array, AffineExpr offset) {
  LinearForm bytes;
  bytes.add(LinearForm::of(offset), tile::bytesOf(array.element));
  // The swizzle repeats every 8 rows, so whole periods can be added after it.
  int64_t period = array.swizzle * 8;
  int64_t immediate = period != 0 ? llvm::divideFloorSigned(bytes.constant, period) * period
                      : llvm::isInt<31>(bytes.constant) ? bytes.constant
                                                        : 0;
  bytes.constant -= immediate;
  AffineExpr rest = bytes.toExpr(b.getContext());
  Value address = b.reuse(array.base.getAsOpaquePointer(), rest.getAsOpaquePointer(), [&] {
    Value within = b.evaluate(rest, array.base.getType().getIntOrFloatBitWidth());
    if (array.swizzle != 0) {
      Value row = LLVM::LShrOp::create(b, within, b.integer(3));
      Value flip = LLVM::AndOp::create(b, row, b.integer(array.swizzle - 16));
      within = LLVM::XOrOp::create(b, within, flip);
    }
    return Value(LLVM::AddOp::create(b, array.base, within));
  });
  return {address, immediate};
}

Value KernelLowering::hasNoneOf(uint32_t threadBits) {
  if (threadBits == 0)
    return nullptr;
  Value bits = LLVM::AndOp::create(b, role.thread, b.integer(threadBits));
  return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, bits, b.integer(0));
}

Values KernelLowering::load(const Array &array, ArrayRef<ElementAddress> addresses) {
  Values elements(addresses.size(), arith::ConstantOp::create(b, b.getZeroAttr(array.element)));
  int64_t elementBytes = tile::bytesOf(array.element);
  for (const VectorAccess &access : formVectors(addresses, elementBytes)) {
    int64_t count = std::ssize(access.registers);
    int64_t bytes = count * elementBytes;
    Value mask = b.test(access.conditions);
    auto [address, immediate] = addressOf(array, access.offset);

    InlinePtx ptx;
    SmallVector<std::string> words;
    unsigned bits = bytes < 4 ? 16 : 32;
    for (int64_t loaded = 0; loaded < bytes; loaded += 4)
      words.push_back(mask ? ptx.update(b.integer(0, bits)) : ptx.result(b.getIntegerType(bits)));
    std::string guard = ptx.guard(mask);
    std::string text = concat(guard, "ld", accessSuffix(array, bytes), " ", vectorOperand(words),
                              ", [", ptx.input(address), "+", immediate, "];");
    for (auto [element, holders] :
         llvm::zip(b.unpackWords(ptx.emit(b, text), array.element, count), access.registers))
      for (size_t holder : holders)
        elements[holder] = element;
  }
  return elements;
}

/// Threads with any of `idleThreadBits` set store nothing.
void KernelLowering::store(const Array &array, ArrayRef<ElementAddress> addresses,
                           ArrayRef<Value> elements, uint32_t idleThreadBits) {
  Value stores = hasNoneOf(idleThreadBits);
  int64_t elementBytes = tile::bytesOf(array.element);
  for (const VectorAccess &access : formVectors(addresses, elementBytes)) {
    Values vector;
    for (ArrayRef<size_t> holders : access.registers)
      vector.push_back(elements[holders[0]]);
    auto [address, immediate] = addressOf(array, access.offset);

    InlinePtx ptx;
    std::string guard = ptx.guard(b.both(stores, b.test(access.conditions)));
    auto words = llvm::map_to_vector(b.packWords(vector), [&](Value v) { return ptx.input(v); });
    std::string text =
        concat(guard, "st", accessSuffix(array, std::ssize(vector) * elementBytes), " [",
               ptx.input(address), "+", immediate, "], ", vectorOperand(words), ";");
    ptx.emit(b, text);
  }
}

void KernelLowering::lower(tile::LoadOp op) {
  auto [array, addresses] = locateInBuffer(op, op.getType());
  define(op, load(array, addresses));
}

void KernelLowering::lower(tile::StoreOp op) {
  RankedTensorType type = op.getValue().getType();
  auto [array, addresses] = locateInBuffer(op, type);
  store(array, addresses, registersOf(op.getValue()), tile::layoutOf(type).copyBits());
}

std::vector<ElementAddress> KernelLowering::locateInMatrix(const SharedMatrix &matrix,
                                                           tile::SharedType part,
                                                           RankedTensorType type,
                                                           ArrayRef<AffineExpr> place,
                                                           Conditions mask, ValueRange symbols) {
  mask.append(insideShape(place, {part.getRows(), part.getColumns()}));
  if (matrix.whole.getSwizzle() != 0)
    return locate(type, matrix.offsetOf(place[0], place[1]), mask, symbols);
  // Rows are whole, and a column's range alone may not show that it stays within one.
  return locate(type, (place[0] + matrix.row) * part.getColumns() + place[1], mask, symbols);
}

void KernelLowering::lower(tile::ReadOp op) {
  SharedMatrix matrix = matrices.at(op.getSource());
  Conditions mask = op.getMaskAttr() ? conditionsOf(op.getMaskAttr().getValue()) : Conditions();
  define(op, load(matrix.array(), locateInMatrix(matrix, op.getSource().getType(), op.getType(),
                                                 op.getMap().getResults(), mask, op.getSymbols())));
}

void KernelLowering::lower(tile::WriteOp op) {
  SharedMatrix matrix = matrices.at(op.getTarget());
  RankedTensorType type = op.getValue().getType();
  store(matrix.array(),
        locateInMatrix(matrix, op.getTarget().getType(), type, op.getMap().getResults(), {},
                       op.getSymbols()),
        registersOf(op.getValue()), tile::layoutOf(type).copyBits());
}

void KernelLowering::lower(tile::StageOp op) {
  auto type = cast<RankedTensorType>(op.getValues()[0].getType());
  tile::SharedType whole = op.getType();
  SharedMatrix matrix{
      scratchFor(whole.getElementType(), whole, whole.getRows() * whole.getColumns()).base, whole};
  matrices[op] = matrix;

  // One store for all the tiles, so that vectors may span them.
  std::vector<ElementAddress> addresses;
  for (int64_t number = 0; number < std::ssize(op.getValues()); ++number) {
    SmallVector<AffineExpr> dims{b.getAffineConstantExpr(number)};
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      dims.push_back(b.getAffineDimExpr(dim));
    auto inTile = [&](ArrayRef<AffineExpr> exprs) {
      return llvm::map_to_vector(exprs, [&](AffineExpr expr) { return expr.replaceDims(dims); });
    };
    Conditions mask = op.getMaskAttr() ? conditionsOf(op.getMaskAttr().getValue()) : Conditions();
    llvm::append_range(
        addresses,
        locateInMatrix(matrix, whole, type, inTile(op.getMap().getResults()), inTile(mask), {}));
  }
  Values elements;
  for (Value tile : op.getValues())
    elements.append(registersOf(tile));
  synchronize(role.warps);
  store(matrix.array(), addresses, elements, tile::layoutOf(type).copyBits());
  synchronize(role.warps);
}

void KernelLowering::lower(tile::IndexOp op) {
  Values values;
  for (const ElementAddress &address :
       locate(op.getType(), op.getMap().getResult(0), {}, op.getSymbols()))
    values.push_back(b.evaluate(address.offset, op.getType().getElementTypeBitWidth()));
  define(op, values);
}

void KernelLowering::lower(tile::InsideOp op) {
  Values values;
  for (const ElementAddress &address : locate(op.getType(), b.getAffineConstantExpr(0),
                                              conditionsOf(op.getSet()), op.getSymbols())) {
    Value holds = b.test(address.conditions);
    values.push_back(holds ? holds : b.integer(address.offset ? 1 : 0, 1));
  }
  define(op, values);
}

} // namespace kix::lowering
