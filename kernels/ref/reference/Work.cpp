#include "kix/Ref/Baseline.h"

namespace kix::ref {
namespace {

/// The product of the extents from dimension `first` on.
double elementsOf(const GraphTensor &tensor, size_t first = 0) {
  double count = 1;
  for (size_t dimension = first; dimension < tensor.shape.size(); ++dimension)
    count *= static_cast<double>(tensor.shape[dimension]);
  return count;
}

double multiplyAdds(const Graph &graph, const GraphOp &op) {
  auto operand = [&](size_t index) -> const GraphTensor & {
    return graph.tensors[op.operands[index]];
  };
  auto depth = [&](size_t index) { return static_cast<double>(operand(index).shape.back()); };
  auto outputs = [&] { return elementsOf(graph.tensors[op.results[0]]); };

  if (op.kind == "matmul" || op.kind == "linear")
    return outputs() * depth(0);
  if (op.kind == "conv")
    return outputs() * elementsOf(operand(1), 1);
  if (op.kind == "conv_transpose")
    return elementsOf(operand(0)) * elementsOf(operand(1), 1);
  if (op.kind == "attention")
    return (elementsOf(operand(0)) + outputs()) * static_cast<double>(operand(1).shape[2]);
  if (op.kind != "rnn")
    return 0;
  // Each step of each sequence meets every weight matrix once.
  double weights = 0;
  for (size_t index = 3; index < op.operands.size(); ++index)
    if (operand(index).shape.size() == 2)
      weights += elementsOf(operand(index));
  return weights * static_cast<double>(operand(0).shape[0] * operand(0).shape[1]);
}

} // namespace

Work workAsWritten(const Graph &graph) {
  Work work;
  for (const GraphOp &op : graph.ops)
    if (!op.setup)
      work.flops += 2 * multiplyAdds(graph, op);
  for (const Port &port : graph.ports) {
    const GraphTensor &tensor = graph.tensors[port.tensor];
    work.bytes += elementsOf(tensor) * byteSize(tensor.dtype);
  }
  return work;
}

} // namespace kix::ref
