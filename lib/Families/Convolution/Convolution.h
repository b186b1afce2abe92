#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/Family.h"

namespace kix {

/// Dense convolutions, plain and transposed, straight from tensors whose positions are innermost.
extern const Family convolutionFamily;

/// How well its tiles meet the demands of folds in the epilogue.
Fit fitConvolutionFolds(ContractOp contract, const FoldDemands &demands, const Gpu &gpu);

} // namespace kix
