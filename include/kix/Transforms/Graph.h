// From core ops to fused regions. Each step takes a decomposed problem, and none can fail.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Dialect/Kix/ProblemOps.h"
#include "kix/Program/Gpu.h"
#include "kix/Program/Schedule.h"

namespace kix {

/// The graph part of a schedule. A choice is named "LABEL:KIND", such as "4.pool.fold:hoist", and
/// permits a rewrite of the op with that label wherever the rewrite is exact. "*:KIND" holds for
/// every op that has no choice of its own.
class GraphChoices {
public:
  struct Made {
    std::string name;
    Json value;
    std::vector<Json> worthTrying; ///< It includes `value`.
  };

  /// Why a schedule cannot hold this choice, whatever the problem.
  static std::optional<std::string> defectOf(const std::string &name, const Json &value);

  /// `scheduled` has no defect.
  explicit GraphChoices(Knobs scheduled) : scheduled(std::move(scheduled)) {}

  /// The schedule's value, or else `fallback`. `isClose` says that the other may well be faster.
  bool flag(mlir::Operation *op, llvm::StringRef kind, bool fallback, bool isClose);
  /// Whether an op that combines `terms` terms is written out. The choice is an upper limit.
  bool unrolls(mlir::Operation *op, int64_t terms, bool fallback);
  /// Into at most how many groups a summation is cut. By default, the most that are within `most`.
  int64_t groups(mlir::Operation *op, int64_t most);

  /// What the schedule says, or null. Asking makes no choice.
  Json scheduledFor(mlir::Operation *op, llvm::StringRef kind) const;

  const std::vector<Made> &made() const { return choices; }

private:
  Json choose(mlir::Operation *op, llvm::StringRef kind, const Json &fallback,
              std::vector<Json> worthTrying);

  Knobs scheduled;
  std::vector<Made> choices;
};

/// The label in a choice for every op.
inline constexpr llvm::StringLiteral kEveryOp = "*";

/// The place of regions that the compiler adds: copies and state updates.
inline constexpr llvm::StringLiteral kOwnPlace = "ports";

/// The place in the problem as written that a label, a region's key or a choice starts with.
llvm::StringRef placeOf(llvm::StringRef name);

/// Whether what follows the place is something that labelling and fusion can give.
bool isWellFormedKey(llvm::StringRef name);

/// Makes each core op's `origin` a label of its own: the place, the kind of op and, from the second
/// of a kind on, a number. A place's first contraction has the place alone. Labels are kept.
void labelOps(ProblemOp problem);

/// Simplifies bodies, inlines views and maps that are needed once, merges equal ops, narrows ops
/// whose results are sliced, and removes dead ones.
void simplifyGraph(ProblemOp problem);

/// What fusion asks of the card, the precision policy and the families.
struct FusionTarget {
  Gpu gpu;
  Precision precision = Precision::Eager;
  /// Whether `second` can be compiled with `first` in registers.
  bool (*canChain)(ContractOp first, ContractOp second) = nullptr;
  /// How well the card holds the input of `fold` on chip for `map`.
  Fit (*fitResident)(FoldOp fold, MapOp map, llvm::ArrayRef<mlir::AffineExpr> mapIndices,
                     const Gpu &gpu) = nullptr;
  /// How well the tiles of `contract` can meet the demands of folds in its epilogue.
  Fit (*fitFolds)(ContractOp contract, const FoldDemands &demands, const Gpu &gpu) = nullptr;
  /// Whether the ops, contractions and recurrences, can be one `stack` region.
  bool (*canStack)(llvm::ArrayRef<mlir::Operation *> ops, Precision precision,
                   const Gpu &gpu) = nullptr;
};

/// Widens exponents, repeats cheap contractions for their statistics, moves sums before
/// contractions, splits small convolutions, and writes small folds out as maps.
void rewriteGraph(ProblemOp problem, GraphChoices &choices, const FusionTarget &target);

/// Puts every op with elements into a `kix.fused`, in the order of launch. Afterwards each output
/// and each updated value is a result of its own, and updates come last and may be made in place.
void fuseGraph(ProblemOp problem, GraphChoices &choices, const FusionTarget &target);

} // namespace kix
