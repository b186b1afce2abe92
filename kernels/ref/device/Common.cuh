// What the plain kernels share. They are built by clang with libdevice and no CUDA headers.
#pragma once

#include "Arguments.h"

#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))

// clang-format off
#define KIX_EIGHT(X, p) X(p##0) X(p##1) X(p##2) X(p##3) X(p##4) X(p##5) X(p##6) X(p##7)
#define KIX_EACH_WORD(X) KIX_EIGHT(X, a) KIX_EIGHT(X, b) KIX_EIGHT(X, c) KIX_EIGHT(X, d) \
                         KIX_EIGHT(X, e) KIX_EIGHT(X, f) KIX_EIGHT(X, g)
#define KIX_WORD_PARAMETER(name) , uint64_t name
#define KIX_WORD_VALUE(name) name,

/// Defines the entry point `name`, which calls `body(arguments, pointers)`.
#define KERNEL(name, Arguments, ...) \
  extern "C" __attribute__((global, launch_bounds(kThreads))) void \
  name(char *p0, char *p1, char *p2, char *p3 KIX_EACH_WORD(KIX_WORD_PARAMETER)) { \
    const uint64_t words[kWords] = {KIX_EACH_WORD(KIX_WORD_VALUE)}; \
    Arguments arguments; \
    __builtin_memcpy(&arguments, words, sizeof arguments); \
    char *const pointers[] = {p0, p1, p2, p3}; \
    __VA_ARGS__(arguments, pointers); \
  }

#define KIX_LIBDEVICE(name, ...) extern "C" __attribute__((device)) float __nv_##name(__VA_ARGS__);
KIX_LIBDEVICE(expf, float) KIX_LIBDEVICE(exp2f, float) KIX_LIBDEVICE(expm1f, float)
KIX_LIBDEVICE(logf, float) KIX_LIBDEVICE(log2f, float) KIX_LIBDEVICE(log1pf, float)
KIX_LIBDEVICE(sinf, float) KIX_LIBDEVICE(cosf, float) KIX_LIBDEVICE(tanf, float)
KIX_LIBDEVICE(cospif, float) KIX_LIBDEVICE(atanf, float) KIX_LIBDEVICE(tanhf, float)
KIX_LIBDEVICE(erff, float) KIX_LIBDEVICE(erfcf, float) KIX_LIBDEVICE(rsqrtf, float)
KIX_LIBDEVICE(powf, float, float) KIX_LIBDEVICE(atan2f, float, float)
KIX_LIBDEVICE(fmodf, float, float) KIX_LIBDEVICE(fast_fdividef, float, float)
    // clang-format on

    namespace kix::ref::device {

  using Pointers = char *const(&)[kPointers];

  constexpr float kInfinity = __builtin_inff();

  DEVICE int threadIndex() { return __nvvm_read_ptx_sreg_tid_x(); }
  DEVICE uint64_t blockIndex() { return uint32_t(__nvvm_read_ptx_sreg_ctaid_x()); }
  DEVICE uint64_t globalIndex() { return blockIndex() * kThreads + threadIndex(); }

  /// Divides `index` and returns the remainder.
  DEVICE int64_t divide(uint64_t &index, Divisor by) {
    uint64_t quotient = uint64_t((unsigned __int128)index * by.reciprocal >> 64);
    uint64_t rest = index - quotient * by.extent;
    bool oneShort = rest >= by.extent;
    index = quotient + oneShort;
    return oneShort ? rest - by.extent : rest;
  }

  template <int Tensors>
  struct Offsets {
    int64_t of[Tensors];
  };

  template <int Tensors, int Rank>
  DEVICE Offsets<Tensors> locate(const IndexSpace<Tensors, Rank> &space, uint64_t index) {
    Offsets<Tensors> offsets{};
#pragma unroll
    for (int d = 0; d < Rank; ++d) {
      bool last = d + 1 == Rank || d + 1 == int(space.rank);
      int64_t position = last ? index : divide(index, space.extents[d]);
#pragma unroll
      for (int t = 0; t < Tensors; ++t)
        offsets.of[t] += position * space.strides[t][d];
      if (last)
        break;
    }
    return offsets;
  }

  struct Flag {
    uint8_t byte;
  };

  template <typename To, typename From>
  DEVICE To convert(From value) {
    if constexpr (__is_same(From, Flag))
      return To(value.byte);
    else if constexpr (__is_same(To, Flag))
      return Flag{value != 0};
    else if constexpr (__is_integral(To) && !__is_integral(From))
      return To(__nvvm_f2ll_rz(float(value)));
    else if constexpr (__is_integral(To) || __is_same(From, double))
      return To(value);
    else
      return To(float(value));
  }

  /// Each calls `visit` with a value of the C++ type that holds `type`.
  template <typename Visit>
  DEVICE void withFloat(Type type, Visit visit) {
    if (type == Type::F32)
      visit(float{});
    else if (type == Type::F16)
      visit(_Float16{});
    else
      visit(__bf16{});
  }

  template <typename Visit>
  DEVICE void withInteger(Type type, Visit visit) {
    if (type == Type::I64)
      visit(int64_t{});
    else if (type == Type::I32)
      visit(int32_t{});
    else if (type == Type::I16)
      visit(int16_t{});
    else if (type == Type::I8)
      visit(int8_t{});
    else if (type == Type::U8)
      visit(uint8_t{});
    else
      visit(Flag{});
  }

  template <typename Visit>
  DEVICE void withAnyType(Type type, Visit visit) {
    if (type <= Type::BF16)
      withFloat(type, visit);
    else
      withInteger(type, visit);
  }

  /// For the types that a Value, which is float or int64_t, computes for.
  template <typename Value, typename Visit>
  DEVICE void withTypeOf(Type type, Visit visit) {
    if constexpr (__is_same(Value, float))
      withFloat(type, visit);
    else
      withInteger(type, visit);
  }

  template <typename Value>
  DEVICE Value load(const char *tensor, Type type, int64_t offset) {
    Value value;
    withTypeOf<Value>(type, [&]<typename Element>(Element) {
      value = convert<Value>(reinterpret_cast<const Element *>(tensor)[offset]);
    });
    return value;
  }

  template <typename Value>
  DEVICE void store(char *tensor, Type type, int64_t offset, Value value) {
    withTypeOf<Value>(type, [&]<typename Element>(Element) {
      reinterpret_cast<Element *>(tensor)[offset] = convert<Element>(value);
    });
  }

  /// These propagate NaN.
  template <typename Value>
  DEVICE Value maximum(Value a, Value b) {
    return a > b || a != a ? a : b;
  }
  template <typename Value>
  DEVICE Value minimum(Value a, Value b) {
    return a < b || a != a ? a : b;
  }

} // namespace kix::ref::device
