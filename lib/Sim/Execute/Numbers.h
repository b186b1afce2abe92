// One lane's arithmetic, on bit patterns.
#pragma once

#include "kix/Sim/Instruction.h"

#include <algorithm>
#include <array>
#include <bit>

namespace kix::sim {

constexpr uint32_t kSingleNan = 0x7fffffff;
/// What TMA puts in every 16 bits outside a tensor, if asked for NaN.
constexpr uint32_t kFillNan = 0x7ff7;

constexpr uint64_t lowBits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

constexpr int64_t signExtend(uint64_t value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

/// The low bits of `value` that `type` has, extended by its sign or with zeros.
inline uint64_t extend(uint64_t value, Type type) {
  int bits = bitsOf(type);
  return isSigned(type) ? signExtend(value, bits) : value & lowBits(bits);
}

/// The integer that `bits` stand for.
inline __int128 widen(uint64_t bits, Type type) {
  return isSigned(type) ? __int128{int64_t(extend(bits, type))} : __int128{extend(bits, type)};
}

/// The nearest value that an integer type holds.
inline uint64_t saturate(__int128 value, Type type) {
  __int128 highest = lowBits(bitsOf(type) - isSigned(type));
  return std::clamp<__int128>(value, isSigned(type) ? -highest - 1 : 0, highest);
}

/// Exact, for any scalar float type.
double decodeFloat(uint64_t bits, Type type);
/// Rounds once. With `staysFinite`, what would be infinite becomes the largest number.
uint64_t encodeFloat(double value, Type type, Rounding rounding = Rounding::Nearest,
                     bool staysFinite = false);

/// The mode for std::fesetround.
int hostRoundingOf(Rounding rounding);

/// cvt.rn.tf32.f32, which is also what a TMA load of tf32 does.
constexpr uint32_t roundToTf32(uint32_t bits) {
  bool isNan = (bits & 0x7fffffff) > 0x7f800000;
  return (isNan ? kSingleNan : bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000;
}

using Sources = std::array<uint64_t, 5>;

/// An instruction of a scalar or packed float type, other than a comparison or a conversion.
uint64_t evaluateFloat(const Instruction &in, const Sources &sources);
uint64_t convert(const Instruction &in, const Sources &sources);
/// `type` is scalar.
bool compareValues(const Instruction &in, Type type, uint64_t a, uint64_t b);

/// What an atomic or a reduction leaves where `old` was. Cas is not handled here.
uint64_t combineValues(Combine combine, Type type, uint64_t old, uint64_t value,
                       bool flushesSubnormals = false);

} // namespace kix::sim
