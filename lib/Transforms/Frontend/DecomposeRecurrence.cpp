// Each direction of each layer is a contraction of all its inputs, and then a kix.recur.
#include "Decompositions.h"

using namespace mlir;

namespace kix::frontend {
namespace {

class Recurrence {
public:
  Recurrence(RnnOp op, CoreBuilder &core)
      : op(op), core(core), stored(storedTypeOf(op.getInput().getType())),
        directions(op.getBidirectional() ? 2 : 1), gates(op.getFn() == "lstm"  ? 4
                                                         : op.getFn() == "gru" ? 3
                                                                               : 1),
        steps(shapeOf(op.getInput())[op.getBatchFirst() ? 1 : 0]),
        batch(shapeOf(op.getHidden())[1]), width(shapeOf(op.getHidden())[2]) {}

  Values decompose() {
    int64_t layers = shapeOf(op.getHidden())[0] / directions;
    for (int64_t layer = 0; layer < layers; ++layer)
      for (int64_t direction = 0; direction < directions; ++direction)
        runs.push_back(run(layer, direction));

    Values results{core.map(op->getResult(0).getType(), [&](Body &body) {
      Indices at = body.outer;
      if (op.getBatchFirst())
        std::swap(at[0], at[1]);
      return readLayerOutput(body, layers - 1, at);
    })};
    for (unsigned state = 0; state + 1 < op->getNumResults(); ++state)
      results.push_back(core.map(op.getHidden().getType(),
                                 [&](Body &body) { return readLastState(body, state); }));
    return results;
  }

private:
  /// `at` is (time, sample, feature). A backward run holds its steps in the order it took them.
  Scalar readLayerOutput(Body &body, int64_t layer, const Indices &at) {
    Scalar forward = body.read(runs[layer * directions].getResult(0), at);
    if (directions == 1)
      return forward;
    Scalar backward = body.read(runs[layer * directions + 1].getResult(0),
                                {steps - 1 - at[0], at[1], at[2] - width});
    return select(body.inside(at[2] - width), backward, forward);
  }

  Scalar readLastState(Body &body, unsigned state) {
    Scalar value;
    for (int64_t index = 0; index < std::ssize(runs); ++index) {
      Scalar own =
          body.read(runs[index].getResult(state), with(body.outer, 0, body.fixed(steps - 1)));
      value = index == 0 ? own : select(body.inside(body.outer[0] - index), own, value);
    }
    return value;
  }

  /// [step, sample, gate * width + unit], with the steps in the run's order.
  Value multiplyInputs(int64_t layer, int64_t direction, Value weight) {
    auto input = [&](Body &body) {
      AffineExpr time = direction == 0 ? body.outer[0] : steps - 1 - body.outer[0];
      Indices at{time, body.outer[1], body.inner[0]};
      if (layer > 0)
        return readLayerOutput(body, layer - 1, at).to(stored);
      if (op.getBatchFirst())
        std::swap(at[0], at[1]);
      return body.read(op.getInput(), at);
    };
    return core.products(
        ProductClass::Convolution, stored, {steps, batch, gates * width}, shapeOf(weight)[1], input,
        [&](Body &body) { return body.read(weight, {body.outer[2], body.inner[0]}); });
  }

  RecurOp run(int64_t layer, int64_t direction) {
    int64_t index = layer * directions + direction, count = op.getBias() ? 4 : 2;
    ValueRange weights = op.getWeights().slice(index * count, count);
    Value inputProducts = multiplyInputs(layer, direction, weights[0]);
    SmallVector<Value, 2> initial{op.getHidden()};
    if (op.getCell())
      initial.push_back(op.getCell());
    RecurOp recur = core.recur(gates, static_cast<int>(initial.size()), {steps, batch, width});

    Body matrix(recur.getWeights(), op.getLoc(), {gates, width, width});
    matrix.emit(
        matrix.load(weights[1], {matrix.outer[0] * width + matrix.outer[1], matrix.outer[2]}));

    Body start(recur.getInitial(), op.getLoc(), {batch, width});
    start.emit(llvm::map_to_vector(initial, [&](Value states) {
      return start.load(states, join(start.fixed(index), start.outer));
    }));

    Body cell(recur.getCell(), op.getLoc(), {steps, batch, width});
    Type real = wideTypeOf(stored);
    SmallVector<Scalar> fromInput, fromState, states;
    for (int64_t gate = 0; gate < gates; ++gate) {
      AffineExpr row = cell.outer[2] + gate * width;
      fromInput.push_back(cell.load(inputProducts, with(cell.outer, 2, row)));
      fromState.push_back(cell.argument(real));
      if (op.getBias()) {
        fromInput.back() = fromInput.back() + cell.load(weights[2], row);
        fromState.back() = fromState.back() + cell.load(weights[3], row);
      }
    }
    while (states.size() < initial.size())
      states.push_back(cell.argument(real));
    cell.emit(nextStates(fromInput, fromState, states));
    return recur;
  }

  SmallVector<Scalar, 2> nextStates(ArrayRef<Scalar> fromInput, ArrayRef<Scalar> fromState,
                                    ArrayRef<Scalar> states) {
    auto gate = [&](int index) { return fromInput[index] + fromState[index]; };
    if (op.getFn() == "gru") {
      Scalar reset = sigmoid(gate(0)), update = sigmoid(gate(1));
      Scalar candidate = tanh(fromInput[2] + reset * fromState[2]);
      return {candidate + update * (states[0] - candidate)};
    }
    if (op.getFn() == "lstm") {
      Scalar admit = sigmoid(gate(0)), keep = sigmoid(gate(1)), candidate = tanh(gate(2));
      Scalar cell = keep * states[1] + admit * candidate;
      return {sigmoid(gate(3)) * tanh(cell), cell};
    }
    return {op.getFn() == "tanh" ? tanh(gate(0)) : maximum(gate(0), 0)};
  }

  RnnOp op;
  CoreBuilder &core;
  Type stored;
  int64_t directions, gates, steps, batch, width;
  SmallVector<RecurOp> runs;
};

} // namespace

Values decomposeRecurrence(Operation *op, CoreBuilder &core) {
  auto rnn = dyn_cast<RnnOp>(op);
  return rnn ? Recurrence(rnn, core).decompose() : Values();
}

} // namespace kix::frontend
