#include "Arithmetic.h"

#include "Parallel.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#if defined(__x86_64__)
#define KIX_FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define KIX_FOR_EACH_CPU
#endif

namespace kix::ref {
namespace {

template <typename Real>
Real pairwiseSum(std::span<const double> terms) {
  if (terms.size() > 16) {
    size_t half = terms.size() / 2;
    return pairwiseSum<Real>(terms.first(half)) + pairwiseSum<Real>(terms.subspan(half));
  }
  Real total = 0;
  for (double term : terms)
    total += static_cast<Real>(term);
  return total;
}

/// To nearest, ties away from zero, as `cvt.rna.tf32.f32` does.
float roundToTf32(float value) {
  auto rounded = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & 0xFFFFE000);
  return std::isnan(value) ? value : rounded;
}

// A thread takes a block of c at a time, and builds it from tiles that stay in registers.
constexpr int64_t kBlockRows = 132, kBlockColumns = 256, kBlockDepth = 256;
constexpr int64_t kTileRows = 6;
template <typename Real>
constexpr int64_t kTileColumns = 64 / sizeof(Real);

template <typename Real>
[[gnu::always_inline]] inline void addToTileOf(const Real *a, const Real *b, int64_t depth,
                                               Real *c) {
  using Row [[gnu::vector_size(64)]] = Real;
  Row sums[kTileRows], row;
  for (int64_t i = 0; i < kTileRows; ++i)
    std::memcpy(&sums[i], c + i * kBlockColumns, sizeof(Row));
  for (int64_t k = 0; k < depth; ++k) {
    std::memcpy(&row, b + k * kTileColumns<Real>, sizeof(Row));
    for (int64_t i = 0; i < kTileRows; ++i)
      sums[i] = __builtin_elementwise_fma(a[k * kTileRows + i] - Row{}, row, sums[i]);
  }
  for (int64_t i = 0; i < kTileRows; ++i)
    std::memcpy(c + i * kBlockColumns, &sums[i], sizeof(Row));
}

KIX_FOR_EACH_CPU void addToTile(const float *a, const float *b, int64_t depth, float *c) {
  addToTileOf(a, b, depth, c);
}
KIX_FOR_EACH_CPU void addToTile(const double *a, const double *b, int64_t depth, double *c) {
  addToTileOf(a, b, depth, c);
}

template <typename Real>
void addToTileSkippingZeros(const Real *a, const Real *b, int64_t depth, Real *c) {
  for (int64_t k = 0; k < depth; ++k, a += kTileRows, b += kTileColumns<Real>)
    for (int64_t i = 0; i < kTileRows; ++i)
      for (int64_t j = 0; j < kTileColumns<Real>; ++j)
        if (a[i] != 0 && b[j] != 0)
          c[i * kBlockColumns + j] = std::fma(a[i], b[j], c[i * kBlockColumns + j]);
}

/// Copies `from[rows, depth]` into panels `[depth, Width]`, as the operands of a product. Returns
/// whether all are finite.
template <int64_t Width, typename Real>
bool pack(const Arithmetic &arithmetic, Matrix from, int64_t rows, int64_t depth, Real *to) {
  Real *end = to;
  for (int64_t first = 0; first < rows; first += Width) {
    int64_t count = std::min(Width, rows - first);
    if (count < Width)
      std::fill_n(end, Width * depth, 0);
    for (int64_t k = 0; k < depth; ++k, end += Width) {
      const double *column = from.from(first, k).data;
      for (int64_t i = 0; i < count; ++i)
        end[i] = static_cast<Real>(column[i * from.rowStride]);
    }
  }
  if constexpr (std::is_same_v<Real, float>)
    if (arithmetic.format == Format::Tf32)
      std::transform(to, end, to, roundToTf32);
  auto isNonFinite = [](Real value) { return !(std::fabs(value) < INFINITY); };
  if (std::count_if(to, end, isNonFinite) == 0)
    return true;
  if (arithmetic.metNonFinite)
    *arithmetic.metNonFinite = true;
  if (arithmetic.nonFinite == NonFinite::BecomesNan)
    std::replace_if(to, end, isNonFinite, NAN);
  return false;
}

template <typename Real>
void multiplyBlock(const Arithmetic &arithmetic, ProductSize size, Matrix a, Matrix b, double *c,
                   int64_t rowStride) {
  static thread_local std::vector<Real> left(kBlockRows * kBlockDepth),
      right(kBlockColumns * kBlockDepth), sums(kBlockRows * kBlockColumns);
  std::fill_n(sums.begin(), std::min(kBlockRows, size.m + kTileRows) * kBlockColumns, 0);
  for (int64_t k = 0; k < size.k; k += kBlockDepth) {
    int64_t depth = std::min(kBlockDepth, size.k - k);
    bool finite = pack<kTileRows>(arithmetic, a.from(0, k), size.m, depth, left.data());
    finite &= pack<kTileColumns<Real>>(arithmetic, b.from(k, 0).transposed(), size.n, depth,
                                       right.data());
    bool skipZeros = !finite && arithmetic.nonFinite == NonFinite::ZeroCancels;
    for (int64_t j = 0; j < size.n; j += kTileColumns<Real>) {
      for (int64_t i = 0; i < size.m; i += kTileRows) {
        Real *tile = &sums[i * kBlockColumns + j];
        if (skipZeros)
          addToTileSkippingZeros(&left[i * depth], &right[j * depth], depth, tile);
        else
          addToTile(&left[i * depth], &right[j * depth], depth, tile);
      }
    }
  }
  for (int64_t i = 0; i < size.m; ++i)
    std::copy_n(&sums[i * kBlockColumns], size.n, c + i * rowStride);
}

} // namespace

double Arithmetic::term(double weight, double value) const {
  if (std::isfinite(value))
    return weight * value;
  if (metNonFinite)
    *metNonFinite = true;
  if (nonFinite == NonFinite::BecomesNan)
    return NAN;
  return nonFinite == NonFinite::ZeroCancels && weight == 0 ? 0 : weight * value;
}

double Arithmetic::sum(std::span<const double> terms) const {
  return format == Format::Float64 ? pairwiseSum<double>(terms) : pairwiseSum<float>(terms);
}

void Arithmetic::multiply(ProductSize size, Matrix a, Matrix b, double *c,
                          int64_t rowStride) const {
  int64_t down = (size.m + kBlockRows - 1) / kBlockRows;
  int64_t across = (size.n + kBlockColumns - 1) / kBlockColumns;
  int64_t cost = std::min(size.m, kBlockRows) * std::min(size.n, kBlockColumns) * size.k / 4;
  auto multiplyOne = format == Format::Float64 ? multiplyBlock<double> : multiplyBlock<float>;
  parallelFor(down * across, cost, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      int64_t i = block / across * kBlockRows, j = block % across * kBlockColumns;
      ProductSize part{std::min(kBlockRows, size.m - i), std::min(kBlockColumns, size.n - j),
                       size.k};
      multiplyOne(*this, part, a.from(i, 0), b.from(0, j), c + i * rowStride + j, rowStride);
    }
  });
}

} // namespace kix::ref
