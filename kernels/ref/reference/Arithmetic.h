// The sums and products of the reference, whose rounding is what tells the truth from a policy.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace kix::ref {

enum class Format : uint8_t {
  Float64,
  Float32,
  Tf32, ///< Float32, but the operands of a product are first rounded to 10 bits of mantissa.
};

/// What a product does with an infinite or NaN operand. A right kernel may do any of the three.
enum class NonFinite : uint8_t {
  Ieee,
  BecomesNan,  ///< As when an operand is split in two: inf - inf.
  ZeroCancels, ///< As when masked or padded terms are skipped.
};

/// A strided view.
struct Matrix {
  const double *data;
  int64_t rowStride;
  int64_t columnStride;

  Matrix transposed() const { return {data, columnStride, rowStride}; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + row * rowStride + column * columnStride, rowStride, columnStride};
  }
};

struct ProductSize {
  int64_t m, n, k;
};

struct Arithmetic {
  Format format = Format::Float64;
  NonFinite nonFinite = NonFinite::Ieee;
  /// If not null, it is set when a product meets an infinite or NaN operand.
  std::atomic<bool> *metNonFinite = nullptr;

  double round(double value) const {
    return format == Format::Float64 ? value : static_cast<float>(value);
  }

  /// One term of a contraction that is too short for `multiply`.
  double term(double weight, double value) const;

  /// Adds pairwise, as the tree of a GPU's reduction does.
  double sum(std::span<const double> terms) const;

  /// c[m, n] = a[m, k] b[k, n], with rows of c `rowStride` apart. Each element is one chain of
  /// fused multiply-adds in the order of k, so blocking and threads change no bit.
  void multiply(ProductSize size, Matrix a, Matrix b, double *c, int64_t rowStride) const;
};

} // namespace kix::ref
