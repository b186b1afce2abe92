// Matrix products, and the attention and recurrent layers made of them.
#include "Call.h"

namespace kix::ref {
namespace {

Matrix rowMajor(const double *data, int64_t columns) { return {data, columns, 1}; }

Results matmul(const Call &call) {
  const Array &lhs = call.operand(0), &rhs = call.operand(1);
  const Shape &shape = call.resultShape();
  ProductSize size{lhs.extent(-2), rhs.extent(-1), lhs.extent(-1)};
  Shape batch(shape.begin(), shape.end() - 2);
  auto batchStrides = [&](const Array &operand) {
    Shape leading(operand.shape().begin(), operand.shape().end() - 2);
    return broadcastStrides(leading, denseStrides(operand.shape()), batch);
  };
  Shape left = batchStrides(lhs), right = batchStrides(rhs);
  Array result(shape);
  Arithmetic arithmetic = call.arithmetic();
  auto multiply = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      arithmetic.multiply(size, rowMajor(lhs.data() + offsetOf(i, batch, left), size.k),
                          rowMajor(rhs.data() + offsetOf(i, batch, right), size.n),
                          result.data() + i * size.m * size.n, size.n);
  };
  // Large products share out their own blocks, which occupies more cores than a short batch does.
  if (size.m * size.n >= 1 << 20)
    multiply(0, elementsOf(batch));
  else
    parallelFor(elementsOf(batch), size.m * size.n * size.k / 4, multiply);
  return {result};
}

/// `input[rows, k] weight[n, k]^T + bias[n]`.
Array affine(const Call &call, const double *input, int64_t rows, const Array &weight,
             const Array &bias) {
  Arithmetic arithmetic = call.arithmetic();
  int64_t n = weight.extent(0), k = weight.extent(1);
  Array result({rows, n});
  arithmetic.multiply({rows, n, k}, rowMajor(input, k), rowMajor(weight.data(), k).transposed(),
                      result.data(), n);
  if (bias)
    parallelFor(rows, n, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        for (int64_t j = 0; j < n; ++j)
          result[i * n + j] = arithmetic.round(result[i * n + j] + bias[j]);
    });
  return result;
}

Results linear(const Call &call) {
  const Array &input = call.operand(0), &weight = call.operand(1);
  int64_t rows = elementsOf(input.shape(), 0, input.rank() - 1);
  Array result = affine(call, input.data(), rows, weight, call.operand(2));
  return {result.reshaped(call.resultShape())};
}

/// Turns one query's scores into its weights.
class AttentionRow {
public:
  AttentionRow(const Call &call, const Shape &scores)
      : call(call), arithmetic(call.arithmetic()), scores(scores), causal(call.flag("causal")),
        scale(call.real("scale")) {
    if (call.hasOperand(3)) {
      mask = call.operand(3);
      maskIsBool = call.operandType(3).dtype == DType::Bool;
      maskStrides = broadcastStrides(mask.shape(), denseStrides(mask.shape()), scores);
    }
  }

  /// `index` counts the rows of `[B, H, L]`.
  void apply(int64_t index, std::span<double> row) const {
    if (row.empty())
      return;
    int64_t maskAt = mask ? offsetOf(index * scores[3], scores, maskStrides) : 0;
    bool allMasked = true;
    for (int64_t s = 0; s < std::ssize(row); ++s) {
      double bias = mask ? mask[maskAt + s * maskStrides[3]] : 0;
      if (maskIsBool)
        bias = bias != 0 ? 0 : -INFINITY;
      if (causal && s > index % scores[2])
        bias = -INFINITY;
      bool skipped = bias == -INFINITY && arithmetic.nonFinite == NonFinite::ZeroCancels;
      row[s] = skipped ? bias : arithmetic.round(arithmetic.round(row[s] * scale) + bias);
      allMasked &= row[s] == -INFINITY;
    }
    if (allMasked)
      std::ranges::fill(row, 0);
    else
      softmaxRow(arithmetic, row);
    call.store(call.operandType(0).dtype, row);
  }

private:
  const Call &call;
  Arithmetic arithmetic;
  Shape scores, maskStrides;
  bool causal, maskIsBool = false;
  double scale;
  Array mask;
};

Results attention(const Call &call) {
  const Array &query = call.operand(0), &key = call.operand(1), &value = call.operand(2);
  int64_t batch = query.extent(0), heads = query.extent(1), length = query.extent(2);
  int64_t groups = key.extent(1), keys = key.extent(2);
  int64_t depth = query.extent(3), width = value.extent(3);
  AttentionRow weigh(call, {batch, heads, length, keys});
  Arithmetic arithmetic = call.arithmetic();
  Array result({batch, heads, length, width});
  constexpr int64_t kRows = 128;
  int64_t blocks = (length + kRows - 1) / kRows;
  int64_t cost = std::min(kRows, length) * keys * depth;
  parallelFor(batch * heads * blocks, cost, [&](int64_t begin, int64_t end) {
    std::vector<double> scores(std::min(kRows, length) * keys);
    for (int64_t job = begin; job < end; ++job) {
      int64_t head = job / blocks, group = head / (heads / groups);
      int64_t rows = std::min(kRows, length - job % blocks * kRows);
      int64_t first = head * length + job % blocks * kRows;
      arithmetic.multiply({rows, keys, depth}, rowMajor(query.data() + first * depth, depth),
                          rowMajor(key.data() + group * keys * depth, depth).transposed(),
                          scores.data(), keys);
      for (int64_t i = 0; i < rows; ++i)
        weigh.apply(first + i, std::span(scores).subspan(i * keys, keys));
      arithmetic.multiply({rows, width, keys}, rowMajor(scores.data(), keys),
                          rowMajor(value.data() + group * keys * width, width),
                          result.data() + first * width, width);
    }
  });
  return {result};
}

/// One unit's gates from the input and from the state, each `stride` apart.
struct Gates {
  const double *input, *state;
  int64_t stride;

  double operator[](int gate) const { return input[gate * stride] + state[gate * stride]; }
};

struct Cell {
  int64_t gates;
  void (*step)(Gates gates, double &hidden, double &cell);
};

void gruStep(Gates gates, double &hidden, double &) {
  double reset = sigmoid(gates[0]), update = sigmoid(gates[1]);
  double fresh = std::tanh(gates.input[2 * gates.stride] + reset * gates.state[2 * gates.stride]);
  hidden = (1 - update) * fresh + update * hidden;
}

void lstmStep(Gates gates, double &hidden, double &cell) {
  cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * std::tanh(gates[2]);
  hidden = sigmoid(gates[3]) * std::tanh(cell);
}

const std::map<std::string, Cell> kCells = {
    {"gru", {3, gruStep}},
    {"lstm", {4, lstmStep}},
    {"tanh", {1, [](Gates gates, double &hidden, double &) { hidden = std::tanh(gates[0]); }}},
    {"relu", {1, [](Gates gates, double &hidden, double &) { hidden = maximum(gates[0], 0); }}},
};

/// Runs one direction of one layer: the `pass`th of the op, whose states it updates in place.
void runPass(const Call &call, int64_t pass, int64_t directions, const Array &input,
             const Array &hidden, const Array &cells, const Array &output) {
  const Cell &cell = kCells.at(call.fn());
  int64_t steps = input.extent(0), batch = input.extent(1), units = hidden.extent(2);
  int64_t width = cell.gates * units, direction = pass % directions;
  bool biased = call.flag("bias");
  size_t first = 3 + pass * (biased ? 4 : 2);
  const Array &inputWeight = call.operand(first), &stateWeight = call.operand(first + 1);
  Array inputBias = biased ? call.operand(first + 2) : Array();
  Array stateBias = biased ? call.operand(first + 3) : Array();

  Array fromInput = affine(call, input.data(), steps * batch, inputWeight, inputBias);
  std::span<double> h(hidden.data() + pass * batch * units, batch * units);
  std::span<double> c(cells.data() + pass * batch * units, batch * units);
  for (int64_t count = 0; count < steps; ++count) {
    int64_t t = direction ? steps - 1 - count : count;
    Array fromState = affine(call, h.data(), batch, stateWeight, stateBias);
    for (int64_t b = 0; b < batch; ++b)
      for (int64_t u = 0; u < units; ++u)
        cell.step({&fromInput[(t * batch + b) * width + u], &fromState[b * width + u], units},
                  h[b * units + u], c[b * units + u]);
    call.store(call.operandType(0).dtype, h);
    call.store(call.operandType(0).dtype, c);
    for (int64_t b = 0; b < batch; ++b)
      std::copy_n(h.data() + b * units, units,
                  output.data() + ((t * batch + b) * directions + direction) * units);
  }
}

Results rnn(const Call &call) {
  Shape order = call.flag("batch_first") ? Shape{1, 0, 2} : Shape{0, 1, 2};
  Array sequence = call.operand(0).permuted(order);
  const Shape &shape = call.operand(1).shape();
  auto copyOf = [&](const Array &state) {
    return state ? state.strided(shape, denseStrides(shape)) : Array::filled(shape, 0);
  };
  Array hidden = copyOf(call.operand(1)), cells = copyOf(call.operand(2));
  int64_t directions = call.flag("bidirectional") ? 2 : 1;
  for (int64_t layer = 0; layer < shape[0] / directions; ++layer) {
    Array output({sequence.extent(0), shape[1], directions * shape[2]});
    for (int64_t direction = 0; direction < directions; ++direction)
      runPass(call, layer * directions + direction, directions, sequence, hidden, cells, output);
    sequence = output;
  }
  Results results{sequence.permuted(order), hidden};
  if (call.fn() == "lstm")
    results.push_back(cells);
  return results;
}

} // namespace

OpTable contractionOps() {
  return {{"matmul", matmul}, {"linear", linear}, {"attention", attention}, {"rnn", rnn}};
}

} // namespace kix::ref
