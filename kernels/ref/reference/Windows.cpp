// Pooling and interpolation.
#include "Call.h"

namespace kix::ref {
namespace {

/// What one output position covers along one dimension.
struct Window {
  int64_t first = 0, count = 1, step = 1; ///< The taps inside the input.
  int64_t counted = 1;                    ///< Its factor of an average's divisor.
};

/// `windowAt(d, o)` gives the window of output `o` along spatial dimension `d`.
Results poolOver(const Call &call, int64_t divisor,
                 const std::function<Window(int, int64_t)> &windowAt) {
  const Array &input = call.operand(0);
  Array result(call.resultShape());
  int spatial = input.rank() - 2;
  bool averages = call.fn() == "avg";
  Shape extents = {1, 1, 1};
  std::vector<std::vector<Window>> windows(3, {Window()});
  for (int d = 0; d < spatial; ++d) {
    extents[3 - spatial + d] = input.extent(2 + d);
    windows[3 - spatial + d].clear();
    for (int64_t o = 0; o < result.extent(2 + d); ++o)
      windows[3 - spatial + d].push_back(windowAt(d, o));
  }

  Arithmetic arithmetic = call.arithmetic();
  int64_t inputPlane = elementsOf(extents),
          outputPlane = elementsOf(result.shape(), 2, input.rank());
  parallelFor(input.extent(0) * input.extent(1), 8 * inputPlane, [&](int64_t begin, int64_t end) {
    std::vector<double> taps;
    auto poolOne = [&](const double *plane, const Window &z, const Window &y, const Window &x) {
      taps.clear();
      for (int64_t i = 0; i < z.count; ++i)
        for (int64_t j = 0; j < y.count; ++j) {
          int64_t row = (z.first + i * z.step) * extents[1] + y.first + j * y.step;
          for (int64_t k = 0; k < x.count; ++k)
            taps.push_back(plane[row * extents[2] + x.first + k * x.step]);
        }
      if (!averages)
        return std::accumulate(taps.begin(), taps.end(), -HUGE_VAL, maximum);
      return arithmetic.sum(taps) / double(divisor ? divisor : z.counted * y.counted * x.counted);
    };
    double *to = result.data() + begin * outputPlane;
    for (int64_t plane = begin; plane < end; ++plane)
      for (const Window &z : windows[0])
        for (const Window &y : windows[1])
          for (const Window &x : windows[2])
            *to++ = poolOne(input.data() + plane * inputPlane, z, y, x);
  });
  return {result};
}

Results pool(const Call &call) {
  Shape size = call.integers("window"), padding = call.integers("padding");
  Shape stride = call.integers("stride");
  Shape dilation = call.integers("dilation");
  bool countsPadding = call.flag("count_include_pad");
  return poolOver(call, call.integer("divisor"), [&](int d, int64_t o) {
    int64_t extent = call.operand(0).extent(2 + d);
    Window window{0, 0, dilation.at(d), 0};
    for (int64_t k = 0; k < size.at(d); ++k) {
      int64_t position = o * stride.at(d) + k * window.step - padding.at(d);
      bool inside = position >= 0 && position < extent;
      if (inside && window.count++ == 0)
        window.first = position;
      window.counted += countsPadding ? position < extent + padding[d] : inside;
    }
    return window;
  });
}

Results adaptivePool(const Call &call) {
  return poolOver(call, 0, [&](int d, int64_t o) {
    int64_t n = call.operand(0).extent(2 + d), m = call.resultShape()[2 + d];
    int64_t first = o * n / m, count = ((o + 1) * n + m - 1) / m - first;
    return Window{first, count, 1, count};
  });
}

/// An output is `(1 - weight) * input[low] + weight * input[high]`.
struct Sample {
  int64_t low, high;
  double weight;
};

std::vector<Sample> samplesAlong(const Call &call, size_t d, int64_t n, int64_t m) {
  std::string fn = call.fn();
  bool linear = fn == "linear", aligned = call.flag("align_corners");
  float ratio = call.has("scales") ? float(1 / call.reals("scales").at(d)) : float(n) / float(m);
  std::vector<Sample> samples;
  for (int64_t o = 0; o < m; ++o) {
    float position = (float(o) + (fn == "nearest" ? 0.0F : 0.5F)) * ratio;
    if (linear && aligned)
      position = m == 1 ? 0 : float(o) * (float(n - 1) / float(m - 1));
    else if (linear)
      position = std::max(0.0F, position - 0.5F);
    int64_t low = std::clamp<int64_t>(static_cast<int64_t>(position), 0, n - 1);
    // On a CPU, PyTorch reads no neighbour along a dimension that keeps its size. On a GPU it does.
    bool alone =
        n == m && position == float(low) && call.semantics.nonFinite != NonFinite::BecomesNan;
    samples.push_back(
        {low, alone ? low : std::min(low + 1, n - 1), std::min(1.0F, position - float(low))});
  }
  return samples;
}

Results interpolate(const Call &call) {
  Array input = call.operand(0);
  Shape size = call.integers("size");
  bool linear = call.fn() == "linear";
  Arithmetic arithmetic = call.arithmetic();
  for (size_t d = 0; d < size.size(); ++d) {
    int axis = input.rank() - static_cast<int>(size.size() - d);
    int64_t n = input.extent(axis), m = size[d];
    std::vector<Sample> samples = samplesAlong(call, d, n, m);
    Shape shape = input.shape();
    shape[axis] = m;
    Array result(shape);
    int64_t inner = elementsOf(shape, axis + 1, shape.size());
    parallelFor(elementsOf(shape, 0, axis + 1), inner + 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const Sample &sample = samples[row % m];
        const double *low = input.data() + (row / m * n + sample.low) * inner;
        const double *high = input.data() + (row / m * n + sample.high) * inner;
        for (int64_t i = 0; i < inner; ++i)
          result[row * inner + i] = linear ? arithmetic.term(1 - sample.weight, low[i]) +
                                                 arithmetic.term(sample.weight, high[i])
                                           : low[i];
      }
    });
    input = result;
  }
  return {input};
}

} // namespace

OpTable windowOps() {
  return {{"pool", pool}, {"adaptive_pool", adaptivePool}, {"interpolate", interpolate}};
}

} // namespace kix::ref
