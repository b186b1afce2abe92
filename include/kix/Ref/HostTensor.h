// Tensors in host memory, and seeded values for a problem's inputs, parameters and state.
#pragma once

#include "kix/Program/Graph.h"

#include <span>

namespace kix::ref {

using Shape = std::vector<int64_t>;

int64_t elementsOf(const Shape &shape);

/// The nearest value of `type`, ties to even. Integers truncate and wrap, as PyTorch's casts do.
double roundTo(DType type, double value);

/// Dense and row-major, with the bytes that the device holds.
struct HostTensor {
  DType dtype = DType::F32;
  Shape shape;
  std::string bytes;

  static HostTensor zeros(DType dtype, Shape shape);
  /// Rounds each value to `dtype`.
  static HostTensor of(DType dtype, Shape shape, std::span<const double> values);

  int64_t elements() const { return elementsOf(shape); }
  double at(int64_t index) const;
  std::vector<double> values() const;
  /// Converts the elements from `first` on. Threads may use disjoint ranges at once.
  void load(int64_t first, std::span<double> to) const;
  void store(int64_t first, std::span<const double> from);

  bool operator==(const HostTensor &) const = default;
};

/// By the name of a port.
using HostTensors = std::map<std::string, HostTensor>;

enum class Distribution : uint8_t {
  /// Each port's own initializer.
  Own,
  /// Standard normal float inputs. Constant parameters and state are perturbed element by element,
  /// since a weight of 1 or a bias of 0 hides a missing term. State keeps its sign.
  Signed,
};

struct Draw {
  Distribution distribution = Distribution::Own;
  uint64_t seed = 0;
};

/// A value for each input, parameter and state. An element depends only on the draw, the port's
/// name and its index, so every thread count gives the same bytes.
HostTensors generateInputs(const Graph &graph, Draw draw);

} // namespace kix::ref
