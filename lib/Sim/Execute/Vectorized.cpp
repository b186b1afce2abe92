// The common arithmetic instructions over all 32 lanes at once. Each gives executeScalar's bits.
#include "Handlers.h"
#include "Numbers.h"
#include "Simd.h"

#include <cfenv>
#include <cmath>

namespace kix::sim {
namespace {

using U32 = uint32_t;
using S32 = int32_t;
using U64 = uint64_t;
using S64 = int64_t;

template <typename Value>
[[gnu::always_inline]] inline Value laneOf(const uint32_t *storage, int lane) {
  Value value;
  std::memcpy(&value, storage + lane * (sizeof(Value) / 4), sizeof(Value));
  return value;
}

[[gnu::noinline]] void writeSomeLanes(uint32_t *to, const void *from, size_t bytes,
                                      LaneMask lanes) {
  const auto *words = static_cast<const char *>(from);
  for (int lane : LanesOf(lanes)) {
    if (bytes == 4)
      std::memcpy(to + lane, words + lane * 4, 4);
    else
      std::memcpy(to + lane * 2, words + lane * 8, 8);
  }
}

template <typename Value>
[[gnu::always_inline]] inline void write(Warp &warp, const Operand &result,
                                         const Value (&values)[kLanes], LaneMask lanes) {
  if (lanes == kAllLanes)
    std::memcpy(warp.writableStorage(result), values, sizeof(values));
  else
    writeSomeLanes(warp.writableStorage(result), values, sizeof(Value), lanes);
}

template <auto Function, typename Result, typename... Arguments, size_t... Index>
[[gnu::always_inline]] inline void apply(Warp &warp, const Instruction &in, LaneMask lanes,
                                         std::index_sequence<Index...>) {
  const uint32_t *sources[] = {warp.storage(in.sources[Index])...};
  if constexpr (std::is_same_v<Result, bool>) {
    LaneMask bits = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      bits |= Function(laneOf<Arguments>(sources[Index], lane)...) ? laneBit(lane) : 0;
    warp.setPredicate(in.results[0], bits, lanes);
  } else {
    Result values[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] = Function(laneOf<Arguments>(sources[Index], lane)...);
    write(warp, in.results[0], values, lanes);
  }
}

template <auto Function, typename Result, typename... Arguments>
KIX_SIMD void lanewise(Warp &warp, const Instruction &in, LaneMask lanes) {
  apply<Function, Result, Arguments...>(warp, in, lanes, std::index_sequence_for<Arguments...>());
}

bool isData(const Operand &operand, size_t bytes) {
  return (operand.kind == Operand::Register || operand.kind == Operand::Constant) &&
         operand.bytes == bytes;
}

bool operandsAre(const Instruction &in, size_t resultBytes, std::initializer_list<size_t> bytes) {
  return in.results.size() == 1 &&
         (resultBytes == 1 ? in.results[0].kind == Operand::Predicate
                           : isData(in.results[0], resultBytes)) &&
         std::ranges::equal(in.sources, bytes, isData);
}

template <auto Function, typename Result, typename... Arguments>
Handler matching(const Instruction &in, Result (*)(Arguments...)) {
  bool fits = operandsAre(in, sizeof(Result), {sizeof(Arguments)...});
  return fits ? lanewise<Function, Result, Arguments...> : nullptr;
}

/// The handler that applies `Function`, if the operands have the widths of its signature.
template <auto Function>
Handler use(const Instruction &in) {
  return matching<Function>(in, +Function);
}

template <typename Value>
KIX_SIMD void select(Warp &warp, const Instruction &in, LaneMask lanes) {
  const uint32_t *whenTrue = warp.storage(in.sources[0]);
  const uint32_t *whenFalse = warp.storage(in.sources[1]);
  LaneMask chosen = warp.predicate(in.sources[2]);
  Value values[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    Value mask = -Value(chosen >> lane & 1);
    values[lane] =
        (laneOf<Value>(whenTrue, lane) & mask) | (laneOf<Value>(whenFalse, lane) & ~mask);
  }
  write(warp, in.results[0], values, lanes);
}

void predicateLogic(Warp &warp, const Instruction &in, LaneMask lanes) {
  LaneMask a = warp.predicate(in.sources.front());
  LaneMask b = warp.predicate(in.sources.back());
  LaneMask bits = in.op == Op::Or    ? a | b
                  : in.op == Op::Xor ? a ^ b
                  : in.op == Op::Not ? ~a
                                     : a & b;
  warp.setPredicate(in.results[0], bits, lanes);
}

constexpr U32 canonical(float value) {
  return value != value ? kSingleNan : std::bit_cast<U32>(value);
}

constexpr float flushed(float value) {
  U32 bits = std::bit_cast<U32>(value);
  return std::bit_cast<float>(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

constexpr U32 toBf16(U32 bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

constexpr U32 toF16(float value) {
  return value != value ? 0x7fff : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

template <bool IsMax>
constexpr U32 extremum(float a, float b) {
  U32 x = std::bit_cast<U32>(a);
  U32 y = std::bit_cast<U32>(b);
  // Equal values differ at most in the sign of a zero.
  U32 chosen = a == b ? (IsMax ? x & y : x | y) : (a > b) == IsMax ? x : y;
  return a != a ? canonical(b) : b != b ? x : chosen;
}

template <typename Value>
Handler comparison(const Instruction &in) {
  switch (in.compare) {
  case Compare::Eq:
    return use<[](Value a, Value b) { return a == b; }>(in);
  case Compare::Ne:
    return use<[](Value a, Value b) { return a < b || a > b; }>(in);
  case Compare::Lt:
    return use<[](Value a, Value b) { return a < b; }>(in);
  case Compare::Le:
    return use<[](Value a, Value b) { return a <= b; }>(in);
  case Compare::Gt:
    return use<[](Value a, Value b) { return a > b; }>(in);
  case Compare::Ge:
    return use<[](Value a, Value b) { return a >= b; }>(in);
  default:
    return nullptr;
  }
}

Handler unorderedComparison(const Instruction &in) {
  switch (in.compare) {
  case Compare::Neu:
    return use<[](float a, float b) { return a != b; }>(in);
  case Compare::Ltu:
    return use<[](float a, float b) { return !(a >= b); }>(in);
  case Compare::Leu:
    return use<[](float a, float b) { return !(a > b); }>(in);
  case Compare::Gtu:
    return use<[](float a, float b) { return !(a <= b); }>(in);
  case Compare::Geu:
    return use<[](float a, float b) { return !(a < b); }>(in);
  case Compare::Num:
    return use<[](float a, float b) { return !std::isunordered(a, b); }>(in);
  case Compare::Nan:
    return use<[](float a, float b) { return std::isunordered(a, b); }>(in);
  default:
    return nullptr;
  }
}

/// Writes the two halves of each lane's value.
template <typename Value>
KIX_SIMD void unpack(Warp &warp, const Instruction &in, LaneMask lanes) {
  constexpr int kHalf = sizeof(Value) * 4;
  const uint32_t *source = warp.storage(in.sources[0]);
  U32 halves[2][kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    halves[0][lane] = laneOf<Value>(source, lane) & lowBits(kHalf);
    halves[1][lane] = laneOf<Value>(source, lane) >> kHalf;
  }
  for (int half : {0, 1})
    if (in.results[half].isVariable())
      write(warp, in.results[half], halves[half], lanes);
}

/// `Value` has the width and the signedness of the instruction's type.
template <typename Value>
Handler integerHandler(const Instruction &in) {
  using Bits = std::make_unsigned_t<Value>;
  using Double = std::conditional_t<std::is_signed_v<Value>, S64, U64>;
  constexpr U32 kWidth = sizeof(Value) * 8;
  switch (in.op) {
  case Op::Min:
    return use<[](Value a, Value b) { return std::min(a, b); }>(in);
  case Op::Max:
    return use<[](Value a, Value b) { return std::max(a, b); }>(in);
  case Op::Shr:
    return use<[](Value a, U32 n) -> Value {
      return n < kWidth ? a >> n : a >> (kWidth - 1) >> 1;
    }>(in);
  case Op::Setp:
    return comparison<Value>(in);
  default:
    break;
  }
  if constexpr (kWidth == 32) {
    if (in.op == Op::Mul && in.mode == Mode::Hi)
      return use<[](Value a, Value b) { return Bits(Double{a} * b >> 32); }>(in);
    if (in.op == Op::Mul && in.mode == Mode::Wide)
      return use<[](Value a, Value b) { return Double{a} * b; }>(in);
    if (in.op == Op::Mad && in.mode == Mode::Wide)
      return use<[](Value a, Value b, U64 c) { return U64(Double{a} * b) + c; }>(in);
    if (in.op == Op::Div)
      return use<[](Value a, Value b) { return Bits(b ? Double{a} / b : -1); }>(in);
    if (in.op == Op::Rem)
      return use<[](Value a, Value b) { return Bits(b ? Double{a} % b : -1); }>(in);
  }
  return nullptr;
}

/// The instructions whose low bits depend on neither the sign nor the higher bits.
template <typename Bits>
Handler bitsHandler(const Instruction &in) {
  switch (in.op) {
  case Op::Add:
    return use<[](Bits a, Bits b) { return a + b; }>(in);
  case Op::Sub:
    return use<[](Bits a, Bits b) { return a - b; }>(in);
  case Op::Neg:
    return use<[](Bits a) { return -a; }>(in);
  case Op::Mul:
    return in.mode == Mode::Lo ? use<[](Bits a, Bits b) { return a * b; }>(in) : nullptr;
  case Op::Mad:
    return in.mode == Mode::Lo ? use<[](Bits a, Bits b, Bits c) { return a * b + c; }>(in)
                               : nullptr;
  case Op::And:
    return use<[](Bits a, Bits b) { return a & b; }>(in);
  case Op::Or:
    return use<[](Bits a, Bits b) { return a | b; }>(in);
  case Op::Xor:
    return use<[](Bits a, Bits b) { return a ^ b; }>(in);
  case Op::Not:
    return use<[](Bits a) { return ~a; }>(in);
  case Op::Shl:
    return use<[](Bits a, U32 n) -> Bits { return n < sizeof(Bits) * 8 ? a << n : 0; }>(in);
  default:
    return nullptr;
  }
}

/// The f32 instructions that singleHandler leaves out.
Handler functionHandler(const Instruction &in) {
  if (in.has(Flag::Ftz)) {
    if (in.op == Op::Ex2)
      return use<[](float a) { return canonical(flushed(std::exp2(double{a}))); }>(in);
    if (in.op == Op::Rcp)
      return use<[](float a) { return canonical(flushed(1 / flushed(a))); }>(in);
    if (in.op == Op::Rsqrt)
      return use<[](float a) { return canonical(1 / std::sqrt(double{flushed(a)})); }>(in);
    return nullptr;
  }
  if (in.flags == uint64_t{1} << int(Flag::NaN) && in.op == Op::Max)
    return use<[](float a, float b) {
      return std::isunordered(a, b) ? kSingleNan : extremum<true>(a, b);
    }>(in);
  if (in.flags == uint64_t{1} << int(Flag::NaN) && in.op == Op::Min)
    return use<[](float a, float b) {
      return std::isunordered(a, b) ? kSingleNan : extremum<false>(a, b);
    }>(in);
  switch (in.op) {
  case Op::Ex2:
    return use<[](float a) { return canonical(std::exp2(double{a})); }>(in);
  case Op::Sqrt:
    return use<[](float a) { return canonical(std::sqrt(a)); }>(in);
  case Op::Rsqrt:
    return use<[](float a) { return canonical(1 / std::sqrt(double{a})); }>(in);
  case Op::Copysign:
    return use<[](U32 a, U32 b) { return (a & 0x80000000) | (b & 0x7fffffff); }>(in);
  default:
    return nullptr;
  }
}

Handler singleHandler(const Instruction &in) {
  if (in.flags != 0 && !(in.op == Op::Div && in.flags == uint64_t{1} << int(Flag::Full)))
    return nullptr;
  switch (in.op) {
  case Op::Add:
    return use<[](float a, float b) { return canonical(a + b); }>(in);
  case Op::Sub:
    return use<[](float a, float b) { return canonical(a - b); }>(in);
  case Op::Mul:
    return use<[](float a, float b) { return canonical(a * b); }>(in);
  case Op::Fma:
    return use<[](float a, float b, float c) { return canonical(__builtin_fmaf(a, b, c)); }>(in);
  case Op::Div:
    return use<[](float a, float b) { return canonical(a / b); }>(in);
  case Op::Rcp:
    return use<[](float a) { return canonical(1 / a); }>(in);
  case Op::Abs:
    return use<[](float a) { return canonical(__builtin_fabsf(a)); }>(in);
  case Op::Neg:
    return use<[](float a) { return canonical(-a); }>(in);
  case Op::Min:
    return use<extremum<false>>(in);
  case Op::Max:
    return use<extremum<true>>(in);
  case Op::Setp:
    return in.compare < Compare::Equ ? comparison<float>(in) : unorderedComparison(in);
  default:
    return nullptr;
  }
}

void singleWithRounding(Warp &warp, const Instruction &in, LaneMask lanes) {
  Handler handler = singleHandler(in);
  std::fesetround(hostRoundingOf(in.rounding));
  handler(warp, in, lanes);
  std::fesetround(FE_TONEAREST);
}

Handler doubleHandler(const Instruction &in) {
  switch (in.op) {
  case Op::Add:
    return use<[](double a, double b) { return a + b; }>(in);
  case Op::Mul:
    return use<[](double a, double b) { return a * b; }>(in);
  case Op::Fma:
    return use<[](double a, double b, double c) { return __builtin_fma(a, b, c); }>(in);
  default:
    return nullptr;
  }
}

Handler conversionHandler(const Instruction &in) {
  auto is = [&](Type to, Type from, uint64_t flags = 0, Rounding rounding = Rounding::Nearest) {
    return in.type == to && in.type2 == from && in.flags == flags &&
           std::max(in.rounding, Rounding::Nearest) == rounding;
  };
  constexpr uint64_t kToInteger = uint64_t{1} << int(Flag::ToInteger);
  if (is(Type::TF32, Type::F32, 0, Rounding::NearestAway))
    return use<[](U32 a) { return ((a & 0x7fffffff) < 0x7f800000 ? a + 0x1000 : a) & 0xffffe000; }>(
        in);
  if (is(Type::F32, Type::F32, uint64_t{1} << int(Flag::Sat)))
    return use<[](float a) { return a > 0 ? std::min(a, 1.0F) : 0.0F; }>(in);
  if (is(Type::F32, Type::F32, kToInteger))
    return use<[](float a) { return canonical(__builtin_roundevenf(a)); }>(in);
  if (is(Type::S32, Type::F32, kToInteger, Rounding::Zero))
    return use<[](float a) {
      return a != a ? 0 : S32(std::clamp<double>(a, INT32_MIN, INT32_MAX));
    }>(in);
  if (is(Type::F32, Type::U32))
    return use<[](U32 a) { return float(a); }>(in);
  if (is(Type::F32, Type::F64))
    return use<[](double a) { return float(a); }>(in);
  if (is(Type::S32, Type::S16))
    return use<[](U32 a) { return S32{int16_t(a)}; }>(in);
  if (is(Type::S64, Type::S32))
    return use<[](S32 a) { return S64{a}; }>(in);
  if (is(Type::U64, Type::U32))
    return use<[](U32 a) { return U64{a}; }>(in);
  if (is(Type::U32, Type::U64))
    return use<[](U64 a) { return U32(a); }>(in);
  if (is(Type::U32, Type::U16) || is(Type::U16, Type::U32))
    return use<[](U32 a) { return a & 0xffff; }>(in);
  if (is(Type::F32, Type::S32))
    return use<[](S32 a) { return float(a); }>(in);
  if (is(Type::F64, Type::F32))
    return use<[](float a) { return double{a}; }>(in);
  if (is(Type::TF32, Type::F32))
    return use<roundToTf32>(in);
  if (is(Type::BF16, Type::F32))
    return use<toBf16>(in);
  if (is(Type::BF16x2, Type::F32))
    return use<[](U32 a, U32 b) { return toBf16(a) << 16 | toBf16(b); }>(in);
  if (is(Type::F32, Type::BF16))
    return use<[](U32 a) { return a << 16; }>(in);
  if (is(Type::F16, Type::F32))
    return use<toF16>(in);
  if (is(Type::F16x2, Type::F32))
    return use<[](float a, float b) { return toF16(a) << 16 | toF16(b); }>(in);
  if (is(Type::F32, Type::F16))
    return use<[](U32 a) { return canonical(std::bit_cast<_Float16>(uint16_t(a))); }>(in);
  return nullptr;
}

Handler moveHandler(const Instruction &in) {
  if (in.op == Op::Selp) {
    size_t bytes = in.results[0].bytes;
    if (!isData(in.results[0], bytes) || !isData(in.sources[0], bytes) ||
        !isData(in.sources[1], bytes))
      return nullptr;
    return bytes == 8 ? select<U64> : select<U32>;
  }
  if (in.op == Op::Unpack) {
    bool fits = in.results.size() == 2 && in.results[0].bytes == 4 && in.results[1].bytes == 4 &&
                in.sources[0].bytes * 8 == bitsOf(in.type);
    return !fits ? nullptr : bitsOf(in.type) == 64 ? unpack<U64> : unpack<U32>;
  }
  if (in.op == Op::Pack && bitsOf(in.type) == 16)
    return nullptr;
  if (in.op == Op::Pack && bitsOf(in.type) == 32)
    return use<[](U32 a, U32 b) { return (a & 0xffff) | b << 16; }>(in);
  if (in.op == Op::Pack)
    return use<[](U32 a, U32 b) { return a | U64{b} << 32; }>(in);
  return bitsOf(in.type) == 64 ? use<[](U64 a) { return a; }>(in)
                               : use<[](U32 a) { return a; }>(in);
}

Handler bitFieldHandler(const Instruction &in) {
  if (in.op == Op::Bfe && in.type == Type::U32)
    return use<[](U32 a, U32 start, U32 length) {
      U32 shifted = (start & 255) < 32 ? a >> start % 32 : 0;
      return (length & 255) < 32 ? shifted & ((1U << length % 32) - 1) : shifted;
    }>(in);
  if (in.op == Op::Prmt && in.mode == Mode::None)
    return use<[](U32 a, U32 b, U32 selector) {
      U32 result = 0;
      for (int index = 0; index < 4; ++index, selector >>= 4) {
        U32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 255;
        result |= (selector & 8 ? (byte >> 7) * 255 : byte) << index * 8;
      }
      return result;
    }>(in);
  if (in.op == Op::Shf && in.mode == Mode::Left)
    return use<[](U32 a, U32 b, U32 n) { return b << n % 32 | a >> 1 >> (31 - n % 32); }>(in);
  if (in.op == Op::Shf)
    return use<[](U32 a, U32 b, U32 n) { return a >> n % 32 | b << 1 << (31 - n % 32); }>(in);
  if (in.op == Op::Shr && in.type == Type::U16)
    return use<[](U32 a, U32 n) { return n < 16 ? (a & 0xffff) >> n : 0; }>(in);
  if (in.op == Op::Mul && in.mode == Mode::Wide && in.type == Type::U16)
    return use<[](U32 a, U32 b) { return (a & 0xffff) * (b & 0xffff); }>(in);
  return nullptr;
}

} // namespace

Handler vectorizedHandlerOf(const Instruction &in) {
  if (in.type == Type::Pred && in.results.size() == 1)
    return predicateLogic;
  if (!hostHasSimd())
    return nullptr;
  if (in.op == Op::Cvt)
    return conversionHandler(in);
  if (in.rounding > Rounding::Nearest)
    return in.type == Type::F32 && singleHandler(in) ? singleWithRounding : nullptr;
  if (in.op == Op::Mov || in.op == Op::Pack || in.op == Op::Unpack || in.op == Op::Selp ||
      (in.op == Op::Cvta && in.space == Space::Global))
    return moveHandler(in);
  if (in.type == Type::F32)
    return singleHandler(in) ? singleHandler(in) : functionHandler(in);
  if (in.flags != 0)
    return nullptr;
  if (isFloat(in.type) || elementOf(in.type) != in.type)
    return in.type == Type::F64 ? doubleHandler(in) : nullptr;
  int bits = bitsOf(in.type);
  if (Handler handler = bits == 64 ? bitsHandler<U64>(in) : bitsHandler<U32>(in))
    return handler;
  if (Handler handler = bitFieldHandler(in))
    return handler;
  if (bits == 32)
    return isSigned(in.type) ? integerHandler<S32>(in) : integerHandler<U32>(in);
  if (bits == 64)
    return isSigned(in.type) ? integerHandler<S64>(in) : integerHandler<U64>(in);
  return nullptr;
}

} // namespace kix::sim
