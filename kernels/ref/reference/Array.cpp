#include "Array.h"

#include "Parallel.h"

namespace kix::ref {

Array::Array(Shape shape)
    : extents(std::move(shape)), count(elementsOf(extents)), elements(new double[count]) {}

Array Array::filled(Shape shape, double value) {
  Array array(std::move(shape));
  std::fill_n(array.data(), array.size(), value);
  return array;
}

Array Array::reshaped(Shape shape) const {
  Array view = *this;
  view.extents = std::move(shape);
  return view;
}

Array Array::permuted(const Shape &order) const {
  if (std::ranges::is_sorted(order))
    return *this;
  Shape dense = denseStrides(extents), shape, strides;
  for (int64_t axis : order) {
    shape.push_back(extents.at(axis));
    strides.push_back(dense.at(axis));
  }
  return strided(shape, strides);
}

Array Array::broadcastTo(const Shape &shape) const {
  if (elementsOf(shape) == count)
    return reshaped(shape);
  return strided(shape, broadcastStrides(extents, denseStrides(extents), shape));
}

Array Array::strided(const Shape &shape, const Shape &strides, int64_t offset) const {
  Array copy(shape);
  if (copy.size() == 0)
    return copy;
  StridedReader reader(data() + offset, shape, strides);
  parallelFor(copy.size(), 2, [&](int64_t begin, int64_t end) {
    reader.read(begin, {copy.data() + begin, copy.data() + end});
  });
  return copy;
}

Shape denseStrides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcastStrides(const Shape &shape, const Shape &strides, const Shape &to) {
  Shape result(to.size(), 0);
  for (size_t back = 1; back <= shape.size(); ++back)
    if (shape[shape.size() - back] != 1)
      result[to.size() - back] = strides[shape.size() - back];
  return result;
}

Shape axesLast(int64_t rank, const Shape &axes) {
  Shape order;
  for (int64_t d = 0; d < rank; ++d)
    if (std::ranges::count(axes, d) == 0)
      order.push_back(d);
  order.insert(order.end(), axes.begin(), axes.end());
  return order;
}

int64_t elementsOf(const Shape &shape, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < end; ++axis)
    count *= shape.at(axis);
  return count;
}

int64_t offsetOf(int64_t flat, const Shape &shape, const Shape &strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    offset += flat % shape[axis] * strides[axis];
  return offset;
}

StridedReader::StridedReader(const double *data, const Shape &extents, const Shape &steps)
    : data(data), shape{1}, strides{0} {
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1)
      continue;
    if (shape.back() == 1 || strides.back() == steps[axis] * extents[axis]) {
      shape.back() *= extents[axis];
      strides.back() = steps[axis];
    } else {
      shape.push_back(extents[axis]);
      strides.push_back(steps[axis]);
    }
  }
}

void StridedReader::read(int64_t first, std::span<double> to) const {
  for (int64_t done = 0; done < std::ssize(to);) {
    int64_t run = std::min(std::ssize(to) - done, shape.back() - (first + done) % shape.back());
    const double *from = data + offsetOf(first + done, shape, strides);
    for (int64_t i = 0, step = strides.back(); i < run; ++i)
      to[done + i] = from[i * step];
    done += run;
  }
}

} // namespace kix::ref
