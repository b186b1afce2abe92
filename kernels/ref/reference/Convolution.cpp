// Convolution and transposed convolution, as products of the weights with gathered windows.
#include "Call.h"

#include <ranges>

namespace kix::ref {
namespace {

constexpr int kDimensions = 3;
/// Output positions gathered at a time.
constexpr int64_t kPositions = 256;
/// A kernel may pad a window with this many zero weights on each side, so that neighbouring
/// outputs share their products.
constexpr int64_t kMostZeroTaps = 3;

struct Tap {
  int64_t index;  ///< In the window.
  int64_t offset; ///< In the input, for the phase's first output.
};

/// Evenly spaced outputs along one dimension that all use the same taps. A convolution has one
/// phase; a transposed one has a phase for each remainder of its stride.
struct Phase {
  int64_t first = 0, outputStep = 1, count = 1, inputStep = 1;
  std::vector<Tap> taps;
};

struct Dimension {
  int64_t input = 1, output = 1, window = 1, stride = 1, padding = 0, dilation = 1;

  std::vector<Phase> phases(bool transposed) const {
    if (!transposed) {
      Phase all{0, 1, output, stride, {}};
      for (int64_t k = 0; k < window; ++k)
        all.taps.push_back({k, k * dilation - padding});
      return {all};
    }
    std::vector<Phase> phases;
    for (int64_t first = 0; first < std::min(stride, output); ++first) {
      phases.push_back({first, stride, (output - first + stride - 1) / stride, 1, {}});
      for (int64_t k = 0; k < window; ++k)
        if (int64_t reach = first + padding - k * dilation; reach % stride == 0)
          phases.back().taps.push_back({k, reach / stride});
    }
    return phases;
  }

  /// The first and the last input under an output's window, with its gaps and its zero weights.
  std::pair<int64_t, int64_t> paddedWindow(int64_t position, bool transposed) const {
    int64_t span = dilation * (window - 1);
    int64_t margin = window > 1 ? kMostZeroTaps : 0;
    if (!transposed)
      return {position * stride - padding - margin, position * stride - padding + span + margin};
    // The inputs lie `stride` outputs apart, and the window is rounded outwards to whole ones.
    int64_t end = position + padding;
    int64_t start = end - span;
    return {(start - (start < 0 ? stride - 1 : 0)) / stride - margin,
            (end + stride - 1) / stride + margin};
  }
};

class Convolution {
public:
  explicit Convolution(const Call &call)
      : arithmetic(call.arithmetic()), transposed(call.op.kind == "conv_transpose"),
        input(call.operand(0)), weight(call.operand(1)), result(call.resultShape()),
        groups(call.integer("groups")) {
    int spatial = input.rank() - 2;
    inputs = input.extent(1) / groups;
    outputs = result.extent(1) / groups;
    bias = call.operand(2);
    for (int d = 0; d < spatial; ++d)
      dimensions[kDimensions - spatial + d] = {input.extent(2 + d),
                                               result.extent(2 + d),
                                               weight.extent(2 + d),
                                               call.integers("stride").at(d),
                                               call.integers("padding").at(d),
                                               call.integers("dilation").at(d)};
  }

  Array run() {
    for (const Phase &z : dimensions[0].phases(transposed))
      for (const Phase &y : dimensions[1].phases(transposed))
        for (const Phase &x : dimensions[2].phases(transposed))
          runPhase({&z, &y, &x});
    if (arithmetic.metNonFinite || arithmetic.nonFinite == NonFinite::BecomesNan)
      addZeroTaps();
    return result;
  }

private:
  using Phases = std::array<const Phase *, kDimensions>;
  using Point = std::array<int64_t, kDimensions>;

  /// `[groups * outputs, inputs * taps]`.
  Array gatherWeights(const Shape &taps) const {
    int64_t window = elementsOf(weight.shape(), 2, weight.rank());
    Array gathered({groups * outputs, inputs * std::ssize(taps)});
    double *to = gathered.data();
    for (int64_t g = 0; g < groups; ++g)
      for (int64_t o = 0; o < outputs; ++o)
        for (int64_t i = 0; i < inputs; ++i) {
          int64_t pair = g * inputs * outputs + (transposed ? i * outputs + o : o * inputs + i);
          for (int64_t tap : taps)
            *to++ = weight[pair * window + tap];
        }
    return gathered;
  }

  /// For the phase's `position`th output: where it is in its plane, and where each tap reads, or -1
  /// in the padding. The reads are written `kPositions` apart.
  int64_t locate(const Phases &phases, int64_t position, const std::vector<Point> &offsets,
                 int64_t *reads) const {
    Point at;
    for (int d = kDimensions; d-- > 0; position /= phases[d]->count)
      at[d] = position % phases[d]->count;
    for (size_t tap = 0; tap < offsets.size(); ++tap) {
      int64_t flat = 0;
      bool inside = true;
      for (int d = 0; d < kDimensions; ++d) {
        int64_t p = at[d] * phases[d]->inputStep + offsets[tap][d];
        inside &= p >= 0 && p < dimensions[d].input;
        flat = flat * dimensions[d].input + p;
      }
      reads[tap * kPositions] = inside ? flat : -1;
    }
    int64_t flat = 0;
    for (int d = 0; d < kDimensions; ++d)
      flat = flat * dimensions[d].output + phases[d]->first + at[d] * phases[d]->outputStep;
    return flat;
  }

  void runPhase(const Phases &phases) {
    Shape taps;
    std::vector<Point> offsets;
    for (const Tap &z : phases[0]->taps)
      for (const Tap &y : phases[1]->taps)
        for (const Tap &x : phases[2]->taps) {
          taps.push_back((z.index * dimensions[1].window + y.index) * dimensions[2].window +
                         x.index);
          offsets.push_back({z.offset, y.offset, x.offset});
        }
    Array weights = gatherWeights(taps);
    int64_t positions = phases[0]->count * phases[1]->count * phases[2]->count;
    int64_t tiles = (positions + kPositions - 1) / kPositions;
    int64_t cost = std::min(positions, kPositions) * weights.size() / 4;
    parallelFor(input.extent(0) * tiles, cost, [&](int64_t begin, int64_t end) {
      Tile tile{Shape(taps.size() * kPositions + kPositions), Shape(kPositions),
                Array({weights.extent(1), kPositions}), Array({outputs, kPositions})};
      for (int64_t job = begin; job < end; ++job) {
        int64_t first = job % tiles * kPositions;
        tile.count = std::min(kPositions, positions - first);
        for (int64_t p = 0; p < tile.count; ++p)
          tile.writes[p] = locate(phases, first + p, offsets, &tile.reads[p]);
        for (int64_t g = 0; g < groups; ++g)
          runTile(tile, job / tiles, g, weights, std::ssize(taps));
      }
    });
  }

  /// For each output position of one sample and group, whether its padded window meets a mark.
  std::vector<bool> reachOf(std::vector<bool> marks) const {
    int64_t inner = 1;
    for (const Dimension &along : dimensions | std::views::reverse) {
      int64_t outer = std::ssize(marks) / (along.input * inner);
      std::vector<bool> reached(outer * along.output * inner);
      for (int64_t i = 0; i < std::ssize(reached); ++i) {
        auto [first, last] = along.paddedWindow(i / inner % along.output, transposed);
        int64_t line = i / inner / along.output * along.input;
        for (int64_t p = std::max<int64_t>(first, 0); p <= last && p < along.input; ++p)
          reached[i] = reached[i] || marks[(line + p) * inner + i % inner];
      }
      marks = std::move(reached);
      inner *= along.output;
    }
    return marks;
  }

  /// Zero weights matter only where they meet an infinity or a NaN.
  void addZeroTaps() const {
    int64_t inputPlane = elementsOf(input.shape(), 2, input.rank());
    int64_t outputPlane = elementsOf(result.shape(), 2, result.rank());
    auto isFinite = [](double value) { return std::isfinite(value); };
    parallelFor(input.extent(0) * groups, inputs * inputPlane, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end && outputPlane > 0; ++part) {
        std::span<const double> from(input.data() + part * inputs * inputPlane,
                                     inputs * inputPlane);
        if (std::ranges::all_of(from, isFinite))
          continue;
        std::vector<bool> marks(inputPlane);
        for (int64_t i = 0; i < std::ssize(from); ++i)
          marks[i % inputPlane] = marks[i % inputPlane] || !isFinite(from[i]);
        std::vector<bool> reached = reachOf(std::move(marks));
        if (arithmetic.metNonFinite)
          *arithmetic.metNonFinite = true;
        if (arithmetic.nonFinite == NonFinite::BecomesNan)
          for (int64_t i = 0; i < outputs * outputPlane; ++i)
            if (reached[i % outputPlane])
              result[part * outputs * outputPlane + i] = NAN;
      }
    });
  }

  struct Tile {
    Shape reads, writes;
    Array windows, sums;
    int64_t count = 0;
  };

  void runTile(const Tile &tile, int64_t sample, int64_t group, const Array &weights,
               int64_t taps) const {
    int64_t inputPlane = elementsOf(input.shape(), 2, input.rank());
    int64_t outputPlane = elementsOf(result.shape(), 2, result.rank());
    int64_t depth = inputs * taps;
    for (int64_t row = 0; row < depth; ++row) {
      const double *plane =
          input.data() + ((sample * groups + group) * inputs + row / taps) * inputPlane;
      const int64_t *reads = &tile.reads[row % taps * kPositions];
      double *window = &tile.windows[row * kPositions];
      for (int64_t p = 0; p < tile.count; ++p)
        window[p] = reads[p] < 0 ? 0 : plane[reads[p]];
    }
    arithmetic.multiply({outputs, tile.count, depth},
                        {weights.data() + group * outputs * depth, depth, 1},
                        {tile.windows.data(), kPositions, 1}, tile.sums.data(), kPositions);
    for (int64_t o = 0; o < outputs; ++o) {
      double *plane = result.data() + ((sample * groups + group) * outputs + o) * outputPlane;
      double shift = bias ? bias[group * outputs + o] : 0;
      for (int64_t p = 0; p < tile.count; ++p)
        plane[tile.writes[p]] = tile.sums[o * kPositions + p] + shift;
    }
  }

  Arithmetic arithmetic;
  bool transposed;
  Array input, weight, bias, result;
  int64_t groups;
  int64_t inputs = 0, outputs = 0; ///< Channels of one group.
  std::array<Dimension, kDimensions> dimensions;
};

Results convolve(const Call &call) { return {Convolution(call).run()}; }

} // namespace

OpTable convolutionOps() { return {{"conv", convolve}, {"conv_transpose", convolve}}; }

} // namespace kix::ref
