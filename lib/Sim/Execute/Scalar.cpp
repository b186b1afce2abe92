// Every arithmetic instruction, one lane at a time. Floats.cpp has the floating-point part.
#include "Handlers.h"
#include "Numbers.h"
#include "kix/Sim/Windows.h"

namespace kix::sim {
namespace {

using Wide = __int128;

/// The second result is a predicate or the carry.
struct Results {
  uint64_t first = 0;
  uint64_t second = 0;
};

bool combineFlags(Combine combine, bool a, bool b) {
  return combine == Combine::None ? a : combineValues(combine, Type::B32, a, b);
}

uint64_t product(const Instruction &in, uint64_t a, uint64_t b) {
  if (in.op == Op::Mul24 || in.op == Op::Mad24) {
    auto narrow = [&](uint64_t x) -> int64_t {
      return isSigned(in.type) ? signExtend(x, 24) : x & lowBits(24);
    };
    return narrow(a) * narrow(b) >> (in.mode == Mode::Hi ? 16 : 0);
  }
  auto whole = static_cast<unsigned __int128>(widen(a, in.type)) * widen(b, in.type);
  return in.mode == Mode::Hi ? whole >> bitsOf(in.type) : whole;
}

Results sum(const Instruction &in, Type type, uint64_t a, uint64_t b, uint64_t carry) {
  bool subtracts = in.op == Op::Sub || in.op == Op::Subc;
  if (in.has(Flag::Sat))
    return {saturate(widen(a, type) + (subtracts ? -widen(b, type) : widen(b, type)), type)};
  uint64_t mask = lowBits(bitsOf(type));
  Wide addend = Wide(b & mask) + carry;
  Wide total = (a & mask) + (subtracts ? -addend : addend);
  return {uint64_t(total), uint64_t(total >> bitsOf(type)) & 1};
}

uint64_t dotProduct(const Instruction &in, uint64_t a, uint64_t b, uint64_t total) {
  int aBits = in.op == Op::Dp4a ? 8 : 16;
  auto part = [](uint64_t x, int bits, Type type) -> int64_t {
    return isSigned(type) ? signExtend(x, bits) : x & lowBits(bits);
  };
  for (b >>= in.mode == Mode::Hi ? 16 : 0; int shift : {0, 8, 16, 24})
    if (shift / 8 * aBits < 32)
      total += part(a >> (shift / 8 * aBits), aBits, in.type) * part(b >> shift, 8, in.type2);
  return total;
}

uint64_t findNthSetBit(uint32_t mask, uint32_t base, int32_t offset) {
  if (offset == 0)
    return base < 32 && mask >> base & 1 ? base : UINT32_MAX;
  int64_t left = std::abs(int64_t{offset});
  for (uint32_t position = base; position < 32; position += offset > 0 ? 1 : -1)
    if (mask >> position & 1 && --left == 0)
      return position;
  return UINT32_MAX;
}

uint64_t extractField(Type type, uint64_t value, int start, int length) {
  if (length == 0)
    return 0;
  Wide shifted = widen(value, type) >> std::min(start, 64);
  length = std::min(length, 64);
  return isSigned(type) ? signExtend(shifted, length) : shifted & lowBits(length);
}

uint64_t permute(Mode mode, uint32_t a, uint32_t b, uint32_t selector) {
  // For each named mode, from Forward4 on, the selector that each value of two bits stands for.
  static constexpr uint16_t kSelectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  if (mode != Mode::None)
    selector = kSelectors[int(mode) - int(Mode::Forward4)][selector & 3];
  uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int index = 0; index < 4; ++index, selector >>= 4) {
    auto byte = static_cast<int8_t>(bytes >> (selector & 7) * 8);
    result |= uint32_t(uint8_t(selector & 8 ? byte >> 7 : byte)) << index * 8;
  }
  return result;
}

uint32_t lookUpLogic(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1)
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

Results evaluateInteger(const Instruction &in, Type type, const Sources &sources) {
  auto [a, b, c, d, e] = sources;
  int bits = bitsOf(type);
  Wide x = widen(a, type);
  Wide y = widen(b, type);
  uint32_t amount = b;
  switch (in.op) {
  case Op::Add:
  case Op::Sub:
  case Op::Addc:
  case Op::Subc:
    return sum(in, type, a, b, c);
  case Op::Mul:
  case Op::Mul24:
    return {product(in, a, b)};
  case Op::Mad:
  case Op::Madc:
  case Op::Mad24:
    return in.mode == Mode::Wide ? Results{product(in, a, b) + c}
                                 : sum(in, type, product(in, a, b), c, d);
  case Op::Sad:
    return {uint64_t(c + (x < y ? y - x : x - y))};
  case Op::Div:
    return {uint64_t(y == 0 ? -1 : x / y)};
  case Op::Rem:
    return {uint64_t(y == 0 ? -1 : x % y)};
  case Op::Abs:
    return {uint64_t(x < 0 ? -x : x)};
  case Op::Neg:
    return {-a};
  case Op::Min:
  case Op::Max: {
    Wide chosen = in.op == Op::Min ? std::min(x, y) : std::max(x, y);
    return {uint64_t(in.has(Flag::Relu) && chosen < 0 ? 0 : chosen)};
  }
  case Op::Dp4a:
  case Op::Dp2a:
    return {dotProduct(in, a, b, c)};
  case Op::Popc:
    return {uint64_t(std::popcount(uint64_t(x)))};
  case Op::Clz:
    return {uint64_t(bits - std::bit_width(uint64_t(x)))};
  case Op::Bfind: {
    int width = std::bit_width(uint64_t(x < 0 ? ~x : x));
    return {uint32_t(width && in.has(Flag::ShiftAmount) ? bits - width : width - 1)};
  }
  case Op::Fns:
    return {findNthSetBit(a, b, c)};
  case Op::Brev:
    return {__builtin_bitreverse64(a) >> (64 - bits)};
  case Op::Bfe:
    return {extractField(type, a, b & 255, c & 255)};
  case Op::Bfi: {
    uint64_t field = (c & 255) < 64 ? lowBits(d & 255) << (c & 63) : 0;
    return {(b & ~field) | (a << (c & 63) & field)};
  }
  case Op::Bmsk: {
    auto limit = [&](uint32_t n) { return in.has(Flag::Clamp) ? std::min(n, 32U) : n % 32; };
    return {lowBits(limit(b)) << limit(a)};
  }
  case Op::Szext:
    return {extractField(type, a, 0, in.has(Flag::Clamp) ? std::min(amount, 32U) : amount % 32)};
  case Op::And:
    return {a & b};
  case Op::Or:
    return {a | b};
  case Op::Xor:
    return {a ^ b};
  case Op::Not:
    return {~a};
  case Op::Cnot:
    return {x == 0};
  case Op::Lop3: {
    uint32_t result = lookUpLogic(a, b, c, d);
    return {result, combineFlags(in.combine, result != 0, e)};
  }
  case Op::Shl:
    return {amount < 64 ? a << amount : 0};
  case Op::Shr:
    return {uint64_t(x >> std::min(amount, 64U))};
  case Op::Shf: {
    amount = in.has(Flag::Clamp) ? std::min<uint32_t>(c, 32) : c % 32;
    uint64_t joined = b << 32 | uint32_t(a);
    return {in.mode == Mode::Left ? joined << amount >> 32 : joined >> amount};
  }
  default:
    return {permute(in.mode, a, b, c)};
  }
}

Results comparison(const Instruction &in, const Sources &sources) {
  Type compared = in.op == Op::Set ? in.type2 : in.type;
  Type element = elementOf(compared);
  bool low = compareValues(in, element, sources[0], sources[1]);
  bool other =
      element == compared ? !low : compareValues(in, element, sources[0] >> 16, sources[1] >> 16);
  Results flags{combineFlags(in.combine, low, sources[2]),
                combineFlags(in.combine, other, sources[2])};
  if (in.op == Op::Setp)
    return flags;
  uint64_t truth = isFloat(in.type) ? encodeFloat(1, elementOf(in.type)) : ~uint64_t{0};
  if (element == compared)
    return {flags.first * truth};
  return {(flags.first | flags.second << 16) * (truth & 0xffff)};
}

Results addressArithmetic(const Warp &warp, const Instruction &in, uint64_t address,
                          uint32_t rank) {
  Space space = spaceOf(address);
  switch (in.op) {
  case Op::Cvta:
    if (in.has(Flag::To))
      return {address - windowOf(in.space)};
    return {windowOf(in.space) + (windowOf(in.space) ? uint32_t(address) : address)};
  case Op::Isspacep:
    if (in.space == Space::Shared)
      return {space == Space::SharedCluster && rankOf(address) == warp.cta().rank};
    return {space == in.space};
  case Op::Mapa:
    return {(address & ~(uint64_t{0xff} << kRankShift)) | uint32_t(rank << kRankShift)};
  default:
    return {uint64_t(rankOf(address))};
  }
}

Results evaluate(Warp &warp, const Instruction &in, const Sources &sources) {
  auto [a, b, c, d, e] = sources;
  switch (in.op) {
  case Op::Mov:
    return {a, b};
  case Op::Pack: {
    int width = bitsOf(in.type) / in.sources.size();
    uint64_t packed = 0;
    for (size_t index = 0; index < in.sources.size(); ++index)
      packed |= (sources[index] & lowBits(width)) << index * width;
    return {packed};
  }
  case Op::Cvt:
    return {convert(in, sources)};
  case Op::CvtPack: {
    int width = bitsOf(in.type);
    auto narrow = [&](uint64_t x) { return saturate(int32_t(x), in.type) & lowBits(width); };
    return {(c << width | narrow(a)) << width | narrow(b)};
  }
  case Op::Cvta:
  case Op::Isspacep:
  case Op::Mapa:
  case Op::Getctarank:
    return addressArithmetic(warp, in, a, b);
  case Op::Createpolicy:
    return {in.flags & (cachePolicyOf(Flag::EvictFirst) | cachePolicyOf(Flag::EvictLast))};
  case Op::ReadClock: {
    uint64_t time = warp.cluster().observer.cycles(warp) / (in.has(Flag::Nanoseconds) ? 2 : 1);
    return {in.mode == Mode::Hi ? time >> 32 : time};
  }
  case Op::Setp:
  case Op::Set:
    return comparison(in, sources);
  case Op::Selp:
    return {c ? a : b};
  case Op::Slct: {
    Instruction test{.compare = Compare::Ge, .flags = in.flags};
    return {compareValues(test, in.type2, c, 0) ? a : b};
  }
  default:
    break;
  }
  if (isFloat(in.type))
    return {evaluateFloat(in, sources)};
  Type element = elementOf(in.type);
  if (element == in.type)
    return evaluateInteger(in, element, sources);
  return {(evaluateInteger(in, element, {a, b}).first & 0xffff) |
          evaluateInteger(in, element, {a >> 16, b >> 16}).first << 16};
}

} // namespace

void executeScalar(Warp &warp, const Instruction &in, LaneMask lanes) {
  for (int lane : LanesOf(lanes)) {
    Sources sources{};
    for (size_t index = 0; index < in.sources.size(); ++index)
      sources[index] = warp.value(in.sources[index], lane);
    if (in.op == Op::Unpack) {
      int width = bitsOf(in.type) / in.results.size();
      for (size_t index = 0; index < in.results.size(); ++index)
        warp.setValue(in.results[index], lane, sources[0] >> index * width & lowBits(width));
      continue;
    }
    Results results = evaluate(warp, in, sources);
    warp.setValue(in.results[0], lane, results.first);
    if (in.results.size() > 1)
      warp.setValue(in.results[1], lane, results.second);
  }
}

} // namespace kix::sim
