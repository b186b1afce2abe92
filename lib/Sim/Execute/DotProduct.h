// The tensor core's sums of products, bit for bit.
#pragma once

#include "kix/Sim/Instruction.h"

#include <array>
#include <span>

namespace kix::sim {

/// One row of A or one column of B: 32 bytes along K. A shorter K is padded with zeros.
using Operands = std::array<uint32_t, 8>;
/// A column of one warp's 16 rows of D, as f32 or s32.
using Column = std::array<uint32_t, 16>;

/// d[n][row] += a[row] . b[n], with the input types and the modifiers of `in`.
void multiplyAccumulate(const Instruction &in, const std::array<Operands, 16> &a,
                        std::span<const Operands> b, std::span<Column> d);

/// One floating-point sum, by the rule itself. The reference for the vectorised path.
uint32_t dotProduct(Type typeA, const Operands &a, Type typeB, const Operands &b, uint32_t c);

} // namespace kix::sim
