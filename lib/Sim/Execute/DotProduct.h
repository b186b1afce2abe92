// The tensor core's sums of products, bit for bit.
#pragma once

#include "kix/Sim/Instruction.h"

#include <array>
#include <span>

namespace kix::sim {

/// One row of A or one column of B: 32 bytes along K. A shorter K is padded with zeros.
using Operands = std::array<uint32_t, 8>;
/// One register of each lane.
using LaneWords = std::array<uint32_t, kLanes>;
/// One warp's 16 rows of A, as in its registers. A lane holds 4 bytes of row `lane / 4` in each.
/// Registers alternate between the upper and the lower eight rows, and then move along K.
using FragmentA = std::array<LaneWords, 4>;

/// Where a lane's accumulator number `index` lies in the warp's part of D.
constexpr int accumulatorRow(int index, int lane) { return lane / 4 + index / 2 % 2 * 8; }
constexpr int accumulatorColumn(int index, int lane) {
  return index / 4 * 8 + lane % 4 * 2 + index % 2;
}

Operands rowOf(const FragmentA &a, int row);

/// d += a b, with the input types and the modifiers of `in`. `b` has a multiple of 8 columns, and
/// `d` an f32 or s32 accumulator for every two of them.
void multiplyAccumulate(const Instruction &in, const FragmentA &a, std::span<const Operands> b,
                        std::span<LaneWords> d);

/// A sparse row of A keeps two of every four units along K: half a tf32, or two 4-bit integers, or
/// else one element.
inline int sparseUnitBits(Type type) { return bitsOf(type) >= 16 ? 16 : 8; }
/// For each row of A, two bits for each unit that it keeps: the unit's place among its four.
using SparseIndices = std::array<uint64_t, 16>;

/// multiplyAccumulate for a sparse A. `b` has every column's first 32 bytes, then the next 32.
void multiplySparse(const Instruction &in, const FragmentA &a, const SparseIndices &indices,
                    std::span<const Operands> b, std::span<LaneWords> d);

/// One floating-point sum, by the rule itself. The reference for the vectorised path.
uint32_t dotProduct(Type typeA, const Operands &a, Type typeB, const Operands &b, uint32_t c);

} // namespace kix::sim
