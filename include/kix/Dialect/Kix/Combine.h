// What the combiners sum, product, max and min do, to scalars and to tiles alike.
#pragma once

#include "kix/Dialect/Kix/CoreOps.h"

namespace kix {

mlir::TypedAttr identityOf(Combiner combiner, mlir::Type element);
mlir::Value combine(mlir::ImplicitLocOpBuilder &builder, Combiner combiner, mlir::Value a,
                    mlir::Value b);

inline bool givesPosition(Combiner combiner) {
  return combiner == Combiner::ArgMax || combiner == Combiner::ArgMin;
}

} // namespace kix
