// Moving tiles through mailboxes in global memory, into slots, and across a warp's diagonal.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kWordBytes = 4;
/// What a word of a mailbox holds until it is posted.
constexpr int64_t kEmpty = -1;
/// At about 0.3 us each, some seconds.
constexpr int64_t kMostPolls = int64_t(1) << 24;

int64_t wordsIn(const VectorAccess &access, Type element) {
  return std::ssize(access.registers) * tile::bytesOf(element) / kWordBytes;
}

std::string relaxedAccess(StringRef opcode, size_t words) {
  return concat(opcode.str(), ".relaxed.gpu.global", words == 1 ? "" : concat(".v", words),
                ".b32 ");
}

LogicalResult verifyWholeWords(Operation *op, ArrayRef<ElementAddress> addresses, Type element) {
  for (const VectorAccess &access : formVectors(addresses, tile::bytesOf(element)))
    if (wordsIn(access, element) == 0)
      return op->emitOpError("expects each thread to hold whole, aligned words of the mailbox");
  return success();
}

/// Whether `result` is `source` with each 8 x 8 matrix, in the layout of an accumulator,
/// transposed.
bool transposesMatrices(const tile::Layout &source, const tile::Layout &result) {
  if (source.registers.empty())
    return false;
  tile::Layout transposed = source;
  std::swap(transposed.registers[0], transposed.lanes[2]);
  std::swap(transposed.lanes[0], transposed.lanes[3]);
  std::swap(transposed.lanes[1], transposed.lanes[4]);
  return transposed == result;
}

} // namespace

void KernelLowering::post(const Array &mailbox, ArrayRef<ElementAddress> addresses, Value tile) {
  Values elements = registersOf(tile);
  Value sends = hasNoneOf(tile::layoutOf(tile.getType()).copyBits());
  for (const VectorAccess &access : formVectors(addresses, tile::bytesOf(mailbox.element))) {
    Values words = b.packWords(llvm::map_to_vector(
        access.registers, [&](ArrayRef<size_t> holders) { return elements[holders[0]]; }));
    auto [address, immediate] = addressOf(mailbox, access.offset);
    InlinePtx ptx;
    std::string text = ptx.guard(b.both(sends, b.test(access.conditions)));
    auto names = llvm::map_to_vector(words, [&](Value word) {
      return ptx.input(arith::MinUIOp::create(b, word, b.integer(kEmpty - 1)));
    });
    ptx.emit(b, concat(text, relaxedAccess("st", names.size()), "[", ptx.input(address), "+",
                       immediate, "], ", vectorOperand(names), ";"));
  }
}

/// Loads all words once, or with `words` from an earlier try, until none of the warp's is empty.
Values KernelLowering::poll(const Array &mailbox, ArrayRef<ElementAddress> addresses,
                            ValueRange words) {
  launch.cooperative = true;
  std::vector<VectorAccess> accesses = formVectors(addresses, tile::bytesOf(mailbox.element));
  InlinePtx ptx;
  SmallVector<std::string> names;
  for (const VectorAccess &access : accesses)
    for (int64_t word = 0; word < wordsIn(access, mailbox.element); ++word)
      names.push_back(ptx.update(words.empty() ? b.integer(0) : words[names.size()]));
  if (names.empty())
    return {};

  std::string loads;
  ArrayRef<std::string> rest = names;
  for (const VectorAccess &access : accesses) {
    auto [address, immediate] = addressOf(mailbox, access.offset);
    size_t count = wordsIn(access, mailbox.element);
    loads += "\n\t" + ptx.guard(b.test(access.conditions));
    loads += concat(relaxedAccess("ld", count), vectorOperand(rest.take_front(count)), ", [",
                    ptx.input(address), "+", immediate, "];");
    rest = rest.drop_front(count);
  }
  if (words.empty())
    return ptx.emit(b, StringRef(loads).ltrim());

  std::string test = "\n\tmov.b32 top, " + names[0] + ";";
  for (const std::string &name : llvm::drop_begin(names))
    test += "\n\tmax.u32 top, top, " + name + ";";
  test += concat("\n\tsetp.eq.s32 empty, top, ", kEmpty,
                 ";\n\tvote.sync.any.pred empty, empty, 0xffffffff;");
  // A store to address 0 ends the kernel as a trap would. With a trap, ptxas spills under
  // setmaxnreg.
  std::string count = concat(
      "\n\t.pragma \"nounroll\";\n\tadd.s32 tries, tries, 1;", "\n\tsetp.gt.s32 late, tries, ",
      kMostPolls, ";\n\tmov.b64 nowhere, 0;\n\t@late st.volatile.global.b32 [nowhere], tries;");
  return ptx.emit(b, "{\n\t.reg .pred empty, late;\n\t.reg .b32 top, tries;\n\t.reg .b64 nowhere;" +
                         test + "\n\t@!empty bra.uni done;\n\tmov.b32 tries, 0;\npoll:" + count +
                         loads + test + "\n\t@empty bra.uni poll;\ndone:\n\t}");
}

Values KernelLowering::collect(const Array &mailbox, ArrayRef<ElementAddress> addresses,
                               ValueRange firstTry) {
  Values elements(addresses.size(), arith::ConstantOp::create(b, b.getZeroAttr(mailbox.element)));
  Values words = poll(mailbox, addresses, firstTry);
  ArrayRef<Value> rest = words;
  for (const VectorAccess &access : formVectors(addresses, tile::bytesOf(mailbox.element))) {
    size_t count = wordsIn(access, mailbox.element);
    Values vector =
        b.unpackWords(rest.take_front(count), mailbox.element, std::ssize(access.registers));
    rest = rest.drop_front(count);
    for (auto [element, holders] : llvm::zip(vector, access.registers))
      for (size_t holder : holders)
        elements[holder] = element;
  }
  return elements;
}

void KernelLowering::exchangeInGrid(tile::ExchangeOp op) {
  RankedTensorType sent = op.getSource().getType();
  RankedTensorType joined = op.getType();
  Array mailbox{bufferAddresses.at(op.getBufferAttr()), sent.getElementType()};
  AffineExpr offset = indices.at(op.getRound()) * joined.getNumElements() +
                      linearize(b.getMultiDimIdentityMap(joined.getRank()).getResults(),
                                joined.getShape(), b.getContext());
  AffineExpr along = b.getAffineDimExpr(op.getDim());
  AffineExpr mine = b.symbol(job, Interval::below(launch.grid[0])) * sent.getDimSize(op.getDim());
  post(mailbox, locate(sent, offset.replace(along, along + mine)), op.getSource());
  std::vector<ElementAddress> all = locate(joined, offset);
  define(op, collect(mailbox, all, poll(mailbox, all, {})));
}

LogicalResult KernelLowering::lowerTransfer(Operation *op) {
  auto inMailbox = [&](auto access, RankedTensorType tile) {
    auto mailbox = buffers.lookup<tile::BufferOp>(access.getBuffer());
    ArrayRef<AffineExpr> place = access.getMap().getResults();
    return std::pair(Array{bufferAddresses.at(access.getBufferAttr()), tile.getElementType()},
                     locate(tile, linearize(place, mailbox.getShape(), b.getContext()),
                            insideShape(place, mailbox.getShape()), access.getSymbols()));
  };
  if (auto posted = dyn_cast<tile::PostOp>(op)) {
    auto [mailbox, addresses] = inMailbox(posted, posted.getValue().getType());
    if (failed(verifyWholeWords(op, addresses, mailbox.element)))
      return failure();
    post(mailbox, addresses, posted.getValue());
  } else if (auto request = dyn_cast<tile::RequestOp>(op)) {
    auto [mailbox, addresses] = inMailbox(request, request.getType().getTile());
    if (failed(verifyWholeWords(op, addresses, mailbox.element)))
      return failure();
    define(request, poll(mailbox, addresses, {}));
  } else if (auto send = dyn_cast<tile::SendOp>(op)) {
    define(send, sendToCluster(send));
  } else {
    auto receive = cast<tile::ReceiveOp>(op);
    Value future = receive.getFuture();
    if (auto asked = future.getDefiningOp<tile::RequestOp>()) {
      auto [mailbox, addresses] = inMailbox(asked, receive.getType());
      define(receive, collect(mailbox, addresses, registersOf(future)));
    } else {
      define(receive, receiveFromCluster(future.getDefiningOp(), registersOf(future)));
    }
  }
  return success();
}

bool KernelLowering::transposeInWarps(tile::ConvertOp op) {
  Type element = op.getType().getElementType();
  int64_t halves = tile::bytesOf(element) / 2;
  if ((halves != 1 && halves != 2) ||
      !transposesMatrices(tile::layoutOf(op.getSource().getType()), tile::layoutOf(op.getType())))
    return false;
  Values source = registersOf(op.getSource());
  Values result;
  for (size_t first = 0; first < source.size(); first += 2) {
    // movmatrix moves 16 bits of both elements of a pair.
    Values parts =
        b.unpackWords(b.packWords(ArrayRef(source).slice(first, 2)), b.getI16Type(), 2 * halves);
    for (int64_t half = 0; half < halves; ++half) {
      InlinePtx ptx;
      std::string text = "movmatrix.sync.aligned.m8n8.trans.b16 " + ptx.result(b.getI32Type());
      text += ", " + ptx.input(b.packWords({parts[half], parts[halves + half]})[0]);
      Values moved = b.unpackWords(ptx.emit(b, text + ";"), b.getI16Type(), 2);
      parts[half] = moved[0];
      parts[halves + half] = moved[1];
    }
    result.append(b.unpackWords(b.packWords(parts), element, 2));
  }
  define(op, result);
  return true;
}

} // namespace kix::lowering
