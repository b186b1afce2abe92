// Seeded values for a problem's ports.
#include "Parallel.h"
#include "SplitMix.h"
#include "kix/Ref/HostTensor.h"

#include <cmath>
#include <numbers>

namespace kix::ref {
namespace {

class Noise {
public:
  Noise(Draw draw, const std::string &name) {
    key = splitMix(2 * draw.seed + (draw.distribution == Distribution::Signed) + kSplitMixStep);
    for (unsigned char letter : name)
      key = splitMix(key + letter);
  }

  /// Two independent values in [0, 1) for each index.
  double uniform(int64_t index, int which = 0) const {
    return static_cast<double>(splitMix(key + (2 * index + which) * kSplitMixStep) >> 11) * 0x1p-53;
  }

  double normal(int64_t index) const {
    auto radius = std::sqrt(-2 * std::log(static_cast<float>(1 - uniform(index))));
    return radius * std::cos(static_cast<float>(2 * std::numbers::pi * uniform(index, 1)));
  }

private:
  uint64_t key;
};

double initial(const Initializer &rule, DType dtype, const Noise &noise, int64_t index) {
  switch (rule.kind) {
  case Initializer::Kind::Constant:
    return rule.first;
  case Initializer::Kind::Normal:
    return rule.first + rule.second * noise.normal(index);
  case Initializer::Kind::Uniform:
    break;
  }
  double value = rule.first + (rule.second - rule.first) * noise.uniform(index);
  if (!isFloat(dtype))
    return std::floor(value);
  // Rounding must not reach the open end of the range.
  return roundTo(dtype, value) < rule.second ? value : rule.first;
}

double perturbed(const Port &port, DType dtype, const Noise &noise, int64_t index) {
  const Initializer &rule = port.initializer;
  if (isFloat(dtype) && port.role == Role::Input)
    return noise.normal(index);
  if (rule.kind != Initializer::Kind::Constant)
    return initial(rule, dtype, noise, index);
  if (!isFloat(dtype)) {
    // A counter moves. Any other integer may be an index, whose range is unknown.
    bool counter = port.updated && dtype != DType::Bool;
    return rule.first + (counter ? 1 + std::floor(9 * noise.uniform(index)) : 0);
  }
  if (rule.first == 0)
    return noise.uniform(index) - (port.role == Role::State && port.updated ? 0 : 0.5);
  // Some scales turn negative, which shows a maximum moved across one. A variance must not.
  bool flip = port.role == Role::Parameter && noise.uniform(index, 1) < 0.25;
  return rule.first * (0.5 + noise.uniform(index)) * (flip ? -1 : 1);
}

} // namespace

HostTensors generateInputs(const Graph &graph, Draw draw) {
  HostTensors inputs;
  for (const Port &port : graph.ports) {
    if (port.role == Role::Output)
      continue;
    const GraphTensor &type = graph.tensors.at(port.tensor);
    HostTensor &tensor = inputs[port.name] = HostTensor::zeros(type.dtype, type.shape);
    Noise noise(draw, port.name);
    parallelFor(tensor.elements(), 20, [&](int64_t begin, int64_t end) {
      std::array<double, 1024> chunk;
      for (int64_t first = begin; first < end; first += chunk.size()) {
        int64_t count = std::min<int64_t>(chunk.size(), end - first);
        for (int64_t i = 0; i < count; ++i)
          chunk[i] = draw.distribution == Distribution::Own
                         ? initial(port.initializer, type.dtype, noise, first + i)
                         : perturbed(port, type.dtype, noise, first + i);
        tensor.store(first, std::span(chunk).first(count));
      }
    });
  }
  return inputs;
}

} // namespace kix::ref
