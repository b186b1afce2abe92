// The card adds a dot product in fixed point. Products are exact and keep the sum of their inputs'
// exponents. Every term, the accumulator too, is truncated to 25 bits below the largest exponent,
// and their exact sum is truncated to f32.
#include "DotProduct.h"

#include "Numbers.h"
#include "Simd.h"

#include <cmath>
#include <cstring>

namespace kix::sim {
namespace {

constexpr int kKeptBits = 25;
constexpr int kLeastExponent = -133;

uint32_t elementOf(const Operands &operands, int index, int bits) {
  return operands[index * bits / 32] >> (index * bits % 32) & lowBits(bits);
}

/// A subnormal counts with its format's least exponent.
int exponentOf(double value, Type type) {
  int least = type == Type::F16 || type == Type::E5M2 ? -14 : type == Type::E4M3 ? -6 : -126;
  return std::max(std::ilogb(value), least);
}

uint32_t integerDotProduct(const Instruction &in, const Operands &a, const Operands &b, int32_t c) {
  int64_t sum = c;
  if (in.type2 == Type::B1) {
    for (size_t word = 0; word < a.size(); ++word)
      sum += std::popcount(in.combine == Combine::Xor ? a[word] ^ b[word] : a[word] & b[word]);
    return sum;
  }
  int bits = bitsOf(in.type2);
  for (int k = 0; k < 256 / bits; ++k)
    sum += extend(elementOf(a, k, bits), in.type2) * extend(elementOf(b, k, bits), in.type3);
  return in.has(Flag::SatFinite) ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
}

template <typename Element, int Size>
using Vector = Element __attribute__((ext_vector_type(Size)));

/// Exponents that keep a zero out of the maximum, and push a NaN or an infinity above the range.
constexpr int kZeroExponent = -1000;
constexpr int kSpecialExponent = 2000;
/// With the largest exponent in this range, f32 holds every term that matters, and the result.
constexpr int kLeastFastExponent = -100;
constexpr int kGreatestFastExponent = 120;

template <int K>
struct Decoded {
  Vector<float, K> values;
  Vector<int16_t, K> exponents;
};

template <int K>
[[gnu::always_inline]] inline void findExponents(Decoded<K> &decoded, int least) {
  using Ints = Vector<int32_t, K>;
  Ints magnitudes = __builtin_bit_cast(Ints, decoded.values) & 0x7fffffff;
  Ints exponents = __builtin_elementwise_max((magnitudes >> 23) - 127, Ints(least));
  exponents = magnitudes == 0 ? Ints(kZeroExponent) : exponents;
  exponents = magnitudes >= 0x7f800000 ? Ints(kSpecialExponent) : exponents;
  decoded.exponents = __builtin_convertvector(exponents, Vector<int16_t, K>);
}

template <int K>
[[gnu::always_inline]] inline void decode(const Operands &operands, Type type,
                                          Decoded<K> &decoded) {
  using Floats = Vector<float, K>;
  using Words = Vector<uint32_t, K>;
  if constexpr (K == 8) {
    decoded.values = __builtin_bit_cast(Floats, __builtin_bit_cast(Words, operands) & 0xffffe000);
  } else if (type == Type::BF16) {
    Words halves =
        __builtin_convertvector(__builtin_bit_cast(Vector<uint16_t, K>, operands), Words);
    decoded.values = __builtin_bit_cast(Floats, halves << 16);
  } else {
    decoded.values =
        __builtin_convertvector(__builtin_bit_cast(Vector<_Float16, K>, operands), Floats);
  }
  findExponents(decoded, type == Type::F16 ? -14 : -126);
}

/// All 16 rows of a column at once.
template <int K>
KIX_SIMD void multiplyVectorized(Type type, const std::array<Operands, 16> &a,
                                 std::span<const Operands> b, std::span<Column> d) {
  using Floats = Vector<float, 16>;
  using Ints = Vector<int32_t, 16>;
  using Shorts = Vector<int16_t, 16>;
  using Doubles = Vector<double, 16>;
  Decoded<16> aByK[K];
  for (int row = 0; row < 16; ++row) {
    Decoded<K> decoded;
    decode(a[row], type, decoded);
    for (int k = 0; k < K; ++k) {
      aByK[k].values[row] = decoded.values[k];
      aByK[k].exponents[row] = decoded.exponents[k];
    }
  }
  // Decoded ahead, so that each value is broadcast from memory.
  struct {
    float values[K];
    int16_t exponents[K];
  } columns[256];
  for (size_t n = 0; n < b.size(); ++n) {
    Decoded<K> decoded;
    decode(b[n], type, decoded);
    std::memcpy(columns[n].values, &decoded.values, sizeof(decoded.values));
    std::memcpy(columns[n].exponents, &decoded.exponents, sizeof(decoded.exponents));
  }
  for (size_t n = 0; n < b.size(); ++n) {
    Decoded<16> c{__builtin_bit_cast(Floats, d[n])};
    findExponents(c, -126);
    Shorts largest = c.exponents;
    for (int k = 0; k < K; ++k)
      largest = __builtin_elementwise_max(largest, aByK[k].exponents + columns[n].exponents[k]);
    largest = largest < Shorts(kZeroExponent / 2) ? Shorts(0) : largest;
    if (__builtin_reduce_or((largest < Shorts(kLeastFastExponent)) |
                            (largest > Shorts(kGreatestFastExponent)))) {
      for (int row = 0; row < 16; ++row)
        d[n][row] = dotProduct(type, a[row], type, b[n], d[n][row]);
      continue;
    }
    Ints exponents = __builtin_convertvector(largest, Ints);
    Floats up = __builtin_bit_cast(Floats, (127 + kKeptBits - exponents) << 23);
    Floats down = __builtin_bit_cast(Floats, (127 - kKeptBits + exponents) << 23);
    // Eight products and the accumulator fit 32 bits; sixteen do not.
    Ints sums[2] = {__builtin_convertvector(c.values * up, Ints), 0};
    for (int k = 0; k < K; ++k)
      sums[k / 8] += __builtin_convertvector(aByK[k].values * columns[n].values[k] * up, Ints);
    Doubles total =
        __builtin_convertvector(sums[0], Doubles) + __builtin_convertvector(sums[1], Doubles);
    total =
        __builtin_bit_cast(Doubles, __builtin_bit_cast(Vector<uint64_t, 16>, total) & ~lowBits(29));
    d[n] = __builtin_bit_cast(Column, __builtin_convertvector(total, Floats) * down);
  }
}

} // namespace

uint32_t dotProduct(Type typeA, const Operands &a, Type typeB, const Operands &b, uint32_t c) {
  int bits = bitsOf(typeA);
  std::array<double, 33> terms{decodeFloat(c, Type::F32)};
  auto counts = [](double term) { return term != 0 && std::isfinite(term); };
  int largest = counts(terms[0]) ? exponentOf(terms[0], Type::F32) : kLeastExponent;
  for (int k = 0; k < 256 / bits; ++k) {
    double x = decodeFloat(elementOf(a, k, bits), typeA);
    double y = decodeFloat(elementOf(b, k, bits), typeB);
    terms[k + 1] = x * y;
    if (counts(x * y))
      largest = std::max(largest, exponentOf(x, typeA) + exponentOf(y, typeB));
  }
  // Doubles hold these integers exactly, and give infinities and NaN their usual meaning.
  double scale = std::ldexp(1.0, kKeptBits - largest);
  double sum = 0;
  for (double term : terms)
    sum += std::trunc(term * scale);
  sum /= scale;
  if (std::abs(sum) >= 0x1p128)
    sum *= INFINITY;
  uint32_t result = encodeFloat(sum, Type::F32, Rounding::Zero);
  return result == 0x80000000 ? 0 : result;
}

void multiplyAccumulate(const Instruction &in, const std::array<Operands, 16> &a,
                        std::span<const Operands> b, std::span<Column> d) {
  if (hostHasSimd() && in.type2 == Type::TF32)
    return multiplyVectorized<8>(in.type2, a, b, d);
  if (hostHasSimd() && (in.type2 == Type::F16 || in.type2 == Type::BF16))
    return multiplyVectorized<16>(in.type2, a, b, d);
  for (size_t n = 0; n < b.size(); ++n)
    for (int row = 0; row < 16; ++row)
      d[n][row] = isFloat(in.type2) ? dotProduct(in.type2, a[row], in.type3, b[n], d[n][row])
                                    : integerDotProduct(in, a[row], b[n], d[n][row]);
}

} // namespace kix::sim
