// Floating-point arithmetic in every format and rounding mode. Narrow formats are computed in
// double precision, rounded to odd so that the final rounding is the only one that counts.
#include "Numbers.h"

#include <cfenv>
#include <cmath>

namespace kix::sim {
namespace {

struct Format {
  int exponentBits;
  int fractionBits;

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  uint64_t signBit() const { return uint64_t{1} << (exponentBits + fractionBits); }
  uint64_t infinity() const { return lowBits(exponentBits) << fractionBits; }
};

/// TF32 here has 19 bits, without its padding.
Format formatOf(Type type) {
  switch (type) {
  case Type::F16:
    return {5, 10};
  case Type::BF16:
    return {8, 7};
  case Type::TF32:
    return {8, 10};
  case Type::E4M3:
    return {4, 3};
  case Type::E5M2:
    return {5, 2};
  case Type::F64:
    return {11, 52};
  default:
    return {8, 23};
  }
}

double powerOfTwo(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }

uint64_t flushed(uint64_t bits, Type type) {
  Format format = formatOf(type);
  return bits & format.infinity() ? bits : bits & format.signBit();
}

double roundToInteger(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  case Rounding::NearestAway:
    return std::round(value);
  default:
    return std::nearbyint(value);
  }
}

/// a + b, with its last bit set if it is inexact.
double addToOdd(double a, double b, Rounding rounding) {
  double sum = a + b;
  if (sum == 0 && rounding == Rounding::Down)
    return -(-a - b);
  double bPart = sum - a;
  double error = (a - (sum - bPart)) + (b - bPart);
  if (!std::isfinite(sum) || error == 0 || std::bit_cast<uint64_t>(sum) & 1)
    return sum;
  return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

/// Sets the host's rounding mode for as long as it lives. Operands and results must be volatile.
class HostRounding {
public:
  explicit HostRounding(Rounding rounding) : mode(hostRoundingOf(rounding)) {
    if (mode != FE_TONEAREST)
      std::fesetround(mode);
  }
  ~HostRounding() {
    if (mode != FE_TONEAREST)
      std::fesetround(FE_TONEAREST);
  }

private:
  int mode;
};

double extremum(const Instruction &in, double a, double b) {
  bool negative = std::signbit(a) != std::signbit(b);
  if (in.has(Flag::Abs))
    std::tie(a, b) = std::pair(std::abs(a), std::abs(b));
  if (in.has(Flag::NaN) && (std::isnan(a) || std::isnan(b)))
    return NAN;
  bool aIsLess = a < b || (a == b && std::signbit(a));
  double result = std::isnan(a) ? b : std::isnan(b) || aIsLess == (in.op == Op::Min) ? a : b;
  return in.has(Flag::XorSign) && negative ? -result : result;
}

/// The approximate instructions give the exact result here, which lies within the card's error.
double evaluate(const Instruction &in, double a, double b, double c) {
  switch (in.op) {
  case Op::Add:
    return addToOdd(a, b, in.rounding);
  case Op::Sub:
    return addToOdd(a, -b, in.rounding);
  case Op::Mul:
    return a * b;
  case Op::Fma:
    return addToOdd(a * b, c, in.rounding);
  case Op::Div:
    // div.approx multiplies by a reciprocal, which underflows to zero.
    return in.has(Flag::Approx) && std::abs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
  case Op::Abs:
    return std::abs(a);
  case Op::Neg:
    return -a;
  case Op::Min:
  case Op::Max:
    return extremum(in, a, b);
  case Op::Rcp:
    return 1 / a;
  case Op::Sqrt:
    return std::sqrt(a);
  case Op::Rsqrt:
    return 1 / std::sqrt(a);
  case Op::Sin:
    return std::sin(a);
  case Op::Cos:
    return std::cos(a);
  case Op::Lg2:
    return std::log2(a);
  case Op::Ex2:
    return std::exp2(a);
  default:
    return std::tanh(a);
  }
}

double evaluateDouble(const Instruction &in, double x, double y, double z) {
  HostRounding rounding(in.rounding);
  volatile double a = x;
  volatile double b = y;
  volatile double result = in.op == Op::Add   ? a + b
                           : in.op == Op::Sub ? a - b
                           : in.op == Op::Fma ? std::fma(a, b, z)
                                              : evaluate(in, a, b, z);
  return result;
}

double clamped(const Instruction &in, double value) {
  if (in.has(Flag::Sat))
    return value > 0 ? std::min(value, 1.0) : 0;
  return in.has(Flag::Relu) && value <= 0 ? 0 : value;
}

uint64_t evaluateElement(const Instruction &in, Type type, uint64_t a, uint64_t b, uint64_t c) {
  if (in.op == Op::Copysign)
    return (a & formatOf(type).signBit()) | (b & (formatOf(type).signBit() - 1));
  bool flushes = in.has(Flag::Ftz) || in.op == Op::Sin || in.op == Op::Cos;
  auto input = [&](uint64_t bits) {
    return decodeFloat(flushes ? flushed(bits, type) : bits, type);
  };
  if (in.has(Flag::ZeroesFill) && (uint16_t(a) == kFillNan || uint16_t(b) == kFillNan))
    return 0;
  // rcp and rsqrt then use and give only the upper word.
  if (type == Type::F64 && in.has(Flag::Approx) && flushes) {
    constexpr uint64_t kUpperWord = lowBits(32) << 32;
    double result = evaluate(in, input(a & kUpperWord), 0, 0);
    return (std::isnan(result) ? lowBits(63) : flushed(std::bit_cast<uint64_t>(result), type)) &
           kUpperWord;
  }
  if (type == Type::F64)
    return std::bit_cast<uint64_t>(evaluateDouble(in, input(a), input(b), input(c)));
  double result = clamped(in, evaluate(in, input(a), input(b), input(c)));
  uint64_t bits = encodeFloat(result, type, in.rounding);
  return flushes ? flushed(bits, type) : bits;
}

uint64_t integerToFloat(const Instruction &in, __int128 value) {
  // Both halves are exact as doubles.
  volatile double high = static_cast<double>(static_cast<int64_t>(value >> 32)) * 0x1p32;
  volatile double low = static_cast<uint32_t>(value);
  if (in.type != Type::F64)
    return encodeFloat(clamped(in, addToOdd(high, low, Rounding::Nearest)), in.type, in.rounding);
  HostRounding rounding(in.rounding);
  volatile double sum = high + low;
  return std::bit_cast<uint64_t>(clamped(in, sum));
}

uint64_t convertElement(const Instruction &in, Type to, Type from, uint64_t bits) {
  if (!isFloat(from)) {
    __int128 value = widen(bits, from);
    if (isFloat(to))
      return integerToFloat(in, value);
    return in.has(Flag::Sat) ? saturate(value, to) : extend(value, to);
  }
  double value =
      decodeFloat(in.has(Flag::Ftz) && from == Type::F32 ? flushed(bits, from) : bits, from);
  bool isNan = std::isnan(value);
  // These two are integer instructions on the card, and so keep a NaN's bits.
  if (isNan && to == Type::TF32 && in.rounding == Rounding::NearestAway)
    return bits & 0xffffe000;
  if (isNan && to == Type::F32 && from == Type::BF16)
    return uint32_t(bits << 16);
  if (in.has(Flag::ToInteger))
    value = roundToInteger(value, in.rounding);
  if (!isFloat(to) && isNan)
    return from == Type::F64 || bitsOf(to) == 64 ? extend(uint64_t{1} << (bitsOf(to) - 1), to) : 0;
  if (!isFloat(to))
    return saturate(static_cast<__int128>(std::clamp(value, -0x1p65, 0x1p65)), to);
  // Between the two wide formats a NaN keeps its payload.
  if (isNan && to == Type::F32 && from == Type::F64 && !in.has(Flag::Sat))
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  uint64_t result = encodeFloat(clamped(in, value), to, in.rounding, in.has(Flag::SatFinite));
  return in.has(Flag::Ftz) && to == Type::F32 ? flushed(result, to) : result;
}

bool hasClass(Mode mode, uint64_t bits, Type type) {
  double value = decodeFloat(bits, type);
  bool isSubnormal = value != 0 && (bits & formatOf(type).infinity()) == 0;
  switch (mode) {
  case Mode::Finite:
    return std::isfinite(value);
  case Mode::Infinite:
    return std::isinf(value);
  case Mode::Number:
    return !std::isnan(value);
  case Mode::NotANumber:
    return std::isnan(value);
  case Mode::Normal:
    return std::isfinite(value) && !isSubnormal;
  default:
    return isSubnormal;
  }
}

template <typename Value>
bool holds(Compare compare, Value a, Value b) {
  switch (compare) {
  case Compare::Eq:
  case Compare::Equ:
    return a == b;
  case Compare::Ne:
  case Compare::Neu:
    return a != b;
  case Compare::Lt:
  case Compare::Ltu:
    return a < b;
  case Compare::Le:
  case Compare::Leu:
    return a <= b;
  case Compare::Gt:
  case Compare::Gtu:
    return a > b;
  case Compare::Ge:
  case Compare::Geu:
    return a >= b;
  default:
    return compare == Compare::Num;
  }
}

} // namespace

int hostRoundingOf(Rounding rounding) {
  return rounding == Rounding::Zero   ? FE_TOWARDZERO
         : rounding == Rounding::Down ? FE_DOWNWARD
         : rounding == Rounding::Up   ? FE_UPWARD
                                      : FE_TONEAREST;
}

double decodeFloat(uint64_t bits, Type type) {
  if (type == Type::F64)
    return std::bit_cast<double>(bits);
  if (type == Type::F32 || type == Type::TF32)
    return std::bit_cast<float>(uint32_t(type == Type::TF32 ? bits & 0xffffe000 : bits));
  Format format = formatOf(type);
  uint64_t magnitude = bits & (format.signBit() - 1);
  int exponent = magnitude >> format.fractionBits;
  uint64_t significand = (bits & lowBits(format.fractionBits)) | uint64_t(exponent != 0)
                                                                     << format.fractionBits;
  double value =
      significand * powerOfTwo(std::max(exponent, 1) - format.bias() - format.fractionBits);
  // e4m3 has no infinity, and one NaN.
  if (type == Type::E4M3 ? magnitude == 0x7f : magnitude >= format.infinity())
    value = magnitude == format.infinity() ? INFINITY : NAN;
  return bits & format.signBit() ? -value : value;
}

uint64_t encodeFloat(double value, Type type, Rounding rounding, bool staysFinite) {
  if (type == Type::F64)
    return std::bit_cast<uint64_t>(value);
  Format format = formatOf(type);
  int padding = type == Type::TF32 ? 13 : 0;
  if (std::isnan(value))
    return (format.signBit() - 1) << padding;
  bool negative = std::signbit(value);
  uint64_t largest = type == Type::E4M3 ? 0x7e : format.infinity() - 1;
  int least = 1 - format.bias();
  int exponent = std::max<int>(least, (std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023);
  uint64_t magnitude = largest + 1;
  if (exponent <= format.bias() + 1) {
    double units = roundToInteger(value * powerOfTwo(format.fractionBits - exponent), rounding);
    magnitude = (uint64_t(exponent - least) << format.fractionBits) + uint64_t(std::abs(units));
  }
  bool roundsInward =
      rounding == Rounding::Zero || rounding == (negative ? Rounding::Up : Rounding::Down);
  if (magnitude > largest)
    magnitude = staysFinite || (roundsInward && std::isfinite(value)) ? largest : largest + 1;
  return ((negative ? format.signBit() : 0) | magnitude) << padding;
}

uint64_t evaluateFloat(const Instruction &in, const Sources &sources) {
  auto [a, b, c, d, e] = sources;
  if (in.op == Op::Testp)
    return hasClass(in.mode, a, in.type);
  Type element = elementOf(in.type);
  uint64_t result = evaluateElement(in, element, a, b, c);
  if (element != in.type)
    result |= evaluateElement(in, element, a >> 16, b >> 16, c >> 16) << 16;
  return result;
}

uint64_t convert(const Instruction &in, const Sources &sources) {
  Type to = elementOf(in.type);
  Type from = elementOf(in.type2);
  if (to == in.type)
    return convertElement(in, to, from, sources[0]);
  bool fromPacked = from != in.type2;
  uint64_t high = fromPacked ? sources[0] >> bitsOf(from) : sources[0];
  uint64_t low = fromPacked ? sources[0] : sources[1];
  return convertElement(in, to, from, high) << bitsOf(to) | convertElement(in, to, from, low);
}

bool compareValues(const Instruction &in, Type type, uint64_t a, uint64_t b) {
  if (isSigned(type))
    return holds<int64_t>(in.compare, extend(a, type), extend(b, type));
  if (!isFloat(type))
    return holds(in.compare, extend(a, type), extend(b, type));
  double x = decodeFloat(in.has(Flag::Ftz) ? flushed(a, type) : a, type);
  double y = decodeFloat(in.has(Flag::Ftz) ? flushed(b, type) : b, type);
  if (std::isnan(x) || std::isnan(y))
    return in.compare >= Compare::Equ && in.compare != Compare::Num;
  return holds(in.compare, x, y);
}

uint64_t combineValues(Combine combine, Type type, uint64_t old, uint64_t value,
                       bool flushesSubnormals) {
  if (isFloat(type) && combine != Combine::Exch) {
    Instruction in{.op = combine == Combine::Add   ? Op::Add
                         : combine == Combine::Min ? Op::Min
                                                   : Op::Max,
                   .type = type};
    if (flushesSubnormals && type == Type::F32)
      in.set(Flag::Ftz);
    return evaluateFloat(in, {old, value});
  }
  old = extend(old, type);
  value = extend(value, type);
  bool oldIsLess = isSigned(type) ? int64_t(old) < int64_t(value) : old < value;
  switch (combine) {
  case Combine::And:
    return old & value;
  case Combine::Or:
    return old | value;
  case Combine::Xor:
    return old ^ value;
  case Combine::Add:
    return old + value;
  case Combine::Min:
    return oldIsLess ? old : value;
  case Combine::Max:
    return oldIsLess ? value : old;
  case Combine::Inc:
    return oldIsLess ? old + 1 : 0;
  case Combine::Dec:
    return old == 0 || old > value ? value : old - 1;
  default:
    return value;
  }
}

} // namespace kix::sim
