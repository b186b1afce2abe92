// Ops that work on whole rows: reductions, scans, softmax and the normalisations.
#include "Call.h"

namespace kix::ref {
namespace {

using Row = std::span<double>;

/// Calls `visit(index, row)` with a copy of the elements along `axes` at each position off them.
void forEachRow(const Array &input, const Shape &axes,
                const std::function<void(int64_t, Row)> &visit) {
  Shape dense = denseStrides(input.shape()), shape, strides;
  for (int64_t d : axesLast(input.rank(), axes)) {
    shape.push_back(input.shape().at(d));
    strides.push_back(dense[d]);
  }
  size_t kept = shape.size() - axes.size();
  int64_t length = elementsOf(shape, kept, shape.size());
  StridedReader reader(input.data(), shape, strides);
  parallelFor(elementsOf(shape, 0, kept), 8 * (length + 1), [&](int64_t begin, int64_t end) {
    std::vector<double> row(length);
    for (int64_t index = begin; index < end; ++index) {
      reader.read(index * length, row);
      visit(index, row);
    }
  });
}

/// The input after `change` has worked on each row along `axis`.
Array mapRows(const Array &input, int axis, const std::function<void(Row)> &change) {
  Array result(input.shape());
  int64_t inner = elementsOf(input.shape(), axis + 1, input.rank());
  forEachRow(input, {axis}, [&](int64_t index, Row row) {
    change(row);
    double *to = result.data() + index / inner * inner * std::ssize(row) + index % inner;
    for (int64_t i = 0; i < std::ssize(row); ++i)
      to[i * inner] = row[i];
  });
  return result;
}

template <typename Term>
double sumOf(const Arithmetic &arithmetic, Row row, Term term) {
  for (double &value : row)
    value = term(value);
  return arithmetic.sum(row);
}

double largestOf(Row row) { return std::accumulate(row.begin(), row.end(), -HUGE_VAL, maximum); }
double smallestOf(Row row) { return std::accumulate(row.begin(), row.end(), HUGE_VAL, minimum); }

struct Moments {
  double mean = 0;
  double squares = 0; ///< Of the deviations from the mean.
};

/// Overwrites the row.
Moments momentsOf(const Arithmetic &arithmetic, Row row, bool centred = true) {
  double mean = centred ? arithmetic.round(arithmetic.sum(row) / double(row.size())) : 0;
  return {mean, sumOf(arithmetic, row, [&](double x) { return (x - mean) * (x - mean); })};
}

double logSumExp(const Arithmetic &arithmetic, Row row) {
  double top = largestOf(row);
  if (!std::isfinite(top))
    return top;
  return top + std::log(sumOf(arithmetic, row, [&](double x) { return std::exp(x - top); }));
}

double normOf(const Arithmetic &arithmetic, Row row, double p) {
  for (double &value : row)
    value = std::fabs(value);
  if (std::isinf(p))
    return p > 0 ? maximum(largestOf(row), 0) : smallestOf(row);
  if (p == 0)
    return sumOf(arithmetic, row, [](double x) { return x != 0; });
  if (p == 2)
    return std::sqrt(sumOf(arithmetic, row, [](double x) { return x * x; }));
  return std::pow(sumOf(arithmetic, row, [&](double x) { return std::pow(x, p); }), 1 / p);
}

double positionOf(Row row, double extreme) {
  auto matches = [&](double x) { return x == extreme || std::isnan(x); };
  return static_cast<double>(std::ranges::find_if(row, matches) - row.begin());
}

using Combine = std::function<double(double, double)>;

/// For sum, prod, max and min.
Combine combinerOf(const Call &call) {
  std::string fn = call.fn();
  if (fn == "max" || fn == "min")
    return fn == "max" ? maximum : minimum;
  bool adds = fn == "sum";
  if (!isFloat(call.operandType(0).dtype))
    return [adds](double a, double b) {
      uint64_t x = heldInteger(a), y = heldInteger(b);
      return holdInteger(static_cast<int64_t>(adds ? x + y : x * y));
    };
  return [adds, arithmetic = call.arithmetic()](double a, double b) {
    return arithmetic.round(adds ? a + b : a * b);
  };
}

std::function<double(Row)> reducerOf(const Call &call) {
  std::string fn = call.fn();
  Arithmetic arithmetic = call.arithmetic();
  if (fn == "sum" && isFloat(call.operandType(0).dtype))
    return [=](Row row) { return arithmetic.sum(row); };
  if (fn == "mean")
    return [=](Row row) { return arithmetic.sum(row) / double(row.size()); };
  if (fn == "logsumexp")
    return [=](Row row) { return logSumExp(arithmetic, row); };
  if (fn == "max" || fn == "min")
    return fn == "max" ? largestOf : smallestOf;
  if (fn == "argmax")
    return [](Row row) { return positionOf(row, largestOf(row)); };
  if (fn == "argmin")
    return [](Row row) { return positionOf(row, smallestOf(row)); };
  if (fn == "norm")
    return [=, p = call.real("p")](Row row) { return normOf(arithmetic, row, p); };
  if (fn == "var" || fn == "std")
    return [=, correction = call.real("correction"), root = fn == "std"](Row row) {
      double variance =
          momentsOf(arithmetic, row).squares / std::max(0.0, double(row.size()) - correction);
      return root ? std::sqrt(variance) : variance;
    };
  return [combine = combinerOf(call), identity = fn == "prod" ? 1.0 : 0.0](Row row) {
    return std::accumulate(row.begin(), row.end(), identity, combine);
  };
}

Results reduction(const Call &call) {
  const Array &input = call.operand(0);
  Shape axes = call.integers("axes"), kept = input.shape();
  for (int64_t axis : axes)
    kept.at(axis) = 1;
  Array result(kept);
  auto reduce = reducerOf(call);
  forEachRow(input, axes, [&](int64_t index, Row row) { result[index] = reduce(row); });
  return {result.reshaped(call.resultShape())};
}

/// In runs of 32 whose totals carry over, as a GPU's scan goes. One long chain would round more.
void scan(Row row, const Combine &combine) {
  constexpr size_t kRun = 32;
  for (size_t first = 0; first < row.size(); first += kRun) {
    size_t end = std::min(row.size(), first + kRun);
    for (size_t i = first + 1; i < end; ++i)
      row[i] = combine(row[i - 1], row[i]);
    for (size_t i = first; first > 0 && i < end; ++i)
      row[i] = combine(row[first - 1], row[i]);
  }
}

Results cumulative(const Call &call) {
  Combine combine = combinerOf(call);
  return {mapRows(call.operand(0), call.axis(), [&](Row row) { scan(row, combine); })};
}

void logSoftmaxRow(const Arithmetic &arithmetic, Row row) {
  double top = largestOf(row);
  std::vector<double> terms(row.begin(), row.end());
  double total = std::log(sumOf(arithmetic, terms, [&](double x) { return std::exp(x - top); }));
  for (double &value : row)
    value = arithmetic.round(value - top) - total;
}

Results softmax(const Call &call) {
  Arithmetic arithmetic = call.arithmetic();
  auto change = call.flag("log") ? logSoftmaxRow : softmaxRow;
  return {mapRows(call.operand(0), call.axis(), [&](Row row) { change(arithmetic, row); })};
}

/// The mean and the biased variance of each row.
struct Statistics {
  Array mean, variance;
};

Statistics statisticsOf(const Call &call, const Array &input, const Shape &axes, int64_t rows,
                        bool centred = true) {
  Arithmetic arithmetic = call.arithmetic();
  Statistics statistics{Array({rows}), Array({rows})};
  forEachRow(input, axes, [&](int64_t index, Row row) {
    Moments moments = momentsOf(arithmetic, row, centred);
    statistics.mean[index] = moments.mean;
    statistics.variance[index] = arithmetic.round(moments.squares / double(row.size()));
  });
  return statistics;
}

/// Element i takes the statistics at `i / statisticRun` and the weight and bias at
/// `i / channelRun`, each modulo its count.
Array normalize(const Call &call, const Statistics &statistics, int64_t statisticRun,
                int64_t channels, int64_t channelRun) {
  const Array &input = call.operand(0);
  Array weight = call.operand(1), bias = call.operand(2);
  Arithmetic arithmetic = call.arithmetic();
  double eps = call.real("eps");
  Array result(input.shape());
  if (result.size() == 0)
    return result;
  parallelFor(result.size() / channelRun, 4 * channelRun, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) {
      int64_t row = run * channelRun / statisticRun % statistics.mean.size();
      double mean = statistics.mean[row];
      double scale = arithmetic.round(1 / std::sqrt(statistics.variance[row] + eps));
      double gain = weight ? weight[run % channels] : 1, shift = bias ? bias[run % channels] : 0;
      for (int64_t i = run * channelRun; i < (run + 1) * channelRun; ++i)
        result[i] = arithmetic.round((input[i] - mean) * scale) * gain + shift;
    }
  });
  return result;
}

Results batchNorm(const Call &call) {
  const Array &input = call.operand(0);
  int64_t channels = input.extent(1), inner = elementsOf(input.shape(), 2, input.rank());
  Statistics running{call.operand(3), call.operand(4)};
  if (!call.flag("training"))
    return {normalize(call, running, inner, channels, inner)};
  Statistics batch =
      statisticsOf(call, input.reshaped({input.extent(0), channels, inner}), {0, 2}, channels);
  Array result = normalize(call, batch, inner, channels, inner);
  if (!running.mean)
    return {result};
  double momentum = call.real("momentum"), count = double(input.extent(0) * inner);
  Statistics next{Array({channels}), Array({channels})};
  for (int64_t c = 0; c < channels; ++c) {
    next.mean[c] = (1 - momentum) * running.mean[c] + momentum * batch.mean[c];
    next.variance[c] =
        (1 - momentum) * running.variance[c] + momentum * batch.variance[c] * count / (count - 1);
  }
  return {result, next.mean, next.variance};
}

Results layerNorm(const Call &call) {
  const Array &input = call.operand(0);
  int64_t rows = elementsOf(input.shape(), 0, call.axis());
  int64_t length = elementsOf(input.shape(), call.axis(), input.rank());
  Statistics statistics =
      statisticsOf(call, input.reshaped({rows, length}), {1}, rows, !call.flag("rms"));
  return {normalize(call, statistics, length, length, 1)};
}

Results groupNorm(const Call &call) {
  const Array &input = call.operand(0);
  int64_t groups = call.integer("groups"), channels = input.extent(1);
  int64_t rows = input.extent(0) * groups, inner = elementsOf(input.shape(), 2, input.rank());
  int64_t length = channels / groups * inner;
  Statistics statistics = statisticsOf(call, input.reshaped({rows, length}), {1}, rows);
  return {normalize(call, statistics, length, channels, inner)};
}

} // namespace

void softmaxRow(const Arithmetic &arithmetic, std::span<double> row) {
  double top = largestOf(row);
  double total =
      sumOf(arithmetic, row, [&](double x) { return std::exp(arithmetic.round(x - top)); });
  for (double &value : row)
    value /= total;
}

OpTable reductionOps() {
  return {{"reduction", reduction},  {"cumulative", cumulative}, {"softmax", softmax},
          {"batch_norm", batchNorm}, {"layer_norm", layerNorm},  {"group_norm", groupNorm}};
}

} // namespace kix::ref
