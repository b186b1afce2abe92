// Elementwise kernels, which also make every strided copy.
#pragma once

#include "Common.cuh"

namespace kix::ref::device {

template <typename Value>
DEVICE Value applyCheap(Function function, Value x, Value y, Value z) {
  // clang-format off
  switch (function) {
  case fn_neg: return -x;
  case fn_sign: return (x > 0) - (x < 0);
  case fn_relu: return maximum<Value>(x, 0);
  case fn_add: return x + y;
  case fn_sub: return x - y;
  case fn_mul: return x * y;
  case fn_maximum: return maximum(x, y);
  case fn_minimum: return minimum(x, y);
  case fn_clamp: return minimum(maximum(x, y), z);
  case fn_eq: return x == y;
  case fn_ne: return x != y;
  case fn_lt: return x < y;
  case fn_le: return x <= y;
  case fn_gt: return x > y;
  case fn_ge: return x >= y;
  case fn_isnan: return x != x;
  case fn_where: return x != 0 ? y : z;
  default: return x;
  }
  // clang-format on
}

struct CheapFloats {
  using Value = float;
  static constexpr bool kCostly = false;

  static DEVICE float apply(Function function, float x, float y, float z, float) {
    // clang-format off
    switch (function) {
    case fn_abs: return __builtin_fabsf(x);
    case fn_floor: return __builtin_floorf(x);
    case fn_ceil: return __builtin_ceilf(x);
    case fn_trunc: return __builtin_truncf(x);
    case fn_round: return __builtin_rintf(x);
    case fn_div: return x / y;
    case fn_leaky_relu: return x > 0 ? x : x * y;
    case fn_isinf: return __builtin_fabsf(x) == kInfinity;
    default: return applyCheap(function, x, y, z);
    }
    // clang-format on
  }
};

struct CostlyFloats {
  using Value = float;
  static constexpr bool kCostly = true;

  static DEVICE float sigmoid(float x) { return 1 / (1 + __nv_expf(-x)); }
  static DEVICE float softplus(float x) {
    return maximum(x, 0.0F) + __nv_log1pf(__nv_expf(-__builtin_fabsf(x)));
  }
  static DEVICE float hardSigmoid(float x) {
    return minimum(maximum(x + 3, 0.0F), 6.0F) * (1.0F / 6);
  }
  static DEVICE float fromRemainder(Function function, float x, float y) {
    float rest = __nv_fmodf(x, y);
    bool roundsUp = rest != 0 && (rest < 0) != (y < 0);
    if (function == fn_floor_div)
      return y == 0 ? x / y : __builtin_rintf((x - rest) / y) - roundsUp;
    return function == fn_remainder && roundsUp ? rest + y : rest;
  }

  static DEVICE float apply(Function function, float x, float y, float z, float w) {
    // clang-format off
    switch (function) {
    case fn_exp: return __nv_expf(x);
    case fn_exp2: return __nv_exp2f(x);
    case fn_expm1: return __nv_expm1f(x);
    case fn_log: return __nv_logf(x);
    case fn_log2: return __nv_log2f(x);
    case fn_log1p: return __nv_log1pf(x);
    case fn_sqrt: return __builtin_sqrtf(x);
    case fn_rsqrt: return __nv_rsqrtf(x);
    case fn_reciprocal: return 1 / x;
    case fn_sin: return __nv_sinf(x);
    case fn_cos: return __nv_cosf(x);
    case fn_tan: return __nv_tanf(x);
    case fn_atan: return __nv_atanf(x);
    case fn_tanh: return __nv_tanhf(x);
    case fn_erf: return __nv_erff(x);
    case fn_sigmoid: return sigmoid(x);
    case fn_gelu: return 0.5F * x * __nv_erfcf(x * -0.70710678F);
    case fn_gelu_tanh: return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x));
    case fn_silu: return x * sigmoid(x);
    case fn_mish: return x * __nv_tanhf(softplus(x));
    case fn_hardsigmoid: return hardSigmoid(x);
    case fn_hardswish: return x * hardSigmoid(x);
    case fn_log_sigmoid: return -softplus(-x);
    case fn_pow: return y == 2 ? x * x : __nv_powf(x, y);
    case fn_atan2: return __nv_atan2f(x, y);
    case fn_trunc_div: return __builtin_truncf(x / y);
    case fn_elu: return z * (x > 0 ? x : y * __nv_expm1f(x * w));
    case fn_softplus: return x * y > z ? x : softplus(x * y) / y;
    default: return fromRemainder(function, x, y);
    }
    // clang-format on
  }
};

struct Integers {
  using Value = int64_t;
  static constexpr bool kCostly = false;

  static DEVICE int64_t power(int64_t base, int64_t exponent) {
    if (exponent < 0)
      return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
      result *= exponent % 2 ? base : 1;
    return result;
  }
  static DEVICE int64_t division(Function function, int64_t x, int64_t y) {
    if (y == 0)
      return 0;
    int64_t quotient = x / y, rest = x - quotient * y;
    bool roundsUp = rest != 0 && (rest < 0) != (y < 0);
    if (function == fn_floor_div || function == fn_trunc_div)
      return quotient - (function == fn_floor_div && roundsUp);
    return function == fn_remainder && roundsUp ? rest + y : rest;
  }

  static DEVICE int64_t apply(Function function, int64_t x, int64_t y, int64_t z, float) {
    // clang-format off
    switch (function) {
    case fn_abs: return x < 0 ? -x : x;
    case fn_isinf: return 0;
    case fn_and: return x & y;
    case fn_or: return x | y;
    case fn_xor: return x ^ y;
    case fn_not: return ~x;
    case fn_pow: return power(x, y);
    default: return function >= kFirstCostly ? division(function, x, y) : applyCheap(function, x, y, z);
    }
    // clang-format on
  }
};

template <typename Element, int Width>
struct alignas(sizeof(Element) * Width) Group {
  Element elements[Width];
};

template <typename Functions, bool Wide>
struct Map {
  using Value = typename Functions::Value;
  static constexpr int kWidth = Wide ? kWideGroup : 1;
  static constexpr int kGroups = groupsPerThread(Wide, Functions::kCostly);
  using Values = Value[kGroups][kWidth];
  using Places = Offsets<4>[kGroups];

  template <typename Visit>
  static DEVICE void withElement(Type type, Visit visit) {
    if constexpr (!Wide)
      withAnyType(type, visit);
    else if (type == Type::Bool)
      visit(Flag{});
    else
      withFloat(type, visit);
  }

  /// All of a thread's loads are issued before any is converted, so that they overlap.
  static DEVICE void read(const MapOperand &operand, const char *tensor, const Places &places,
                          int index, Values &values) {
    if (operand.access == Access::Number) {
      Value number;
      __builtin_memcpy(&number, &operand.number, sizeof number);
#pragma unroll
      for (int i = 0; i < kGroups * kWidth; ++i)
        values[i / kWidth][i % kWidth] = number;
      return;
    }
    withElement(operand.type, [&]<typename Element>(Element) {
      const auto *from = reinterpret_cast<const Element *>(tensor);
      Group<Element, kWidth> groups[kGroups];
      if (Wide && operand.access == Access::Vector) {
#pragma unroll
        for (int g = 0; g < kGroups; ++g)
          groups[g] = *reinterpret_cast<const Group<Element, kWidth> *>(from + places[g].of[index]);
      } else {
#pragma unroll
        for (int i = 0; i < kGroups * kWidth; ++i)
          groups[i / kWidth].elements[i % kWidth] =
              from[places[i / kWidth].of[index] + i % kWidth * operand.step];
      }
#pragma unroll
      for (int i = 0; i < kGroups * kWidth; ++i)
        values[i / kWidth][i % kWidth] = convert<Value>(groups[i / kWidth].elements[i % kWidth]);
    });
  }

  static DEVICE void run(const MapArguments &map, Pointers pointers) {
    uint64_t first = blockIndex() * kThreads * kGroups + threadIndex();
    if (first >= map.groups)
      return;
    // A group past the end repeats the thread's first, so that no load needs a guard.
    Places places;
#pragma unroll
    for (int g = 0; g < kGroups; ++g)
      places[g] = locate(map.space, first + (first + g * kThreads < map.groups ? g * kThreads : 0));
    Values x, y, z;
    read(map.operands[1], pointers[1], places, 1, x);
    read(map.operands[2], pointers[2], places, 2, y);
    read(map.operands[3], pointers[3], places, 3, z);
#pragma unroll
    for (int i = 0; i < kGroups * kWidth; ++i) {
      int g = i / kWidth, e = i % kWidth;
      x[g][e] = Functions::apply(map.function, x[g][e], y[g][e], z[g][e], map.fourth);
    }
    withElement(map.operands[0].type, [&]<typename Element>(Element) {
#pragma unroll
      for (int g = 0; g < kGroups; ++g) {
        Group<Element, kWidth> group;
#pragma unroll
        for (int e = 0; e < kWidth; ++e)
          group.elements[e] = convert<Element>(x[g][e]);
        Element *to = reinterpret_cast<Element *>(pointers[0]) + places[g].of[0];
        if (first + g * kThreads < map.groups)
          *reinterpret_cast<Group<Element, kWidth> *>(to) = group;
      }
    });
  }
};

KERNEL(map_cheap_wide, MapArguments, Map<CheapFloats, true>::run)
KERNEL(map_cheap, MapArguments, Map<CheapFloats, false>::run)
KERNEL(map_costly_wide, MapArguments, Map<CostlyFloats, true>::run)
KERNEL(map_costly, MapArguments, Map<CostlyFloats, false>::run)
KERNEL(map_integers, MapArguments, Map<Integers, false>::run)

} // namespace kix::ref::device
