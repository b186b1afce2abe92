#include "kix/Ref/HostTensor.h"

#include "kix/Support/Error.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace kix::ref {
namespace {

/// A 16-bit binary float with `Mantissa` stored bits.
template <int Mantissa>
struct Narrow {
  static constexpr int kInfinite = (1 << (15 - Mantissa)) - 1;
  static constexpr int kBias = kInfinite / 2;
  static constexpr int kOne = 1 << Mantissa;
  uint16_t bits;

  Narrow() = default;
  explicit Narrow(double value) : bits(std::signbit(value) ? 0x8000 : 0) {
    double size = std::fabs(value);
    if (std::isnan(size)) {
      bits = 0x7FFF;
    } else if (size >= std::ldexp(1.0, kBias + 1)) {
      bits |= kInfinite * kOne;
    } else if (size > 0) {
      // A significand that rounds up to 2 carries into the exponent, at last to infinity.
      int exponent = std::max(std::ilogb(size), 1 - kBias);
      int significand = static_cast<int>(std::nearbyint(std::ldexp(size, Mantissa - exponent)));
      bits |= (exponent + kBias - 1) * kOne + significand;
    }
  }
  explicit operator double() const {
    int exponent = (bits >> Mantissa) & kInfinite;
    int fraction = bits % kOne;
    double size = exponent == kInfinite ? (fraction ? NAN : INFINITY)
                  : exponent == 0       ? std::ldexp(fraction, 1 - kBias - Mantissa)
                                        : std::ldexp(kOne + fraction, exponent - kBias - Mantissa);
    return bits & 0x8000 ? -size : size;
  }
};

/// A Bool's byte, read as it is, so that a byte left at 0xFF equals neither false nor true.
struct Flag {
  uint8_t byte;

  Flag() = default;
  explicit Flag(double value) : byte(value != 0) {}
  explicit operator double() const { return byte; }
};

template <typename Element>
Element narrow(double value) {
  if constexpr (std::is_integral_v<Element>) {
    // As the card converts: NaN gives 0, and a value past 64 bits saturates.
    if (!(std::fabs(value) < 0x1p63))
      return static_cast<Element>(std::isnan(value) ? 0 : value > 0 ? INT64_MAX : INT64_MIN);
    return static_cast<Element>(static_cast<int64_t>(value));
  } else {
    return static_cast<Element>(value);
  }
}

/// Calls `visit` with a value of the C++ type that holds `type`.
template <typename Visit>
auto withElementType(DType type, Visit visit) {
  switch (type) {
  case DType::F32:
    return visit(float{});
  case DType::F16:
    return visit(Narrow<10>{});
  case DType::BF16:
    return visit(Narrow<7>{});
  case DType::F64:
    return visit(double{});
  case DType::Bool:
    return visit(Flag{});
  case DType::I8:
    return visit(int8_t{});
  case DType::U8:
    return visit(uint8_t{});
  case DType::I16:
    return visit(int16_t{});
  case DType::I32:
    return visit(int32_t{});
  case DType::I64:
    return visit(int64_t{});
  }
  throw Error("unknown element type");
}

} // namespace

int64_t elementsOf(const Shape &shape) {
  int64_t count = 1;
  for (int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count))
      throw InputError("the shape ", Json(shape).dump(), " has no valid number of elements");
  return count;
}

double roundTo(DType type, double value) {
  return withElementType(
      type, [&]<typename Element>(Element) { return static_cast<double>(narrow<Element>(value)); });
}

HostTensor HostTensor::zeros(DType dtype, Shape shape) {
  std::string bytes(elementsOf(shape) * byteSize(dtype), '\0');
  return {dtype, std::move(shape), std::move(bytes)};
}

HostTensor HostTensor::of(DType dtype, Shape shape, std::span<const double> values) {
  if (std::ssize(values) != elementsOf(shape))
    throw InputError(concat(values.size()), " values cannot fill the shape ", Json(shape).dump());
  HostTensor tensor = zeros(dtype, std::move(shape));
  tensor.store(0, values);
  return tensor;
}

double HostTensor::at(int64_t index) const {
  double value = 0;
  load(index, {&value, 1});
  return value;
}

std::vector<double> HostTensor::values() const {
  std::vector<double> all(elements());
  load(0, all);
  return all;
}

void HostTensor::load(int64_t first, std::span<double> to) const {
  withElementType(dtype, [&]<typename Element>(Element element) {
    const char *from = bytes.data() + first * sizeof(Element);
    for (size_t i = 0; i < to.size(); ++i) {
      std::memcpy(&element, from + i * sizeof(Element), sizeof(Element));
      to[i] = static_cast<double>(element);
    }
  });
}

void HostTensor::store(int64_t first, std::span<const double> from) {
  withElementType(dtype, [&]<typename Element>(Element element) {
    char *to = bytes.data() + first * sizeof(Element);
    for (size_t i = 0; i < from.size(); ++i) {
      element = narrow<Element>(from[i]);
      std::memcpy(to + i * sizeof(Element), &element, sizeof(Element));
    }
  });
}

} // namespace kix::ref
