// The families that run on the tensor cores.
#pragma once

#include "kix/Families/Family.h"

namespace kix {

extern const Family contractionFamily;
extern const Family chainedFamily;
extern const Family recurrentFamily;

/// Whether `second` reads `first` as attention's weights read its scores: once, in one operand, and
/// so that `first`'s columns are `second`'s summation index.
bool canChain(ContractOp first, ContractOp second);

} // namespace kix
