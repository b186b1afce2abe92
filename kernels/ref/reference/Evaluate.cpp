// Walks a graph, holding only the tensors that are still to be read.
#include "Call.h"
#include "Slicing.h"

#include <cstring>

namespace kix::ref {
namespace {

/// The tensor that a port hands back, if any.
std::optional<TensorId> resultOf(const Port &port) {
  return port.role == Role::Output ? port.tensor : port.updated;
}

constexpr int kNeverRead = -1;

bool isLive(const GraphOp &op, const std::vector<int> &lastReaders) {
  return std::ranges::any_of(op.results,
                             [&](TensorId id) { return lastReaders.at(id) != kNeverRead; });
}

/// For each tensor, the last live op that reads it; past all ops for one that is handed back.
std::vector<int> findLastReaders(const Graph &graph) {
  int count = static_cast<int>(graph.ops.size());
  std::vector<int> readers(graph.tensors.size(), kNeverRead);
  for (const Port &port : graph.ports)
    if (auto result = resultOf(port))
      readers.at(*result) = count;
  for (int index = count; index-- > 0;)
    if (isLive(graph.ops[index], readers))
      for (TensorId operand : graph.ops[index].operands)
        if (operand >= 0)
          readers.at(operand) = std::max(readers.at(operand), index);
  return readers;
}

/// What the largest op holds in its operands and results.
int64_t workingBytes(const Graph &graph) {
  int64_t most = 0;
  for (const GraphOp &op : graph.ops) {
    int64_t elements = 0;
    for (const auto *list : {&op.operands, &op.results})
      for (TensorId id : *list)
        elements += id < 0 ? 0 : elementsOf(graph.tensors.at(id).shape);
    most = std::max(most, elements);
  }
  return most * int64_t{sizeof(double)};
}

Results runOp(const Call &call) {
  static const OpTable moving = movementOps();
  static const OpTable all = [] {
    OpTable merged;
    for (auto table : {sourceOps, movementOps, elementwiseOps, contractionOps, convolutionOps,
                       reductionOps, windowOps})
      merged.merge(table());
    return merged;
  }();
  auto found = all.find(call.op.kind);
  if (found == all.end())
    throw InputError("is unknown to the reference");
  Results results = found->second(call);
  if (!moving.contains(call.op.kind))
    for (size_t i = 0; i < results.size(); ++i)
      call.store(call.resultType(i).dtype, {results[i].data(), size_t(results[i].size())});
  return results;
}

void runOps(const Graph &graph, std::vector<Array> &values, const Semantics &semantics) {
  std::vector<int> lastReaders = findLastReaders(graph);
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    const GraphOp &op = graph.ops[index];
    if (!isLive(op, lastReaders))
      continue;
    Call call(OpView(graph, op), {}, semantics);
    for (TensorId id : op.operands)
      call.operands.push_back(id < 0 ? Array() : values[id]);
    try {
      Results results = runOp(call);
      for (size_t i = 0; i < results.size(); ++i)
        if (lastReaders[op.results[i]] != kNeverRead)
          values[op.results[i]] = std::move(results[i]);
    } catch (const InputError &error) {
      throw InputError(call.place(), " ", error.what());
    }
    for (TensorId id : op.operands)
      if (id >= 0 && lastReaders[id] == index)
        values[id] = {};
  }
}

/// Positions [first, first + count) of a slicing's axis.
struct Part {
  const Slicing &slicing;
  int64_t first, count;

  /// Calls `copy(offset in the whole tensor, the part's elements there)` for each run.
  void forEachRun(TensorId id, const Array &part,
                  const std::function<void(int64_t, std::span<double>)> &copy) const {
    int dimension = slicing.dimensions.at(id);
    if (part.size() == 0)
      return;
    int64_t run = elementsOf(part.shape(), std::max(dimension, 0), part.rank());
    int64_t unit = dimension < 0 ? 0 : run / count;
    parallelFor(part.size(), 1, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        int64_t length = std::min(end - begin, run - begin % run);
        copy((begin / run * slicing.extent + first) * unit + begin % run,
             {part.data() + begin, size_t(length)});
        begin += length;
      }
    });
  }
};

void checkInput(const Graph &graph, const Port &port, const HostTensors &inputs) {
  const GraphTensor &type = graph.tensors.at(port.tensor);
  auto given = inputs.find(port.name);
  if (given == inputs.end())
    throw InputError(graph.name, " needs a value for ", port.name);
  const HostTensor &tensor = given->second;
  if (tensor.dtype != type.dtype || tensor.shape != type.shape ||
      std::ssize(tensor.bytes) != tensor.elements() * byteSize(type.dtype))
    throw InputError(graph.name, " takes ", port.name, " as ", nameOf(type.dtype),
                     Json(type.shape).dump(), ", got ", nameOf(tensor.dtype),
                     Json(tensor.shape).dump(), " in ", tensor.bytes.size(), " bytes");
  for (size_t at = 0; type.dtype == DType::I64 && at < tensor.bytes.size(); at += 8) {
    int64_t value = 0;
    std::memcpy(&value, &tensor.bytes[at], sizeof value);
    if (heldInteger(static_cast<double>(value)) != value)
      throw InputError(port.name, " holds ", value, ", and the reference is exact only up to 2^53");
  }
}

} // namespace

HostTensors evaluate(const Graph &graph, const HostTensors &inputs, const Semantics &semantics,
                     const EvaluateOptions &options) {
  validate(graph);
  HostTensors results;
  for (const Port &port : graph.ports) {
    if (port.role != Role::Output)
      checkInput(graph, port, inputs);
    if (auto id = resultOf(port)) {
      const GraphTensor &type = graph.tensors.at(*id);
      bool widened = isFloat(type.dtype) && !semantics.policy;
      results[port.name] = HostTensor::zeros(widened ? DType::F64 : type.dtype, type.shape);
    }
  }

  Slicing slicing{1, std::vector(graph.tensors.size(), -1)};
  int64_t parts = 1 + workingBytes(graph) / std::max<int64_t>(options.sliceBytes, 1);
  if (parts > 1)
    slicing = findSlicing(graph).value_or(slicing);
  int64_t step = std::max<int64_t>(1, slicing.extent / parts);
  for (int64_t first = 0; first < slicing.extent; first += step) {
    Part part{slicing, first, std::min(step, slicing.extent - first)};
    Graph narrow = slicing.narrow(graph, part.count);
    std::vector<Array> values(graph.tensors.size());
    for (const Port &port : graph.ports) {
      if (port.role == Role::Output)
        continue;
      const HostTensor &input = inputs.at(port.name);
      values[port.tensor] = Array(narrow.tensors[port.tensor].shape);
      part.forEachRun(port.tensor, values[port.tensor],
                      [&](int64_t at, std::span<double> run) { input.load(at, run); });
    }
    runOps(narrow, values, semantics);
    for (const Port &port : graph.ports) {
      auto id = resultOf(port);
      if (!id)
        continue;
      HostTensor &result = results[port.name];
      part.forEachRun(*id, values[*id],
                      [&](int64_t at, std::span<double> run) { result.store(at, run); });
    }
  }
  return results;
}

HostTensors evaluateTruth(const Graph &graph, const HostTensors &inputs,
                          const EvaluateOptions &options) {
  return evaluate(graph, inputs, {}, options);
}

HostTensors evaluatePolicy(const Graph &graph, const HostTensors &inputs, Precision precision,
                           const EvaluateOptions &options) {
  return evaluate(graph, inputs, {.policy = precision}, options);
}

} // namespace kix::ref
