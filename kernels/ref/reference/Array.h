// The tensors that the reference computes on.
#pragma once

#include "kix/Ref/HostTensor.h"

#include <memory>

namespace kix::ref {

/// Dense and row-major. Every element type is held in doubles: an op computes, and its results are
/// then rounded to their type. Copies share their elements.
class Array {
public:
  Array() = default;
  /// The elements are left unset.
  explicit Array(Shape shape);
  static Array filled(Shape shape, double value);

  const Shape &shape() const { return extents; }
  int rank() const { return static_cast<int>(extents.size()); }
  int64_t extent(int axis) const { return extents.at(axis < 0 ? axis + rank() : axis); }
  int64_t size() const { return count; }
  double *data() const { return elements.get(); }
  double &operator[](int64_t index) const { return elements[index]; }
  /// False for an absent operand.
  explicit operator bool() const { return elements != nullptr; }

  Array reshaped(Shape shape) const;
  Array permuted(const Shape &order) const;
  Array broadcastTo(const Shape &shape) const;
  /// A copy whose element at `index` is this one's at `offset + index . strides`.
  Array strided(const Shape &shape, const Shape &strides, int64_t offset = 0) const;

private:
  Shape extents;
  int64_t count = 0;
  std::shared_ptr<double[]> elements;
};

Shape denseStrides(const Shape &shape);

/// The strides that read a tensor as if it had the shape `to`, by NumPy's rule.
Shape broadcastStrides(const Shape &shape, const Shape &strides, const Shape &to);

/// The dimensions off `axes`, then `axes`.
Shape axesLast(int64_t rank, const Shape &axes);

/// The product of the extents in [begin, end).
int64_t elementsOf(const Shape &shape, size_t begin, size_t end);

/// The offset of the row-major position `flat` of `shape`.
int64_t offsetOf(int64_t flat, const Shape &shape, const Shape &strides);

/// Reads runs of a strided view in row-major order.
class StridedReader {
public:
  StridedReader(const double *data, const Shape &shape, const Shape &strides);
  void read(int64_t first, std::span<double> to) const;

private:
  const double *data;
  Shape shape, strides; ///< With neighbours merged where they can be.
};

} // namespace kix::ref
