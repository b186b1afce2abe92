#pragma once

#include "kix/Dialect/Indexing.h"

#include "mlir/IR/Builders.h"

namespace kix::lowering {

using Values = llvm::SmallVector<mlir::Value>;

/// One piece of inline PTX. Each call adds an operand and returns its name for the text. Results
/// must be added before inputs.
class InlinePtx {
public:
  std::string result(mlir::Type type);
  /// A result that starts as `value`.
  std::string update(mlir::Value value);
  std::string input(mlir::Value value);
  /// "@p ", or nothing for a null predicate.
  std::string guard(mlir::Value predicate);

  /// Emits it as a statement that keeps its place among other such statements.
  Values emit(mlir::ImplicitLocOpBuilder &builder, const llvm::Twine &text) const;
  /// Emits it as a function of its inputs alone.
  mlir::Value emitPure(mlir::ImplicitLocOpBuilder &builder, const llvm::Twine &text) const;

private:
  Values create(mlir::ImplicitLocOpBuilder &builder, const llvm::Twine &text, bool ordered) const;

  llvm::SmallVector<mlir::Type> results;
  Values inputs;
  llvm::SmallVector<std::pair<size_t, mlir::Value>> updates;
};

/// Builds one thread's scalar code. Indices stay affine expressions over *symbols*, integer values
/// with known ranges, until a value is needed. Equal expressions then share their instructions.
class ThreadBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Emits into `block`, before any terminator. What is computed there is forgotten afterwards.
  void within(mlir::Block *block, llvm::function_ref<void()> emit);
  void when(mlir::Value condition, llvm::function_ref<void()> emit);

  mlir::Value integer(int64_t value, unsigned bits = 32);

  mlir::AffineExpr symbol(mlir::Value value, Interval range);
  /// The ranges of all symbols, and of dimensions below `shape`.
  const Ranges &ranges(llvm::ArrayRef<int64_t> shape = {});

  /// The expression's value as an i32 or i64, computed in 32 bits where its range allows.
  mlir::Value evaluate(mlir::AffineExpr expr, unsigned bits = 32);
  /// Whether all hold. Null for none.
  mlir::Value test(llvm::ArrayRef<mlir::AffineExpr> conditions);
  /// Null stands for true.
  mlir::Value both(mlir::Value first, mlir::Value second);

  /// Returns the earlier value for this key, or the one that `make` gives.
  mlir::Value reuse(const void *first, const void *second, llvm::function_ref<mlir::Value()> make);

  /// The bits of `elements`, in order, as 32-bit words, or as one i16 if they are fewer.
  Values packWords(llvm::ArrayRef<mlir::Value> elements);
  Values unpackWords(llvm::ArrayRef<mlir::Value> words, mlir::Type element, int64_t count);

private:
  mlir::Value evaluateAtom(mlir::AffineExpr atom, unsigned bits);
  mlir::Value evaluateSum(mlir::AffineExpr expr, unsigned bits);
  mlir::Value resize(mlir::Value value, unsigned bits, Interval range);
  mlir::Value reinterpret(mlir::Value value, mlir::Type type);
  mlir::Value join(llvm::ArrayRef<mlir::Value> elements);
  Values separate(mlir::Value joined, mlir::Type element, int64_t count);

  Ranges knownRanges;
  Values symbolValues;
  llvm::DenseMap<mlir::Value, mlir::AffineExpr> symbols;
  using Key = std::pair<const void *, const void *>;
  llvm::DenseMap<Key, mlir::Value> known;
  llvm::SmallVector<Key> knownInOrder;
};

} // namespace kix::lowering
