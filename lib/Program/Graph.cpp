#include "kix/Program/Graph.h"

#include "kix/Support/Error.h"

#include <cmath>
#include <set>

namespace kix {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::array<std::string_view, 3> kPrecisionNames{"eager", "fp32", "tf32"};
constexpr std::array<std::string_view, 3> kInitializerNames{"constant", "uniform", "normal"};

/// Tracks which tensors have been defined.
class Definitions {
public:
  explicit Definitions(const Graph &graph) : defined(graph.tensors.size()) {}

  void define(TensorId id) {
    checkRange(id);
    if (defined[id])
      throw InputError("tensor ", id, " is defined twice");
    defined[id] = true;
  }

  void use(TensorId id) const {
    checkRange(id);
    if (!defined[id])
      throw InputError("tensor ", id, " is used before it is defined");
  }

private:
  void checkRange(TensorId id) const {
    if (id < 0 || id >= std::ssize(defined))
      throw InputError("there is no tensor ", id);
  }

  std::vector<bool> defined;
};

void validateOp(const GraphOp &op, const Graph &graph, Definitions &definitions) {
  for (TensorId id : op.operands)
    if (id != -1)
      definitions.use(id);
  GraphOp canonical = op;
  std::vector<GraphTensor> types = inferResults(canonical, graph.tensors);
  // Compared as text, under which NaN equals itself.
  if (canonical.attributes.dump() != op.attributes.dump())
    throw InputError("expects its attributes as ", canonical.attributes.dump());
  if (types.size() != op.results.size())
    throw InputError("has ", types.size(), " results, not ", op.results.size());
  for (size_t i = 0; i < types.size(); ++i) {
    definitions.define(op.results[i]);
    const GraphTensor &stated = graph.tensors[op.results[i]];
    if (stated != types[i])
      throw InputError("gives ", describe(types[i]), ", not ", describe(stated));
  }
}

void validatePort(const Port &port, const Graph &graph, const Definitions &definitions) {
  if (port.role == Role::Unspecified || port.role == Role::Scratch)
    throw InputError("expects the role input, parameter, state or output");
  definitions.use(port.tensor);
  if (port.role != Role::Output)
    checkInitializer(port.initializer, graph.tensors[port.tensor].dtype);
  if (!port.updated)
    return;
  definitions.use(*port.updated);
  if (port.role != Role::State)
    throw InputError("is updated, but is not a state");
  if (graph.tensors[*port.updated] != graph.tensors[port.tensor])
    throw InputError("is updated to ", describe(graph.tensors[*port.updated]), ", but is ",
                     describe(graph.tensors[port.tensor]));
}

// JSON has no infinity or NaN, so the file spells them {"real": "-inf"}.
Json spellReals(Json value) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    double real = value;
    return {{"real", std::isnan(real) ? "nan" : real > 0 ? "inf" : "-inf"}};
  }
  if (value.is_structured())
    for (Json &element : value)
      element = spellReals(std::move(element));
  return value;
}

Json unspellReals(Json value) {
  if (value.is_object() && value.contains("real")) {
    const Json &word = value["real"];
    if (word != "nan" && word != "inf" && word != "-inf")
      throw InputError("'real' is ", word.dump(), ", not \"inf\", \"-inf\" or \"nan\"");
    return std::stod(word.get<std::string>());
  }
  if (value.is_structured())
    for (Json &element : value)
      element = unspellReals(std::move(element));
  return value;
}

template <typename Parse>
auto parseName(const Json &object, const char *field, Parse parse) {
  auto parsed = parse(object.at(field).get<std::string>());
  if (!parsed)
    throw InputError("unknown ", field, " ", object.at(field).dump());
  return *parsed;
}

Port portFromJson(const Json &entry) {
  Port port{entry.at("name"), parseName(entry, "role", parseRole), entry.at("tensor")};
  if (entry.contains("updated"))
    port.updated = entry["updated"].get<TensorId>();
  if (port.role != Role::Output) {
    const Json &fill = entry.at("initializer");
    port.initializer = {parseName(fill, "kind", parseInitializerKind), fill.at("first"),
                        fill.at("second")};
  }
  return port;
}

Json portToJson(const Port &port) {
  Json entry{{"name", port.name}, {"role", nameOf(port.role)}, {"tensor", port.tensor}};
  if (port.updated)
    entry["updated"] = *port.updated;
  if (port.role != Role::Output)
    entry["initializer"] = {{"kind", nameOf(port.initializer.kind)},
                            {"first", port.initializer.first},
                            {"second", port.initializer.second}};
  return entry;
}

Graph graphFromJson(const Json &document) {
  if (document.at("version") != kFormatVersion)
    throw InputError("has format version ", document["version"].dump(), ", but this kix reads ",
                     kFormatVersion);
  Graph graph{document.at("name"), document.at("axes")};
  for (const Json &entry : document.at("tensors"))
    graph.tensors.push_back({parseName(entry, "dtype", parseDType), entry.at("shape")});
  for (const Json &entry : document.at("ports"))
    graph.ports.push_back(portFromJson(entry));
  for (const Json &entry : document.at("ops"))
    graph.ops.push_back({entry.at("kind"), entry.at("operands"), entry.at("results"),
                         entry.at("attributes"), entry.at("setup")});
  document.at("constants").get_to(graph.constants);
  return graph;
}

} // namespace

std::string_view nameOf(Precision precision) {
  return kPrecisionNames[static_cast<size_t>(precision)];
}

Precision parsePrecision(std::string_view name) {
  for (size_t i = 0; i < kPrecisionNames.size(); ++i)
    if (kPrecisionNames[i] == name)
      return static_cast<Precision>(i);
  throw InputError("unknown precision '", name, "': use eager, fp32 or tf32");
}

std::string_view nameOf(Initializer::Kind kind) {
  return kInitializerNames[static_cast<size_t>(kind)];
}

std::optional<Initializer::Kind> parseInitializerKind(std::string_view name) {
  for (size_t i = 0; i < kInitializerNames.size(); ++i)
    if (kInitializerNames[i] == name)
      return static_cast<Initializer::Kind>(i);
  return std::nullopt;
}

void checkInitializer(const Initializer &initializer, DType type) {
  auto [kind, first, second] = initializer;
  if (kind == Initializer::Kind::Constant && isFloat(type))
    return;
  if (!std::isfinite(first) || !std::isfinite(second))
    throw InputError("expects a finite initializer, got ", nameOf(kind), "(", first, ", ", second,
                     ")");
  if (kind == Initializer::Kind::Uniform && first > second)
    throw InputError("expects uniform bounds in order, got ", first, " and ", second);
  if (kind == Initializer::Kind::Normal && (second < 0 || !isFloat(type)))
    throw InputError("expects normal values to be floats with a deviation of 0 or more, got ",
                     nameOf(type), " and ", second);
}

void validate(const Graph &graph) {
  for (const GraphTensor &tensor : graph.tensors)
    checkExtents(tensor.shape);
  Definitions definitions(graph);
  std::set<std::string> names;
  for (const Port &port : graph.ports) {
    if (!names.insert(port.name).second)
      throw InputError("two ports are named '", port.name, "'");
    if (port.role != Role::Output)
      definitions.define(port.tensor);
  }
  for (size_t i = 0; i < graph.ops.size(); ++i) {
    try {
      validateOp(graph.ops[i], graph, definitions);
    } catch (const InputError &error) {
      throw InputError("op ", i, " (", graph.ops[i].kind, "): ", error.what());
    }
  }
  for (const auto &[key, id] : graph.constants)
    definitions.use(id);
  for (const Port &port : graph.ports) {
    try {
      validatePort(port, graph, definitions);
    } catch (const InputError &error) {
      throw InputError("port '", port.name, "': ", error.what());
    }
  }
}

Graph readGraph(const Path &file) {
  Json document = readJson(file);
  try {
    Graph graph = graphFromJson(unspellReals(std::move(document)));
    validate(graph);
    return graph;
  } catch (const Json::exception &error) {
    throw InputError(file.string(), ": not a graph: ", error.what());
  } catch (const InputError &error) {
    throw InputError(file.string(), ": ", error.what());
  }
}

Json toJson(const Graph &graph) {
  Json tensors = Json::array(), ports = Json::array(), ops = Json::array();
  for (const GraphTensor &tensor : graph.tensors)
    tensors.push_back({{"dtype", nameOf(tensor.dtype)}, {"shape", tensor.shape}});
  for (const Port &port : graph.ports)
    ports.push_back(portToJson(port));
  for (const GraphOp &op : graph.ops)
    ops.push_back({{"kind", op.kind},
                   {"operands", op.operands},
                   {"results", op.results},
                   {"attributes", op.attributes},
                   {"setup", op.setup}});
  return spellReals({{"version", kFormatVersion},
                     {"name", graph.name},
                     {"axes", graph.axes},
                     {"tensors", tensors},
                     {"ports", ports},
                     {"constants", graph.constants},
                     {"ops", ops}});
}

void writeGraph(const Graph &graph, const Path &file) { writeJson(file, toJson(graph)); }

} // namespace kix
