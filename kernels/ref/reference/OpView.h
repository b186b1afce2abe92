#pragma once

#include "kix/Ref/HostTensor.h"
#include "kix/Support/Error.h"

namespace kix::ref {

/// An op of a validated graph, with its types and its canonical attributes.
class OpView {
public:
  OpView(const Graph &graph, const GraphOp &op) : graph(graph), op(op) {}

  const Graph &graph;
  const GraphOp &op;

  bool hasOperand(size_t i) const { return i < op.operands.size() && op.operands[i] >= 0; }
  const GraphTensor &operandType(size_t i) const { return graph.tensors.at(op.operands.at(i)); }
  const GraphTensor &resultType(size_t i = 0) const { return graph.tensors.at(op.results.at(i)); }
  const Shape &resultShape(size_t i = 0) const { return resultType(i).shape; }

  bool has(const char *name) const { return op.attributes.contains(name); }
  std::string fn() const { return op.attributes.at("fn"); }
  bool flag(const char *name) const { return op.attributes.at(name); }
  int64_t integer(const char *name) const { return op.attributes.at(name); }
  double real(const char *name) const { return op.attributes.at(name); }
  Shape integers(const char *name) const { return op.attributes.at(name); }
  std::vector<double> reals(const char *name) const { return op.attributes.at(name); }
  int axis() const { return op.attributes.at("axis"); }

  /// The type that an elementwise op converts its arguments to: never F16 or BF16.
  DType argumentType() const {
    DType type = *parseDType(op.attributes.at("dtype").get<std::string>());
    return type == DType::F16 || type == DType::BF16 ? DType::F32 : type;
  }
  /// An elementwise op's argument that is a number, converted.
  double scalar(size_t i) const { return roundTo(argumentType(), op.attributes.at("scalars")[i]); }

  /// PyTorch takes a power of one half as a root, which differs from `pow` at -inf and -0.
  std::string elementwiseFn() const {
    if (fn() == "pow" && !hasOperand(1) && std::fabs(scalar(1)) == 0.5)
      return scalar(1) > 0 ? "sqrt" : "rsqrt";
    return fn();
  }

  /// "problem: op 3 (conv)".
  std::string place() const {
    return concat(graph.name, ": op ", &op - graph.ops.data(), " (", op.kind, ")");
  }
};

} // namespace kix::ref
