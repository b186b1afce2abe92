// Prints a graph as a problem, and shrinks one that fails.
#include "RandomGraph.h"

#include "kix/Support/Error.h"

namespace kix::test {
namespace {

std::string joined(const std::vector<std::string> &parts) {
  std::string text;
  for (const std::string &part : parts)
    text += (text.empty() ? "" : ", ") + part;
  return text;
}

std::string spell(const Json &value) {
  if (value.is_string())
    return value;
  if (value.is_number_float() && !std::isfinite(value.get<double>()))
    return concat(value.get<double>());
  if (!value.is_array())
    return value.dump();
  std::vector<std::string> parts;
  std::ranges::transform(value, std::back_inserter(parts), spell);
  return "[" + joined(parts) + "]";
}

std::string spellOp(const GraphOp &op) {
  std::vector<std::string> results, arguments;
  for (TensorId id : op.results)
    results.push_back(concat(op.setup ? "%built" : "%t", id));
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (op.operands[i] >= 0)
      arguments.push_back(concat("%t", op.operands[i]));
    else
      arguments.push_back(op.kind == "elementwise" ? spell(op.attributes["scalars"][i]) : "none");
  }
  for (const auto &[name, value] : op.attributes.items())
    if (name != "fn" && name != "scalars")
      arguments.push_back(name + " = " + spell(value));
  std::string fn = op.attributes.contains("fn") ? " " + spell(op.attributes["fn"]) : "";
  std::string text =
      concat("  ", joined(results), " = kix.", op.kind, fn, "(", joined(arguments), ")\n");
  if (op.setup)
    text += concat("  %t", op.results[0], " = kix.constant(", results[0], ")\n");
  return text;
}

std::string spellPort(const Graph &graph, const Port &port) {
  const GraphTensor &type = graph.tensors[port.tensor];
  const Initializer &rule = port.initializer;
  std::string kind = port.role == Role::Input   ? "input"
                     : port.role == Role::State ? "state"
                                                : "parameter";
  return concat("  %t", port.tensor, " = kix.", kind,
                port.role == Role::Input ? "" : " \"" + port.name + "\"", " ", nameOf(type.dtype),
                spell(type.shape), " ", nameOf(rule.kind), "(", spell(rule.first),
                rule.kind == Initializer::Kind::Constant ? "" : ", " + spell(rule.second), ")\n");
}

/// Drops what no result needs, and names the inputs and outputs in order.
Graph pruned(Graph graph) {
  std::set<TensorId> needed;
  for (const Port &port : graph.ports)
    if (port.role == Role::Output || port.updated)
      needed.insert({port.tensor, port.updated.value_or(port.tensor)});
  for (size_t i = graph.ops.size(); i-- > 0;) {
    const GraphOp &op = graph.ops[i];
    if (std::ranges::any_of(op.results, [&](TensorId id) { return needed.contains(id); }))
      needed.insert(op.operands.begin(), op.operands.end());
    else
      graph.ops.erase(graph.ops.begin() + static_cast<int64_t>(i));
  }
  std::erase_if(graph.ports, [&](const Port &port) { return !needed.contains(port.tensor); });
  bool oneOutput = std::ranges::count(graph.ports, Role::Output, &Port::role) == 1;
  int inputs = 0, outputs = 0;
  for (Port &port : graph.ports) {
    if (port.role == Role::Input)
      port.name = concat("input_", ++inputs);
    if (port.role == Role::Output)
      port.name = oneOutput ? "out" : concat("out_", ++outputs);
  }
  return graph;
}

Graph withOnlyOutput(Graph graph, TensorId output) {
  std::erase_if(graph.ports, [](const Port &port) { return port.role == Role::Output; });
  for (Port &port : graph.ports)
    port.updated.reset();
  graph.ports.push_back({"out", Role::Output, output});
  return graph;
}

Graph withInputsInPlaceOf(Graph graph, size_t op) {
  for (TensorId id : graph.ops[op].results)
    graph.ports.push_back(
        {"",
         Role::Input,
         id,
         std::nullopt,
         {Initializer::Kind::Uniform, 0, isFloat(graph.tensors[id].dtype) ? 1.0 : 2.0}});
  graph.ops.erase(graph.ops.begin() + static_cast<int64_t>(op));
  return graph;
}

/// For an op whose result has its first operand's type.
Graph bypassing(Graph graph, size_t op) {
  TensorId result = graph.ops[op].results[0], operand = graph.ops[op].operands[0];
  for (GraphOp &reader : graph.ops)
    std::ranges::replace(reader.operands, result, operand);
  return graph;
}

size_t sizeOf(const Graph &graph) { return 100 * graph.ops.size() + graph.ports.size(); }

} // namespace

std::string problemText(const Graph &graph) {
  std::string text = concat("kix.problem @", graph.name, " version 1 {\n"), updates;
  std::vector<std::string> outputs;
  for (const Port &port : graph.ports) {
    if (port.role == Role::Output)
      outputs.push_back(concat("%t", port.tensor));
    else
      text += spellPort(graph, port);
    if (port.updated)
      updates += concat("  kix.update %t", port.tensor, " to %t", *port.updated, "\n");
  }
  for (const GraphOp &op : graph.ops)
    text += spellOp(op);
  return concat(text, updates, "  kix.output ", joined(outputs), "\n}\n");
}

Graph reduceGraph(Graph graph, const std::function<bool(const Graph &)> &fails) {
  std::vector<Graph> candidates;
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    const GraphOp &op = graph.ops[i];
    if (op.setup)
      continue;
    for (TensorId result : op.results)
      candidates.push_back(pruned(withOnlyOutput(graph, result)));
    candidates.push_back(pruned(withInputsInPlaceOf(graph, i)));
    if (!op.operands.empty() && op.operands[0] >= 0 &&
        graph.tensors[op.operands[0]] == graph.tensors[op.results[0]])
      candidates.push_back(pruned(bypassing(graph, i)));
  }
  std::ranges::sort(candidates, {}, sizeOf);
  for (const Graph &candidate : candidates)
    if (sizeOf(candidate) < sizeOf(graph) && fails(candidate))
      return reduceGraph(candidate, fails);
  return graph;
}

} // namespace kix::test
