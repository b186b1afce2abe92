#include "GraphOps.h"

#include "kix/Transforms/Frontend.h"

#include "llvm/Support/JSON.h"

using namespace mlir;

namespace kix {
namespace {

Json toJson(Attribute attribute) {
  if (auto flag = dyn_cast<BoolAttr>(attribute))
    return flag.getValue();
  if (auto text = dyn_cast<StringAttr>(attribute))
    return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
  if (auto list = dyn_cast<ArrayAttr>(attribute)) {
    Json array = Json::array();
    for (Attribute element : list)
      array.push_back(toJson(element));
    return array;
  }
  if (!isNumber(attribute))
    return nullptr;
  return isa<IntegerAttr>(attribute) ? Json(integerOf(attribute)) : Json(realOf(attribute));
}

Attribute fromJson(const Json &value, Builder &builder) {
  if (value.is_boolean())
    return builder.getBoolAttr(value);
  if (value.is_string())
    return builder.getStringAttr(value.get<std::string>());
  if (value.is_number_integer())
    return builder.getI64IntegerAttr(value);
  if (value.is_number())
    return builder.getF64FloatAttr(value);
  if (value.is_null())
    return builder.getUnitAttr();
  SmallVector<Attribute> elements;
  for (const Json &element : value)
    elements.push_back(fromJson(element, builder));
  return builder.getArrayAttr(elements);
}

/// The ops from which a constant buffer is computed.
DenseSet<Operation *> findSetupOps(ProblemOp problem) {
  DenseSet<Operation *> setup;
  for (Operation &op : llvm::reverse(*problem.getBody()))
    if (isa<ConstantOp>(op) || setup.contains(&op))
      for (Value operand : op.getOperands())
        setup.insert(operand.getDefiningOp());
  return setup;
}

} // namespace

GraphOp toGraphOp(Operation *op) {
  GraphOp result{op->getName().stripDialect().str()};
  for (StringAttr name : op->getName().getAttributeNames())
    if (Attribute value = op->getAttr(name); value && !isa<DenseI32ArrayAttr>(value))
      result.attributes[name.str()] = toJson(value);
  return result;
}

void storeAttributes(const GraphOp &source, Operation *op) {
  Builder builder(op->getContext());
  for (const auto &[name, value] : source.attributes.items())
    op->setAttr(name, fromJson(value, builder));
}

FailureOr<Graph> exportGraph(ProblemOp problem) {
  Graph graph{problem.getProblemName().str(), axesOf(problem)};
  DenseSet<Operation *> setup = findSetupOps(problem);
  DenseMap<Value, TensorId> ids;
  for (Operation &op : *problem.getBody()) {
    if (isa<UpdateOp, OutputOp>(op))
      continue;
    if (!op.hasTrait<Written>() && !isa<InputOp, ParameterOp, StateOp>(op))
      return op.emitOpError("has no reference: only a problem's written ops do");
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      TensorId id = ids.lookup(constant.getInput());
      ids[constant] = id;
      if (constant.getKey())
        graph.constants[constant.getKey()->str()] = id;
      continue;
    }
    std::vector<TensorId> results;
    for (Value result : op.getResults()) {
      std::optional<GraphTensor> tensor = graphTensorOf(result.getType());
      if (!tensor)
        return op.emitOpError("is not specialised");
      results.push_back(ids[result] = static_cast<TensorId>(graph.tensors.size()));
      graph.tensors.push_back(*tensor);
    }
    if (!op.hasTrait<Written>())
      continue;
    GraphOp &exported = graph.ops.emplace_back(toGraphOp(&op));
    for (Value argument : argumentsOf(&op))
      exported.operands.push_back(argument ? ids.lookup(argument) : -1);
    exported.results = results;
    exported.setup = setup.contains(&op);
  }
  for (const ProblemPort &port : portsOf(problem))
    graph.ports.push_back({port.name, port.role, ids.lookup(port.value),
                           port.updated ? std::optional(ids.lookup(port.updated)) : std::nullopt,
                           port.initializer});
  return graph;
}

} // namespace kix
