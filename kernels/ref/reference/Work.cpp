#include "Array.h"
#include "OpView.h"
#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"

namespace kix::ref {
namespace {

double multiplyAdds(const OpView &view) {
  const std::string &kind = view.op.kind;
  auto size = [](const Shape &shape, size_t begin = 0) {
    return static_cast<double>(elementsOf(shape, begin, shape.size()));
  };
  auto operand = [&](size_t index) -> const Shape & { return view.operandType(index).shape; };
  if (kind == "matmul" || kind == "linear")
    return size(view.resultShape()) * static_cast<double>(operand(0).back());
  if (kind == "conv" || kind == "conv_transpose")
    return size(kind == "conv" ? view.resultShape() : operand(0)) * size(operand(1), 1);
  if (kind == "attention")
    return (size(operand(0)) + size(view.resultShape())) * static_cast<double>(operand(1)[2]);
  double total = 0;
  for (size_t i = 3; kind == "rnn" && i < view.op.operands.size(); ++i)
    if (operand(i).size() == 2)
      total += size(operand(i)) * static_cast<double>(operand(0)[0] * operand(0)[1]);
  return total;
}

} // namespace

Work workAsWritten(const Graph &graph) {
  Work work;
  for (const GraphOp &op : graph.ops)
    work.flops += op.setup ? 0 : 2 * multiplyAdds(OpView(graph, op));
  for (const Port &port : graph.ports) {
    const GraphTensor &type = graph.tensors.at(port.tensor);
    work.bytes += static_cast<double>(elementsOf(type.shape)) * byteSize(type.dtype);
  }
  return work;
}

} // namespace kix::ref
