#include "ThreadBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix::lowering {
namespace {

std::string constraintFor(Type type) {
  if (type.isF32())
    return "f";
  switch (type.getIntOrFloatBitWidth()) {
  case 1:
    return "b";
  case 16:
    return "h";
  case 32:
    return "r";
  default:
    return "l";
  }
}

/// Later symbols belong to inner loops.
unsigned latestSymbol(AffineExpr expr) {
  unsigned latest = 0;
  expr.walk([&](AffineExpr part) {
    if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
      latest = std::max(latest, symbol.getPosition());
  });
  return latest;
}

} // namespace

std::string InlinePtx::result(Type type) {
  results.push_back(type);
  return "$" + std::to_string(results.size() - 1);
}

std::string InlinePtx::update(Value value) {
  updates.emplace_back(results.size(), value);
  return result(value.getType());
}

std::string InlinePtx::input(Value value) {
  inputs.push_back(value);
  return "$" + std::to_string(results.size() + inputs.size() - 1);
}

std::string InlinePtx::guard(Value predicate) {
  return predicate ? "@" + input(predicate) + " " : "";
}

Values InlinePtx::emit(ImplicitLocOpBuilder &builder, const Twine &text) const {
  return create(builder, text, true);
}

Value InlinePtx::emitPure(ImplicitLocOpBuilder &builder, const Twine &text) const {
  return create(builder, text, false)[0];
}

Values InlinePtx::create(ImplicitLocOpBuilder &builder, const Twine &text, bool ordered) const {
  SmallVector<std::string> constraints;
  for (Type type : results)
    constraints.push_back("=" + constraintFor(type));
  for (Value value : inputs)
    constraints.push_back(constraintFor(value.getType()));
  Values operands = inputs;
  for (auto [position, value] : updates) {
    constraints.push_back(std::to_string(position));
    operands.push_back(value);
  }
  if (ordered)
    constraints.push_back("~{memory}");

  SmallVector<Type> types = results;
  if (results.size() > 1)
    types = {LLVM::LLVMStructType::getLiteral(builder.getContext(), results)};
  auto assembly = LLVM::InlineAsmOp::create(
      builder, types, operands, text.str(), llvm::join(constraints, ","), ordered,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
  if (results.size() <= 1)
    return assembly->getResults();
  Values parts;
  for (int64_t position = 0; position < std::ssize(results); ++position)
    parts.push_back(LLVM::ExtractValueOp::create(builder, assembly.getRes(), position));
  return parts;
}

void ThreadBuilder::within(Block *block, function_ref<void()> emit) {
  InsertionGuard guard(*this);
  if (block->mightHaveTerminator())
    setInsertionPoint(block->getTerminator());
  else
    setInsertionPointToEnd(block);
  size_t outer = knownInOrder.size();
  emit();
  while (knownInOrder.size() > outer)
    known.erase(knownInOrder.pop_back_val());
}

void ThreadBuilder::when(Value condition, function_ref<void()> emit) {
  if (!condition)
    return emit();
  within(scf::IfOp::create(*this, condition, /*withElseRegion=*/false).thenBlock(), emit);
}

Value ThreadBuilder::reuse(const void *first, const void *second, function_ref<Value()> make) {
  Key key{first, second};
  if (Value earlier = known.lookup(key))
    return earlier;
  Value value = make();
  known[key] = value;
  knownInOrder.push_back(key);
  return value;
}

Value ThreadBuilder::integer(int64_t value, unsigned bits) {
  auto attribute = getIntegerAttr(getIntegerType(bits), APInt(64, value).trunc(bits));
  return reuse(attribute.getAsOpaquePointer(), nullptr,
               [&]() -> Value { return LLVM::ConstantOp::create(*this, attribute); });
}

AffineExpr ThreadBuilder::symbol(Value value, Interval range) {
  auto [entry, isNew] = symbols.try_emplace(value, getAffineSymbolExpr(symbolValues.size()));
  if (isNew) {
    symbolValues.push_back(value);
    knownRanges.symbols.push_back(range);
  }
  return entry->second;
}

const Ranges &ThreadBuilder::ranges(ArrayRef<int64_t> shape) {
  knownRanges.dims = Ranges::ofShape(shape).dims;
  return knownRanges;
}

Value ThreadBuilder::resize(Value value, unsigned bits, Interval range) {
  unsigned present = value.getType().getIntOrFloatBitWidth();
  Type type = getIntegerType(bits);
  if (present == bits)
    return value;
  if (present > bits)
    return LLVM::TruncOp::create(*this, type, value);
  if (range.low >= 0)
    return LLVM::ZExtOp::create(*this, type, value);
  return LLVM::SExtOp::create(*this, type, value);
}

Value ThreadBuilder::evaluate(AffineExpr expr, unsigned bits) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return integer(constant.getValue(), bits);
  return reuse(expr.getAsOpaquePointer(), getIntegerType(bits).getAsOpaquePointer(), [&] {
    Interval range = rangeOf(expr, knownRanges);
    if (bits == 64 && range.fits32Bits())
      return resize(evaluate(expr, 32), bits, range);
    bool isSum = llvm::is_contained(
        {AffineExprKind::Add, AffineExprKind::Mul, AffineExprKind::CeilDiv}, expr.getKind());
    return isSum ? evaluateSum(expr, bits) : evaluateAtom(expr, bits);
  });
}

Value ThreadBuilder::evaluateAtom(AffineExpr atom, unsigned bits) {
  Interval range = rangeOf(atom, knownRanges);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(atom))
    return resize(symbolValues[symbol.getPosition()], bits, range);

  // Unsigned division is cheaper, so a dividend that may be negative is lifted first.
  auto division = cast<AffineBinaryOpExpr>(atom);
  int64_t divisor = cast<AffineConstantExpr>(division.getRHS()).getValue();
  int64_t lift = llvm::divideCeilSigned(
      std::max<int64_t>(-rangeOf(division.getLHS(), knownRanges).low, 0), divisor);
  AffineExpr lifted = division.getLHS() + lift * divisor;
  unsigned width = rangeOf(lifted, knownRanges).fits32Bits() && divisor <= INT32_MAX ? 32 : 64;
  Value dividend = evaluate(lifted, width);
  if (atom.getKind() == AffineExprKind::Mod)
    return resize(LLVM::URemOp::create(*this, dividend, integer(divisor, width)), bits, range);
  Value quotient = LLVM::UDivOp::create(*this, dividend, integer(divisor, width));
  if (lift != 0)
    quotient = LLVM::SubOp::create(*this, quotient, integer(lift, width));
  return resize(quotient, bits, range);
}

Value ThreadBuilder::evaluateSum(AffineExpr expr, unsigned bits) {
  LinearForm form = LinearForm::of(expr);
  if (form.terms.empty())
    return integer(form.constant, bits);
  if (form.constant != 0)
    return LLVM::AddOp::create(*this, evaluate(form.variablePart(getContext()), bits),
                               integer(form.constant, bits));
  // The term that changes most often is added last, so that the rest can leave its loop.
  auto *last = llvm::max_element(form.terms, [](const auto &a, const auto &b) {
    return std::pair(latestSymbol(a.atom), std::abs(a.coefficient)) <
           std::pair(latestSymbol(b.atom), std::abs(b.coefficient));
  });
  auto [atom, coefficient] = *last;
  form.terms.erase(last);
  Value term = evaluate(atom, bits);
  if (coefficient != 1)
    term = LLVM::MulOp::create(*this, term, integer(coefficient, bits));
  if (form.terms.empty())
    return term;
  return LLVM::AddOp::create(*this, evaluate(form.variablePart(getContext()), bits), term);
}

Value ThreadBuilder::test(ArrayRef<AffineExpr> conditions) {
  Value all;
  for (AffineExpr condition : conditions) {
    Value holds = reuse(condition.getAsOpaquePointer(), getI1Type().getAsOpaquePointer(), [&] {
      LinearForm form = LinearForm::of(condition);
      AffineExpr variable = form.variablePart(getContext());
      bool narrow = rangeOf(variable, knownRanges).fits32Bits() && llvm::isInt<31>(form.constant);
      unsigned bits = narrow ? 32 : 64;
      return Value(LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::sge, evaluate(variable, bits),
                                        integer(-form.constant, bits)));
    });
    all = both(all, holds);
  }
  return all;
}

Value ThreadBuilder::both(Value first, Value second) {
  if (!first || !second)
    return first ? first : second;
  return reuse(first.getAsOpaquePointer(), second.getAsOpaquePointer(),
               [&]() -> Value { return LLVM::AndOp::create(*this, first, second); });
}

Value ThreadBuilder::reinterpret(Value value, Type type) {
  return value.getType() == type ? value : LLVM::BitcastOp::create(*this, type, value);
}

Value ThreadBuilder::join(ArrayRef<Value> elements) {
  if (elements.size() == 1)
    return elements[0];
  Value vector =
      LLVM::PoisonOp::create(*this, VectorType::get(std::ssize(elements), elements[0].getType()));
  for (auto [position, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(*this, vector, element,
                                           integer(static_cast<int64_t>(position)));
  return vector;
}

Values ThreadBuilder::separate(Value joined, Type element, int64_t count) {
  if (count == 1)
    return {reinterpret(joined, element)};
  Value vector = reinterpret(joined, VectorType::get(count, element));
  Values elements;
  for (int64_t position = 0; position < count; ++position)
    elements.push_back(LLVM::ExtractElementOp::create(*this, vector, integer(position)));
  return elements;
}

Values ThreadBuilder::packWords(ArrayRef<Value> elements) {
  Values stored(elements);
  if (elements[0].getType().isInteger(1))
    for (Value &element : stored)
      element = LLVM::ZExtOp::create(*this, getI8Type(), element);
  size_t bits = stored[0].getType().getIntOrFloatBitWidth();
  if (bits * stored.size() == 8)
    return {LLVM::ZExtOp::create(*this, getI16Type(), stored[0])};
  if (bits * stored.size() == 16)
    return {reinterpret(join(stored), getI16Type())};
  Values words;
  size_t perWord = std::max<size_t>(32 / bits, 1);
  for (size_t first = 0; first < stored.size(); first += perWord)
    words.append(
        separate(join(ArrayRef(stored).slice(first, perWord)), getI32Type(), bits == 64 ? 2 : 1));
  return words;
}

Values ThreadBuilder::unpackWords(ArrayRef<Value> words, Type element, int64_t count) {
  Type stored = element.isInteger(1) ? getI8Type() : element;
  int64_t bits = stored.getIntOrFloatBitWidth();
  Values elements;
  if (bits * count == 8) {
    elements.push_back(LLVM::TruncOp::create(*this, stored, words[0]));
  } else {
    size_t wordsEach = bits == 64 ? 2 : 1;
    for (size_t first = 0; first < words.size(); first += wordsEach)
      elements.append(separate(join(words.slice(first, wordsEach)), stored,
                               std::clamp<int64_t>(32 / bits, 1, count)));
  }
  if (stored != element)
    for (Value &value : elements)
      value = LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::ne, value, integer(0, 8));
  return elements;
}

} // namespace kix::lowering
