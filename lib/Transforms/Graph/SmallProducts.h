// Contractions that are too small to fill the card as they are.
#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// Marks a contraction `on_cuda_cores` where that is done before tensor cores would have their
/// operands packed.
void chooseCores(ContractOp contract, GraphChoices &choices);

/// Cuts the input channels of a convolution with few results into groups, each of which gives more
/// SMs work, and adds their sums up in a map. Returns whether it did.
bool splitChannels(ContractOp contract, GraphChoices &choices, const Gpu &gpu);

} // namespace kix
