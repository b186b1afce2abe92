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

using LaneOrder = std::make_index_sequence<kLanes>;

/// Exponents that keep a zero out of the maximum, and push an infinity above the range and a NaN
/// above that, whatever they are multiplied by.
constexpr int kZeroExponent = -1000;
constexpr int kInfiniteExponent = 2000;
constexpr int kNanExponent = 8000;
/// With the largest exponent in this range, f32 holds every term that matters, and the result.
constexpr int kLeastFastExponent = -100;
constexpr int kGreatestFastExponent = 120;

// Vectors go by reference, since how they are passed depends on the target's features.
template <int Size>
struct Decoded {
  Vector<float, Size> values;
  Vector<int16_t, Size> exponents;
};

/// One k of eight columns of B: the even columns, then the odd ones.
struct DecodedColumns {
  float values[2][4];
  int16_t exponents[2][4];
};

template <int Size>
[[gnu::always_inline]] inline void findExponents(Decoded<Size> &decoded, int least) {
  using Ints = Vector<int32_t, Size>;
  Ints magnitudes = __builtin_bit_cast(Ints, decoded.values) & 0x7fffffff;
  Ints exponents = __builtin_elementwise_max((magnitudes >> 23) - 127, Ints(least));
  exponents = magnitudes == 0 ? Ints(kZeroExponent) : exponents;
  exponents = magnitudes == 0x7f800000 ? Ints(kInfiniteExponent) : exponents;
  exponents = magnitudes > 0x7f800000 ? Ints(kNanExponent) : exponents;
  decoded.exponents = __builtin_convertvector(exponents, Vector<int16_t, Size>);
}

/// The element number `part` of each word.
template <Type Input, int Size>
[[gnu::always_inline]] inline void decode(const Vector<uint32_t, Size> &words, int part,
                                          Decoded<Size> &decoded) {
  using Floats = Vector<float, Size>;
  if constexpr (Input == Type::TF32) {
    decoded.values = __builtin_bit_cast(Floats, words & 0xffffe000);
  } else if constexpr (Input == Type::BF16) {
    decoded.values = __builtin_bit_cast(Floats, words >> (part * 16) << 16);
  } else {
    auto halves = __builtin_convertvector(words >> (part * 16), Vector<uint16_t, Size>);
    decoded.values =
        __builtin_convertvector(__builtin_bit_cast(Vector<_Float16, Size>, halves), Floats);
  }
  findExponents(decoded, Input == Type::F16 ? -14 : -126);
}

/// Gives each lane the element of the lane number `Member` of its quad.
template <int Member, size_t... Lane>
[[gnu::always_inline]] inline void spreadInQuads(const Decoded<kLanes> &from, Decoded<kLanes> &to,
                                                 std::index_sequence<Lane...>) {
  to.values = __builtin_shufflevector(from.values, from.values, (Lane / 4 * 4 + Member)...);
  to.exponents =
      __builtin_shufflevector(from.exponents, from.exponents, (Lane / 4 * 4 + Member)...);
}

template <typename Element, size_t... Lane>
[[gnu::always_inline]] inline void repeatForQuads(const Element *four, Vector<Element, kLanes> &to,
                                                  std::index_sequence<Lane...>) {
  Vector<Element, 4> quad;
  std::memcpy(&quad, four, sizeof(quad));
  to = __builtin_shufflevector(quad, quad, (Lane % 4)...);
}

/// `rows[half][k]` gets, for each lane, that element of its row in the upper or the lower half.
template <Type Input, int K>
[[gnu::always_inline]] inline void decodeRows(const FragmentA &a, Decoded<kLanes> (&rows)[2][K]) {
  for (int index = 0; index < 4; ++index) {
    Vector<uint32_t, kLanes> words;
    std::memcpy(&words, &a[index], sizeof(words));
    for (int part = 0; part < K / 8; ++part) {
      Decoded<kLanes> decoded;
      decode<Input, kLanes>(words, part, decoded);
      Decoded<kLanes> *first = &rows[index % 2][part * 8 + index / 2 * 4];
      spreadInQuads<0>(decoded, first[0], LaneOrder());
      spreadInQuads<1>(decoded, first[1], LaneOrder());
      spreadInQuads<2>(decoded, first[2], LaneOrder());
      spreadInQuads<3>(decoded, first[3], LaneOrder());
    }
  }
}

/// Transposes the eight columns at `b`, into the order of k that decodeRows uses.
template <Type Input, int K>
[[gnu::always_inline]] inline void decodeColumns(const Operands *b, DecodedColumns (&columns)[K]) {
  using Words = Vector<uint32_t, 8>;
  for (int first : {0, 4}) {
    Words pairs[4];
    for (size_t pair = 0; pair < 4; ++pair) {
      Vector<uint32_t, 4> even;
      Vector<uint32_t, 4> odd;
      std::memcpy(&even, &b[2 * pair][first], sizeof(even));
      std::memcpy(&odd, &b[2 * pair + 1][first], sizeof(odd));
      pairs[pair] = __builtin_shufflevector(even, odd, 0, 1, 2, 3, 4, 5, 6, 7);
    }
    Words low[2];
    Words high[2];
    for (size_t at = 0; at < 2; ++at) {
      low[at] = __builtin_shufflevector(pairs[2 * at], pairs[2 * at + 1], 0, 8, 1, 9, 4, 12, 5, 13);
      high[at] =
          __builtin_shufflevector(pairs[2 * at], pairs[2 * at + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    Words words[4] = {__builtin_shufflevector(low[0], low[1], 0, 1, 8, 9, 4, 5, 12, 13),
                      __builtin_shufflevector(low[0], low[1], 2, 3, 10, 11, 6, 7, 14, 15),
                      __builtin_shufflevector(high[0], high[1], 0, 1, 8, 9, 4, 5, 12, 13),
                      __builtin_shufflevector(high[0], high[1], 2, 3, 10, 11, 6, 7, 14, 15)};
    for (int word = 0; word < 4; ++word) {
      for (int part = 0; part < K / 8; ++part) {
        Decoded<8> decoded;
        decode<Input, 8>(words[word], part, decoded);
        DecodedColumns &column = columns[part * 8 + first + word];
        std::memcpy(column.values, &decoded.values, sizeof(column.values));
        std::memcpy(column.exponents, &decoded.exponents, sizeof(column.exponents));
      }
    }
  }
}

/// Updates one accumulator of all lanes. Returns the lanes that it has left to dotProduct.
template <int K>
[[gnu::always_inline]] inline LaneMask accumulate(const Decoded<kLanes> (&rows)[K],
                                                  const DecodedColumns (&columns)[K], int parity,
                                                  LaneWords &accumulator) {
  using Floats = Vector<float, kLanes>;
  using Ints = Vector<int32_t, kLanes>;
  using Words = Vector<uint32_t, kLanes>;
  using Shorts = Vector<int16_t, kLanes>;
  Decoded<kLanes> c;
  std::memcpy(&c.values, &accumulator, sizeof(accumulator));
  findExponents(c, -126);
  Shorts largest = c.exponents;
  for (int k = 0; k < K; ++k) {
    Shorts exponents;
    repeatForQuads(columns[k].exponents[parity], exponents, LaneOrder());
    largest = __builtin_elementwise_max(largest, rows[k].exponents + exponents);
  }
  largest = largest < Shorts(kZeroExponent / 2) ? Shorts(0) : largest;
  Shorts isUnusual =
      (largest < Shorts(kLeastFastExponent)) | (largest > Shorts(kGreatestFastExponent));
  Words shifted = __builtin_bit_cast(Words, __builtin_convertvector(largest, Ints)) << 23;
  Floats up = __builtin_bit_cast(Floats, ((127U + kKeptBits) << 23) - shifted);

  // Eight products and the accumulator fit 32 bits; sixteen almost always do.
  Words sums[2] = {__builtin_bit_cast(Words, __builtin_convertvector(c.values * up, Ints)), 0};
#pragma unroll
  for (int k = 0; k < K; ++k) {
    Floats values;
    repeatForQuads(columns[k].values[parity], values, LaneOrder());
    sums[k / 8] +=
        __builtin_bit_cast(Words, __builtin_convertvector(rows[k].values * values * up, Ints));
  }
  Words sum = sums[0] + sums[1];
  Ints overflows = __builtin_bit_cast(Ints, (sums[0] ^ sum) & (sums[1] ^ sum));
  // With the first bit that f32 drops cleared, the conversion truncates.
  Words magnitude = __builtin_bit_cast(Ints, sum) < 0 ? -sum : sum;
  Floats truncated =
      __builtin_convertvector(__builtin_bit_cast(Ints, magnitude & ~(magnitude >> 24)), Floats);
  Floats down = __builtin_bit_cast(Floats, ((127U - kKeptBits) << 23) + shifted);
  Words result = __builtin_bit_cast(Words, truncated * down) | (sum & 0x80000000);

  LaneMask left = 0;
  if (__builtin_reduce_or(isUnusual) || (K > 8 && __builtin_reduce_or(overflows) < 0)) {
    // NaN is common: unwritten shared memory, at a tile's ragged edge, reads as one.
    Ints isNan = __builtin_convertvector(largest, Ints) > kNanExponent + 2 * kZeroExponent;
    Ints isLeft = (__builtin_convertvector(isUnusual, Ints) | overflows >> 31) & ~isNan;
    result = isNan ? Words(kSingleNan) : isLeft ? __builtin_bit_cast(Words, c.values) : result;
    left = __builtin_bit_cast(LaneMask, __builtin_convertvector(isLeft, Vector<bool, kLanes>));
  }
  std::memcpy(&accumulator, &result, sizeof(accumulator));
  return left;
}

uint32_t anyDotProduct(const Instruction &in, const Operands &a, const Operands &b, uint32_t c) {
  return isFloat(in.type2) ? dotProduct(in.type2, a, in.type3, b, c)
                           : integerDotProduct(in, a, b, c);
}

[[gnu::noinline]] void accumulateSlowly(const Instruction &in, const FragmentA &a,
                                        std::span<const Operands> b, int index, LaneMask lanes,
                                        LaneWords &d) {
  for (; lanes; lanes &= lanes - 1) {
    int lane = std::countr_zero(lanes);
    d[lane] = anyDotProduct(in, rowOf(a, accumulatorRow(index, lane)),
                            b[accumulatorColumn(index, lane)], d[lane]);
  }
}

/// Works on accumulators as they lie in registers.
template <Type Input>
KIX_SIMD void multiplyVectorized(const Instruction &in, const FragmentA &a,
                                 std::span<const Operands> b, std::span<LaneWords> d) {
  constexpr int kDepth = Input == Type::TF32 ? 8 : 16;
  Decoded<kLanes> rows[2][kDepth];
  decodeRows<Input>(a, rows);
  DecodedColumns columns[kDepth];
  for (size_t index = 0; index < d.size(); ++index) {
    if (index % 4 == 0)
      decodeColumns<Input>(&b[index * 2], columns);
    if (LaneMask left = accumulate(rows[index / 2 % 2], columns, index % 2, d[index]))
      accumulateSlowly(in, a, b, index, left, d[index]);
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

Operands rowOf(const FragmentA &a, int row) {
  Operands operands;
  for (int word = 0; word < 8; ++word)
    operands[word] = a[row / 8 + word / 4 * 2][row % 8 * 4 + word % 4];
  return operands;
}

void multiplyAccumulate(const Instruction &in, const FragmentA &a, std::span<const Operands> b,
                        std::span<LaneWords> d) {
  if (hostHasSimd() && in.type2 == Type::TF32)
    return multiplyVectorized<Type::TF32>(in, a, b, d);
  if (hostHasSimd() && in.type2 == Type::F16)
    return multiplyVectorized<Type::F16>(in, a, b, d);
  if (hostHasSimd() && in.type2 == Type::BF16)
    return multiplyVectorized<Type::BF16>(in, a, b, d);
  for (size_t index = 0; index < d.size(); ++index)
    accumulateSlowly(in, a, b, index, kAllLanes, d[index]);
}

void multiplySparse(const Instruction &in, const FragmentA &a, const SparseIndices &indices,
                    std::span<const Operands> b, std::span<LaneWords> d) {
  int bits = sparseUnitBits(in.type2);
  int unitsPerColumn = 256 / bits;
  for (size_t index = 0; index < d.size(); ++index) {
    for (int lane = 0; lane < kLanes; ++lane) {
      int row = accumulatorRow(index, lane);
      Operands chosen{};
      for (int unit = 0; unit < in.k * bitsOf(in.type2) / (2 * bits); ++unit) {
        int from = unit / 2 * 4 + (indices[row] >> 2 * unit & 3);
        const Operands &column = b[from / unitsPerColumn * in.n + accumulatorColumn(index, lane)];
        chosen[unit * bits / 32] |= elementOf(column, from % unitsPerColumn, bits)
                                    << unit * bits % 32;
      }
      d[index][lane] = anyDotProduct(in, rowOf(a, row), chosen, d[index][lane]);
    }
  }
}

} // namespace kix::sim
