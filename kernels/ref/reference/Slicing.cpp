#include "Slicing.h"

#include "Array.h"
#include "OpView.h"

namespace kix::ref {
namespace {

constexpr int kAbsent = -1;
/// Where the axis lands in an op's result, or nothing if the op mixes its positions.
using Landing = std::optional<int>;

Landing landsIf(bool condition, int dimension) {
  return condition ? Landing(dimension) : Landing();
}

/// For operands that broadcast to the result: all that vary along a dimension must be sliced there.
Landing throughBroadcast(const OpView &view, const std::vector<int> &at) {
  const Shape &result = view.resultShape();
  auto missing = [&](size_t i) { return int(result.size() - view.operandType(i).shape.size()); };
  size_t sliced = std::ranges::find_if(at, [](int d) { return d != kAbsent; }) - at.begin();
  int landing = at[sliced] + missing(sliced);
  for (size_t i = 0; i < at.size(); ++i) {
    if (!view.hasOperand(i))
      continue;
    int own = landing - missing(i);
    bool varies = own >= 0 && view.operandType(i).shape[own] != 1;
    if (at[i] != (varies ? own : kAbsent))
      return std::nullopt;
  }
  return landing;
}

Landing throughReshape(const OpView &view, int at, int64_t extent) {
  const Shape &result = view.resultShape();
  int64_t before = elementsOf(view.operandType(0).shape, 0, at);
  for (size_t d = 0; d < result.size(); ++d)
    if (elementsOf(result, 0, d) == before && result[d] % extent == 0)
      return static_cast<int>(d);
  return std::nullopt;
}

Landing through(const OpView &view, const std::vector<int> &at, int64_t extent) {
  const std::string &kind = view.op.kind;
  if (kind == "elementwise" || kind == "broadcast")
    return throughBroadcast(view, at);
  int first = at[0];
  int rank = static_cast<int>(view.operandType(0).shape.size());
  bool firstAlone = std::all_of(at.begin() + 1, at.end(), [](int d) { return d == kAbsent; });
  if (kind == "matmul" || kind == "attention") {
    int resultRank = static_cast<int>(view.resultShape().size());
    if (kind == "matmul" && firstAlone && first == rank - 2)
      return resultRank - 2;
    Landing landing = throughBroadcast(view, at);
    return landing < (kind == "matmul" ? resultRank - 2 : 1) ? landing : std::nullopt;
  }
  if (kind == "cat")
    return landsIf(std::ranges::count(at, first) == std::ssize(at) && first != view.axis(), first);
  if (!firstAlone)
    return std::nullopt;
  if (kind == "reshape")
    return throughReshape(view, first, extent);
  if (kind == "permute") {
    Shape order = view.integers("order");
    return static_cast<int>(std::ranges::find(order, first) - order.begin());
  }
  if (kind == "reduction") {
    Shape axes = view.integers("axes");
    auto dropped = view.flag("keepdim") ? 0 : std::ranges::lower_bound(axes, first) - axes.begin();
    return landsIf(std::ranges::count(axes, first) == 0, first - static_cast<int>(dropped));
  }
  if (kind == "slice" || kind == "softmax" || kind == "cumulative" || kind == "unfold")
    return landsIf(first != view.axis(), first);
  if (kind == "layer_norm")
    return landsIf(first < view.axis(), first);
  if (kind == "linear")
    return landsIf(first < rank - 1, first);
  bool bySample = kind == "conv" || kind == "conv_transpose" || kind == "pool" ||
                  kind == "adaptive_pool" || kind == "group_norm" ||
                  (kind == "batch_norm" && !view.flag("training"));
  return landsIf(bySample && first == 0, 0);
}

bool propagate(const Graph &graph, Slicing &slicing) {
  for (const GraphOp &op : graph.ops) {
    std::vector<int> at;
    for (TensorId operand : op.operands)
      at.push_back(operand < 0 ? kAbsent : slicing.dimensions.at(operand));
    if (std::ranges::count(at, kAbsent) == std::ssize(at))
      continue;
    Landing landing = through(OpView(graph, op), at, slicing.extent);
    if (!landing || op.results.size() != 1)
      return false;
    slicing.dimensions.at(op.results[0]) = *landing;
  }
  return true;
}

} // namespace

Graph Slicing::narrow(const Graph &graph, int64_t count) const {
  Graph part = graph;
  for (size_t id = 0; id < dimensions.size(); ++id) {
    if (dimensions[id] == kAbsent)
      continue;
    int64_t &narrowed = part.tensors[id].shape.at(dimensions[id]);
    narrowed = narrowed / extent * count;
  }
  return part;
}

std::optional<Slicing> findSlicing(const Graph &graph) {
  auto lead = std::ranges::find(graph.ports, Role::Input, &Port::role);
  if (lead == graph.ports.end())
    return std::nullopt;
  const Shape &shape = graph.tensors.at(lead->tensor).shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] < 2)
      continue;
    // Other inputs of the same extent may share the axis, or match it by chance.
    for (bool shared : {true, false}) {
      Slicing slicing{shape[d], std::vector(graph.tensors.size(), kAbsent)};
      for (const Port &port : graph.ports) {
        const Shape &own = graph.tensors.at(port.tensor).shape;
        bool matches = port.role == Role::Input && d < own.size() && own[d] == shape[d];
        if (matches && (shared || &port == &*lead))
          slicing.dimensions[port.tensor] = static_cast<int>(d);
      }
      if (propagate(graph, slicing))
        return slicing;
    }
  }
  return std::nullopt;
}

} // namespace kix::ref
