// Recurrent layers, with the equations of cuDNN's reference.
#include "Cudnn.h"

using namespace kix;
using namespace kix::test;

struct cudnnDropoutStruct {
  bool isSet = false;
};

struct cudnnRNNDataStruct : cudnnTensorStruct {};

struct cudnnRNNStruct {
  cudnnRNNMode_t mode;
  DType type;
  bool tf32;
  int64_t inputs, width, layers, directions;

  int64_t gates() const { return mode == CUDNN_LSTM ? 4 : mode == CUDNN_GRU ? 3 : 1; }
  int64_t columns(int64_t pass, int64_t id) const {
    return id >= gates() ? width : pass < directions ? inputs : directions * width;
  }
  /// Each matrix follows its bias, which is no order of PyTorch's.
  int64_t biasAt(int64_t pass, int64_t id) const {
    int64_t at = 0;
    for (int64_t earlier = 0; earlier < pass * 2 * gates() + id; ++earlier)
      at += width * (1 + columns(earlier / (2 * gates()), earlier % (2 * gates())));
    return at;
  }
  size_t weightBytes() const { return biasAt(layers * directions, 0) * byteSize(type); }
};

namespace {

using Vector = std::vector<double>;

struct Forward {
  cudnnRNNStruct rnn;
  int64_t steps, batch;
  Elements weights, x, y, hx, hy, cx, cy;

  Vector affine(int64_t pass, int64_t id, const Vector &input) const {
    Elements bias = weights.from(rnn.biasAt(pass, id)), matrix = bias.from(rnn.width);
    Vector result(rnn.width);
    for (int64_t u = 0; u < rnn.width; ++u) {
      result[u] = bias[u];
      for (int64_t k = 0; k < std::ssize(input); ++k)
        result[u] +=
            asOperand(matrix[u * std::ssize(input) + k], rnn.tf32) * asOperand(input[k], rnn.tf32);
    }
    return result;
  }

  void step(int64_t pass, const Vector &input, Vector &h, Vector &c) const {
    std::vector<Vector> terms;
    for (int64_t id = 0; id < 2 * rnn.gates(); ++id)
      terms.push_back(affine(pass, id, id < rnn.gates() ? input : h));
    for (int64_t u = 0; u < rnn.width; ++u) {
      auto sum = [&](int64_t gate) { return terms[gate][u] + terms[rnn.gates() + gate][u]; };
      auto open = [&](int64_t gate) { return 1 / (1 + std::exp(-sum(gate))); };
      if (rnn.mode == CUDNN_LSTM) {
        c[u] = ref::roundTo(rnn.type, open(1) * c[u] + open(0) * std::tanh(sum(2)));
        h[u] = open(3) * std::tanh(c[u]);
      } else if (rnn.mode == CUDNN_GRU) {
        h[u] = std::lerp(std::tanh(terms[2][u] + open(0) * terms[5][u]), h[u], open(1));
      } else {
        h[u] = rnn.mode == CUDNN_RNN_TANH ? std::tanh(sum(0)) : std::max(sum(0), 0.0);
      }
      h[u] = ref::roundTo(rnn.type, h[u]);
    }
  }

  static Vector read(Elements from, int64_t row, int64_t width) {
    Vector values(width);
    for (int64_t i = 0; from.data && i < width; ++i)
      values[i] = from[row * width + i];
    return values;
  }
  static void write(Elements to, int64_t row, const Vector &values) {
    for (int64_t i = 0; to.data && i < std::ssize(values); ++i)
      to.set(row * std::ssize(values) + i, values[i]);
  }

  void runSequence(int64_t b) const {
    std::vector<Vector> sequence;
    for (int64_t t = 0; t < steps; ++t)
      sequence.push_back(read(x, t * batch + b, rnn.inputs));
    for (int64_t layer = 0; layer < rnn.layers; ++layer) {
      std::vector<Vector> next(steps);
      for (int64_t direction = 0; direction < rnn.directions; ++direction) {
        int64_t pass = layer * rnn.directions + direction;
        Vector h = read(hx, pass * batch + b, rnn.width), c = read(cx, pass * batch + b, rnn.width);
        for (int64_t count = 0; count < steps; ++count) {
          int64_t t = direction ? steps - 1 - count : count;
          step(pass, sequence[t], h, c);
          next[t].insert(next[t].end(), h.begin(), h.end());
        }
        write(hy, pass * batch + b, h);
        write(cy, pass * batch + b, c);
      }
      sequence = next;
    }
    for (int64_t t = 0; t < steps; ++t)
      write(y, t * batch + b, sequence[t]);
  }

  void operator()() const {
    for (int64_t b = 0; b < batch; ++b)
      runSequence(b);
  }
};

} // namespace

#define LIFETIME(Kind, Object)                                                                     \
  cudnnStatus_t cudnnCreate##Kind##Descriptor(Object **object) {                                   \
    *object = new Object{};                                                                        \
    return kDone;                                                                                  \
  }                                                                                                \
  cudnnStatus_t cudnnDestroy##Kind##Descriptor(Object *object) {                                   \
    delete object;                                                                                 \
    return kDone;                                                                                  \
  }

extern "C" {

LIFETIME(Dropout, cudnnDropoutStruct)
LIFETIME(RNN, cudnnRNNStruct)
LIFETIME(RNNData, cudnnRNNDataStruct)

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t dropout, cudnnHandle_t handle,
                                        float share, void *, size_t, unsigned long long) {
  REQUIRE(handle && share == 0);
  dropout->isSet = true;
  return kDone;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                                       cudnnRNNMode_t mode, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t input,
                                       cudnnDataType_t type, cudnnDataType_t precision,
                                       cudnnMathType_t math, int32_t inputs, int32_t width,
                                       int32_t projection, int32_t layers,
                                       cudnnDropoutDescriptor_t dropout, uint32_t flags) {
  REQUIRE(bias == CUDNN_RNN_DOUBLE_BIAS && input == CUDNN_LINEAR_INPUT && projection == width);
  REQUIRE(precision == CUDNN_DATA_FLOAT && dropout->isSet && flags == CUDNN_RNN_PADDED_IO_ENABLED);
  REQUIRE(algorithm == CUDNN_RNN_ALGO_STANDARD ||
          width <= (mode == CUDNN_GRU || mode == CUDNN_LSTM ? 192 : 384));
  *rnn = {mode,
          typeOf(type),
          math != CUDNN_FMA_MATH,
          inputs,
          width,
          layers,
          direction == CUDNN_BIDIRECTIONAL ? 2 : 1};
  return kDone;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int steps, int batch,
                                        int width, const int lengths[], void *) {
  REQUIRE(layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED);
  REQUIRE(std::count(lengths, lengths + batch, steps) == batch);
  Shape shape{steps, batch, width};
  *data = {{typeOf(type), shape, ref::denseStrides(shape)}};
  return kDone;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t rnn, size_t *bytes) {
  *bytes = rnn->weightBytes();
  return kDone;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t rnn, int32_t pass,
                                      size_t bytes, const void *space, int32_t id,
                                      cudnnTensorDescriptor_t matrixTensor, void **matrix,
                                      cudnnTensorDescriptor_t biasTensor, void **bias) {
  REQUIRE(pass < rnn->layers * rnn->directions && id < 2 * rnn->gates());
  REQUIRE(bytes >= rnn->weightBytes() && matrixTensor && biasTensor);
  Elements at = Elements{space, rnn->type}.from(rnn->biasAt(pass, id));
  *bias = const_cast<void *>(at.data);
  *matrix = const_cast<void *>(at.from(rnn->width).data);
  return kDone;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t, size_t *workBytes,
                                        size_t *reserveBytes) {
  *workBytes = 3 * kWorkBytes;
  *reserveBytes = kWorkBytes;
  return kDone;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                              cudnnForwardMode_t mode, const int32_t[],
                              cudnnRNNDataDescriptor_t xData, const void *x,
                              cudnnRNNDataDescriptor_t yData, void *y,
                              cudnnTensorDescriptor_t hTensor, const void *hx, void *hy,
                              cudnnTensorDescriptor_t, const void *cx, void *cy, size_t weightBytes,
                              const void *weights, size_t workBytes, void *workspace,
                              size_t reserveBytes, void *reserve) {
  int64_t steps = xData->shape[0], batch = xData->shape[1];
  REQUIRE(mode == CUDNN_FWD_MODE_TRAINING && xData->shape[2] == rnn->inputs && xData->isHeldAt(x));
  REQUIRE(yData->shape == Shape{steps, batch, rnn->directions * rnn->width} && yData->isHeldAt(y));
  REQUIRE(hTensor->shape == Shape{rnn->layers * rnn->directions, batch, rnn->width});
  REQUIRE(hTensor->isHeldAt(hx) && hTensor->isHeldAt(hy));
  REQUIRE(rnn->mode != CUDNN_LSTM || (hTensor->isHeldAt(cx) && hTensor->isHeldAt(cy)));
  REQUIRE(weightBytes >= rnn->weightBytes() && kixStandInHolds(weights, weightBytes));
  REQUIRE(workBytes >= 3 * kWorkBytes && reserveBytes >= kWorkBytes);
  DType type = rnn->type;
  REQUIRE(enqueue(handle->stream, reserve, reserveBytes, [] {}));
  REQUIRE(enqueue(handle->stream, workspace, workBytes,
                  Forward{*rnn,
                          steps,
                          batch,
                          {weights, type},
                          {x, type},
                          {y, type},
                          {hx, type},
                          {hy, type},
                          {cx, type},
                          {cy, type}}));
  return kDone;
}

} // extern "C"
